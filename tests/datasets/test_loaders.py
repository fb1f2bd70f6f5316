import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pandas as pd
import pytest

import depstat as ds
from depstat.datasets import files

ROWS = (" ".join(["A11", *["1"] * 18, "A201", "2"]) + "\n").encode() * 3
NAME = "german/german.data"


@pytest.fixture(params=["archive.zip", ""])
def upstream(request, tmp_path, monkeypatch):
    """A directory that a loopback HTTP server serves instead of the upstream URL."""
    directory = tmp_path / "upstream"
    directory.mkdir()
    (directory / "german.data").write_bytes(ROWS)
    with zipfile.ZipFile(directory / "archive.zip", "w") as archive:
        archive.writestr("nested/german.data", ROWS)
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/{request.param}"
        monkeypatch.setitem(files.SOURCES, "german", url)
        monkeypatch.setitem(files.SHA256, NAME, hashlib.sha256(ROWS).hexdigest())
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield directory
        server.shutdown()


def test_missing_file_is_downloaded(upstream, tmp_path, monkeypatch):
    monkeypatch.setenv("DEPSTAT_DATA", str(tmp_path / "home"))
    assert ds.datasets.load_german().credit.tolist() == ["bad"] * 3
    assert list((tmp_path / "home/german").iterdir()) == [tmp_path / "home" / NAME]


def test_existing_file_is_not_overwritten(upstream, tmp_path):
    (tmp_path / "german").mkdir()
    (tmp_path / NAME).write_bytes(ROWS * 2)
    assert len(ds.datasets.load_german(tmp_path)) == 6


def test_failed_download_leaves_no_file(upstream, tmp_path, monkeypatch):
    monkeypatch.setitem(files.SHA256, NAME, "0" * 64)
    with pytest.raises(OSError, match=r"SHA-256.*Put the file at"):
        ds.datasets.load_german(tmp_path)
    for path in upstream.iterdir():
        path.unlink()
    with pytest.raises(OSError, match=r"404.*DEPSTAT_DATA"):
        ds.datasets.load_german(tmp_path)
    assert not list((tmp_path / "german").iterdir())


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("adult", {}, (48_842, 15)),
        ("adult", {"subset": "test"}, (16_281, 15)),
        ("arrhythmia", {}, (452, 280)),
        ("communities", {}, (1994, 123)),
        ("compas", {}, (6172, 10)),
        ("compas", {"violent": True}, (4020, 10)),
        ("drug", {}, (1885, 31)),
        ("german", {}, (1000, 21)),
    ],
)
def test_frame_shapes(name, options, shape, data_home):
    assert getattr(ds.datasets, f"load_{name}")(data_home, **options).shape == shape


def test_loaders_clean_known_values(data_home):
    adult = ds.datasets.load_adult(data_home)
    assert list(adult.income.cat.categories) == ["<=50K", ">50K"]
    assert len(adult.dropna()) == 45_222
    assert ds.datasets.load_arrhythmia(data_home).normal.sum() == 245
    assert ds.datasets.load_german(data_home).foreign_worker.sum() == 37
    images, digits = ds.datasets.load_mnist(data_home, subset="test")
    assert (images.shape, images.max(), digits[:3].tolist()) == ((10_000, 28, 28), 1, [7, 2, 1])


def test_violent_compas_has_violence_score(data_home):
    source = pd.read_csv(data_home / "compas/compas-scores-two-years-violent.csv")
    expected = source.v_decile_score[source.days_b_screening_arrest.abs() <= 30]
    actual = ds.datasets.load_compas(data_home, violent=True).decile_score
    assert actual.tolist() == expected.tolist()


def test_diabetes_missing_codes_follow_source_mapping(data_home):
    frame = ds.datasets.load_diabetes(data_home)
    mapping = pd.read_csv(
        data_home / "diabetes130/IDS_mapping.csv", names=["code", "text"], keep_default_na=False
    )
    mapping["column"] = mapping.code.where(mapping.text == "description").ffill()
    is_missing = mapping.text.str.contains("NULL|Not Available|Not Mapped|Invalid")
    for name, codes in mapping[is_missing].groupby("column").code:
        assert frame[name].isna().any()
        assert not frame[name].isin(codes.astype(int)).any()
    assert frame.shape == (100_114, 48)
    assert (frame.A1Cresult == "None").any()
