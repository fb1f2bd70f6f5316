"""Real tables and series, in two halves: R's, statsmodels' and the papers'.

The tests are developed on the "development" half. The "held_out" half gives the published figures.
`DEPSTAT_DATA` must also contain R's `datasets` package as CSV files, in `r/tables` and `r/series`.
"""

import os
from importlib import import_module
from pathlib import Path

import pandas as pd

import depstat as ds

TABLE_NAMES = {
    "development": {
        "r": "mtcars ToothGrowth chickwts airquality attitude CO2 DNase infert LifeCycleSavings "
        "Orange quakes stackloss Theoph USArrests warpbreaks beaver1 morley",
        "statsmodels": "anes96 ccard copper fair modechoice scotland star98",
        "papers": "adult compas communities",
    },
    "held_out": {
        "r": "attenu ChickWeight esoph freeny Indometh iris Loblolly OrchardSprays Puromycin rock "
        "swiss trees USJudgeRatings beaver2 npk",
        "statsmodels": "committee grunfeld randhie spector statecrime heart",
        "papers": "german drug diabetes arrhythmia",
    },
}
# Series with a common cause are listed in one string, and are never paired as unrelated.
SERIES_NAMES = {
    "development": {
        "r": [
            "Seatbelts", "co2", "AirPassengers", "BJsales", "discoveries", "JohnsonJohnson",
            "ldeaths mdeaths", "lynx", "nhtemp", "WWWusage", "austres",
        ],
        "statsmodels": ["macrodata"],
    },
    "held_out": {
        "r": [
            "EuStockMarkets", "LakeHuron", "lh", "Nile", "nottem", "presidents", "sunspot.year",
            "UKgas", "USAccDeaths",
        ],
        "statsmodels": ["danish_data", "elec_equip", "interest_inflation"],
    },
}  # fmt: skip
CALENDAR_COLUMNS = ["time", "year", "quarter", "law"]
MAX_ROWS = 3000
MAX_COLUMNS = 30


def read_r_data(kind, name):
    return pd.read_csv(Path(os.environ["DEPSTAT_DATA"]) / "r" / kind / f"{name}.csv")


def read_data(source, kind, name):
    if source == "r":
        return read_r_data(kind, name)
    if source == "papers":
        return getattr(ds.datasets, f"load_{name}")()
    return import_module(f"statsmodels.datasets.{name}").load_pandas().data


def load_tables(half):
    """Return complete tables of numbers and of labels with up to 12 values, by name."""
    tables = {}
    for source, names in TABLE_NAMES[half].items():
        for name in names.split():
            table = read_data(source, "tables", name).reset_index(drop=True)
            labels = table.columns.difference(table.select_dtypes("number").columns)
            table = table.astype(dict.fromkeys(labels, "category"))
            table = table.drop(columns=[c for c in labels if table[c].nunique() > 12])
            table = table.loc[:, table.notna().mean() > 0.7].iloc[:, :MAX_COLUMNS].dropna()
            table = table.sample(min(len(table), MAX_ROWS), random_state=0)
            tables[name] = table.loc[:, table.nunique() > 1].reset_index(drop=True)
    return tables


def load_series(half):
    """Return lists of arrays. The series of different lists have no common cause."""
    groups = []
    for source, entries in SERIES_NAMES[half].items():
        for names in entries:
            frames = (read_data(source, "series", name) for name in names.split())
            frames = [f.drop(columns=CALENDAR_COLUMNS, errors="ignore") for f in frames]
            groups.append([column.to_numpy(float) for f in frames for _, column in f.items()])
    return groups
