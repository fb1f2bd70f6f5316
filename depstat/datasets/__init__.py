"""The public data sets of Mary et al. (2019) and Liu et al. (2022), as clean frames.

Every loader takes `data_home`, a directory with a subdirectory for each data set. It defaults to
the environment variable DEPSTAT_DATA, and then to the user's cache directory. A missing file is
downloaded and verified against its hash. An existing file is never overwritten.
"""

import gzip
from typing import Any, Literal

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from depstat.datasets import columns
from depstat.datasets.files import DataHome, fetch_file
from depstat.validation import check_choice

__all__ = [
    "load_adult",
    "load_arrhythmia",
    "load_communities",
    "load_compas",
    "load_diabetes",
    "load_drug",
    "load_german",
    "load_mnist",
]

# The codes that the data set's IDS_mapping.csv defines as NULL, not available, unmapped or invalid.
DIABETES_MISSING_CODES = {
    "admission_type_id": [5, 6, 8],
    "discharge_disposition_id": [18, 25, 26],
    "admission_source_id": [9, 15, 17, 20, 21],
    "gender": ["Unknown/Invalid"],
}
DIABETES_DEATH_CODES = [11, 19, 20, 21]


def _read_csv(name: str, data_home: DataHome, **options: Any) -> pd.DataFrame:
    path = fetch_file(name, data_home)
    frame = pd.read_csv(path, na_values=["?", ""], keep_default_na=False, **options)
    text_columns = frame.select_dtypes(exclude="number").columns
    return frame.astype(dict.fromkeys(text_columns, "category")).copy()


def load_adult(
    data_home: DataHome = None, *, subset: Literal["all", "train", "test"] = "all"
) -> pd.DataFrame:
    """Load Adult (Becker and Kohavi, CC BY 4.0).

    Parameters
    ----------
    data_home : str or path, optional
        The directory of the data sets, as described in `depstat.datasets`.
    subset : {"all", "train", "test"}
        "all" is the 32,561 official training rows followed by the 16,281 test rows.

    Returns
    -------
    DataFrame
        One row for each person. The target is `income`, ">50K" or "<=50K".

    Examples
    --------
    >>> load_adult().shape  # doctest: +SKIP
    (48842, 15)
    """
    check_choice("subset", subset, ("all", "train", "test"))
    suffixes = {"train": ["data"], "test": ["test"], "all": ["data", "test"]}[subset]
    options = {"names": columns.ADULT.split(), "skipinitialspace": True, "comment": "|"}
    parts = [_read_csv(f"adult/adult.{suffix}", data_home, **options) for suffix in suffixes]
    frame = pd.concat(parts, ignore_index=True)
    frame["income"] = frame["income"].str.rstrip(".")
    return frame.astype(dict.fromkeys(parts[0].select_dtypes("category").columns, "category"))


def load_arrhythmia(data_home: DataHome = None) -> pd.DataFrame:
    """Load Arrhythmia (Guvenir et al., CC BY 4.0).

    Parameters
    ----------
    data_home : str or path, optional
        The directory of the data sets, as described in `depstat.datasets`.

    Returns
    -------
    DataFrame
        One row for each patient. The target is `normal`.

    Examples
    --------
    >>> load_arrhythmia().shape  # doctest: +SKIP
    (452, 280)
    """
    names = ["age", "sex", "height", "weight", *(f"ecg_{j}" for j in range(4, 279)), "normal"]
    frame = _read_csv("arrhythmia/arrhythmia.data", data_home, names=names)
    sex = pd.Categorical.from_codes(frame["sex"], ["male", "female"])
    return frame.assign(sex=sex, normal=frame["normal"] == 1)


def load_communities(data_home: DataHome = None) -> pd.DataFrame:
    """Load Communities and Crime (Redmond, CC BY 4.0).

    The names and codes of the communities are omitted.

    Parameters
    ----------
    data_home : str or path, optional
        The directory of the data sets, as described in `depstat.datasets`.

    Returns
    -------
    DataFrame
        Indexed by the cross-validation `fold`. The target is `ViolentCrimesPerPop`.

    Examples
    --------
    >>> load_communities().shape  # doctest: +SKIP
    (1994, 123)
    """
    names = columns.COMMUNITIES.split()
    frame = _read_csv("communities/communities.data", data_home, names=names)
    return frame.iloc[:, 4:].set_index("fold")


def load_compas(data_home: DataHome = None, *, violent: bool = False) -> pd.DataFrame:
    """Load ProPublica's COMPAS data, for defendants scored within 30 days of arrest.

    Names, dates and the columns that leak the target are omitted. The downloaded file names real
    people, and states no licence.

    Parameters
    ----------
    data_home : str or path, optional
        The directory of the data sets, as described in `depstat.datasets`.
    violent : bool
        Whether the target is violent recidivism. `decile_score` is then the violence score, which
        the source calls `v_decile_score`.

    Returns
    -------
    DataFrame
        The target is `two_year_recid`, and `decile_score` is the COMPAS tool's prediction of it.

    Examples
    --------
    >>> load_compas().shape  # doctest: +SKIP
    (6172, 10)
    """
    frame = _read_csv(f"compas/compas-scores-two-years{'-violent' * violent}.csv", data_home)
    frame["decile_score"] = frame["v_decile_score" if violent else "decile_score"]
    is_kept = frame["days_b_screening_arrest"].abs().le(30) & (frame["decile_score"] > 0)
    names = ["sex", "age", "race", "juv_fel_count", "juv_misd_count", "juv_other_count"]
    names += ["priors_count", "c_charge_degree", "decile_score", "two_year_recid"]
    return frame.loc[is_kept, names].reset_index(drop=True)


def load_diabetes(data_home: DataHome = None) -> pd.DataFrame:
    """Load Diabetes 130-US Hospitals (Clore, Cios, DeShazo and Strack, CC BY 4.0).

    Stays that ended in death, which leak the target, are omitted. The codes that the source
    defines as NULL, not available, not mapped or invalid are missing values.

    Parameters
    ----------
    data_home : str or path, optional
        The directory of the data sets, as described in `depstat.datasets`.

    Returns
    -------
    DataFrame
        One row for each stay, indexed by patient: split by the index. The target is `readmitted`.

    Examples
    --------
    >>> load_diabetes().shape  # doctest: +SKIP
    (100114, 48)
    """
    text_dtypes = dict.fromkeys(["diag_1", "diag_2", "diag_3", "weight", "payer_code"], str)
    frame = _read_csv("diabetes130/diabetic_data.csv", data_home, dtype=text_dtypes)
    frame = frame[~frame["discharge_disposition_id"].isin(DIABETES_DEATH_CODES)]
    frame = frame.drop(columns="encounter_id").set_index("patient_nbr")
    for name, codes in DIABETES_MISSING_CODES.items():
        column = frame[name].astype("category")
        frame[name] = column.cat.set_categories(column.cat.categories.difference(codes))
    return frame.assign(age=frame["age"].cat.as_ordered())


def load_drug(data_home: DataHome = None) -> pd.DataFrame:
    """Load Drug Consumption (Fehrman, Egan and Mirkes, CC BY 4.0).

    Parameters
    ----------
    data_home : str or path, optional
        The directory of the data sets, as described in `depstat.datasets`.

    Returns
    -------
    DataFrame
        12 numeric features, followed by outcomes from "CL0" (never used) to "CL6".

    Examples
    --------
    >>> load_drug().shape  # doctest: +SKIP
    (1885, 31)
    """
    frame = _read_csv("drug/drug_consumption.data", data_home, names=columns.DRUG.split())
    outcome_dtype = pd.CategoricalDtype([f"CL{j}" for j in range(7)], ordered=True)
    return frame.drop(columns="ID").astype(dict.fromkeys(frame.columns[13:], outcome_dtype))


def load_german(data_home: DataHome = None) -> pd.DataFrame:
    """Load German Credit (Hofmann, CC BY 4.0).

    UCI's code table swaps the levels of `foreign_worker`. It is True here for the 37 foreign
    workers, following the correction by Groemping (2019).

    Parameters
    ----------
    data_home : str or path, optional
        The directory of the data sets, as described in `depstat.datasets`.

    Returns
    -------
    DataFrame
        One row for each loan. The target is `credit`, "good" or "bad".

    Examples
    --------
    >>> load_german().shape  # doctest: +SKIP
    (1000, 21)
    """
    frame = _read_csv("german/german.data", data_home, names=columns.GERMAN.split(), sep=" ")
    credit = pd.Categorical.from_codes(frame["credit"] - 1, ["good", "bad"])
    return frame.assign(credit=credit, foreign_worker=frame["foreign_worker"] == "A202")


def load_mnist(
    data_home: DataHome = None, *, subset: Literal["train", "test"] = "train"
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Load MNIST (LeCun, Cortes and Burges).

    Parameters
    ----------
    data_home : str or path, optional
        The directory of the data sets, as described in `depstat.datasets`.
    subset : {"train", "test"}
        The 60,000 training images or the 10,000 test images.

    Returns
    -------
    images : ndarray of shape (n, 28, 28)
        Intensities from 0 to 1.
    digits : ndarray of shape (n,)
        The labels.

    Examples
    --------
    >>> load_mnist()[0].shape  # doctest: +SKIP
    (60000, 28, 28)
    """
    check_choice("subset", subset, ("train", "test"))
    prefix = "train" if subset == "train" else "t10k"

    def read_idx(kind: str, header_size: int) -> NDArray[np.uint8]:
        path = fetch_file(f"mnist/{prefix}-{kind}-ubyte.gz", data_home)
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_size)

    images = read_idx("images-idx3", 16).reshape(-1, 28, 28).astype(np.float32)
    return images / np.float32(255), read_idx("labels-idx1", 8).astype(np.int64)
