"""The sources and hashes of the data files, and their download."""

import os
import tempfile
import zipfile
from pathlib import Path

__lazy_modules__ = ["pooch"]

import pooch

UCI = "https://archive.ics.uci.edu/static/public/"
SOURCES = {  # by subdirectory: the URL of an archive, or the common prefix of its files' URLs
    "adult": UCI + "2/adult.zip",
    "arrhythmia": UCI + "5/arrhythmia.zip",
    "communities": UCI + "183/communities+and+crime.zip",
    "diabetes130": UCI + "296/diabetes+130-us+hospitals+for+years+1999-2008.zip",
    "drug": UCI + "373/drug+consumption+quantified.zip",
    "german": UCI + "144/statlog+german+credit+data.zip",
    "compas": "https://raw.githubusercontent.com/propublica/compas-analysis/"
    "bafff5da3f2e45eca6c2d5055faad269defd135a/",
    "mnist": "https://ossci-datasets.s3.amazonaws.com/mnist/",
}
SHA256 = {
    "adult/adult.data": "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
    "adult/adult.test": "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
    "compas/compas-scores-two-years.csv": "c451db85908b2f7fef1d83203bedf6b71ecda0d5af468d82ae62178f91d0cc7d",
    "compas/compas-scores-two-years-violent.csv": "918e218ba181d4db8a7266977d23ca7a5ecf1bc7d5defd7b2f27bf3cbd9763e3",
    "german/german.data": "b21f3d81db8071257d5ff1deaeba1fd4303b62712e6fcc9715c7a86202cb5871",
    "drug/drug_consumption.data": "90b8cf500b07ad455baf9fe1dc519998c75a1df6d87f6bd7069176f0826ea8c1",
    "arrhythmia/arrhythmia.data": "a7f0f4ca289a4c58b5ed85a9adb793189acd38425828ce3dfbb70adb45f30169",
    "communities/communities.data": "09e0b5c07eae24c1efab19b2edee05e160e7f5743b6f31e31eec3d73624da2ea",
    "diabetes130/diabetic_data.csv": "0689e7ec031237dc63031b938805c48377748761a3b26acab621567afa24df97",
    "mnist/train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "mnist/train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "mnist/t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "mnist/t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
type DataHome = str | os.PathLike[str] | None


def fetch_file(name: str, data_home: DataHome) -> Path:
    """Return the path of a data file, after downloading and verifying it if it does not exist."""
    home = data_home or os.environ.get("DEPSTAT_DATA") or pooch.os_cache("depstat")
    path = Path(home).expanduser() / name
    if path.exists():
        return path
    source = SOURCES[path.parent.name]
    is_archive = source.endswith(".zip")
    url = source if is_archive else source + path.name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as directory:
            # The published hashes are those of the extracted files.
            processor = pooch.Unzip() if is_archive else None
            files = pooch.retrieve(
                url, None, path.name + (".zip" if is_archive else ""), directory, processor
            )
            file = {Path(f).name: f for f in (files if is_archive else [files])}[path.name]
            if pooch.file_hash(file) != SHA256[name]:
                raise OSError("its SHA-256 is not the published one")
            if not path.exists():
                os.rename(file, path)
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise OSError(
            f"Cannot get {path.name} from {url}: {error}. Put the file at {path}, or set "
            "`data_home` or DEPSTAT_DATA to a directory that contains it."
        ) from error
    return path
