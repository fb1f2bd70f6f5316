"""Settings that the tests and the docstring examples share."""

import os
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import settings

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def data_home():
    """The papers' data sets, which the project does not carry."""
    home = Path(os.environ.get("DEPSTAT_DATA", Path(__file__).parent.parent / "shared" / "data"))
    if not (home / "adult").is_dir():
        pytest.skip("set DEPSTAT_DATA to a folder with the papers' data sets")
    return home


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
