"""The site builds, the vignettes run, and the public docstrings are complete."""

import inspect
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import depstat as ds
from depstat import fair_fit
from depstat.measures import Measure

ROOT = Path(__file__).parent.parent
VIGNETTES = [p for p in sorted(ROOT.glob("vignettes/*.py")) if p.read_text().startswith("# %%")]
api_pages = runpy.run_path(ROOT / "docs/_extensions/api_pages.py")
quick_sizes = runpy.run_path(ROOT / "docs/_extensions/quick_sizes.py")
# These implement protocols of scikit-learn and torch, which document them.
PROTOCOL_METHODS = {"score", "fit_transform", "extra_repr"}


def list_public_functions():
    """Return the functions in the reference, and the methods of its results and estimators."""
    functions = {}
    for name, target in api_pages["list_public_objects"]().items():
        assert target.__doc__, name
        if inspect.isfunction(target):
            functions[name] = target
        elif not issubclass(target, Measure | ds.AnalysisPlan | fair_fit.KL):
            methods = api_pages["list_methods"](target).keys() - PROTOCOL_METHODS
            functions |= {f"{name}.{method}": getattr(target, method) for method in methods}
    return functions


def test_reference_lists_every_export():
    listed = list(api_pages["list_public_objects"]().values())
    exports = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (ds, ds.datasets, ds.integrations, fair_fit)
        for name in module.__all__
    }
    assert not [name for name, value in exports.items() if callable(value) and value not in listed]


def test_site_builds(tmp_path):
    options = ["-qW", "-D", "nb_execution_mode=off", "-D", "full_size_vignettes=0"]
    subprocess.run([sys.executable, "-m", "sphinx", *options, ROOT / "docs", tmp_path], check=True)
    assert all((tmp_path / "vignettes" / f"{page.stem}.html").exists() for page in VIGNETTES)
    api_html = "".join(page.read_text() for page in (tmp_path / "api").glob("*.html"))
    assert not [name for name in list_public_functions() if f'id="{name}"' not in api_html]
    reduced_html = (tmp_path / "vignettes/embeddings.html").read_text()
    assert "The output below is for 2,400 rows" in reduced_html
    assert "CountVectorizer" not in reduced_html


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("page", VIGNETTES, ids=lambda page: page.stem)
def test_vignette_runs(page, request, monkeypatch, tmp_path):
    source = quick_sizes["apply_quick_sizes"](page.stem, page.read_text())
    assert "DEPSTAT_FULL" not in source
    if page.stem == "power_study":  # the site always has its full size
        source = quick_sizes["insert_overrides"](source, "N_REPS = 20")
    if "ds.datasets" in source:
        monkeypatch.setenv("DEPSTAT_DATA", str(request.getfixturevalue("data_home")))
    monkeypatch.chdir(page.parent)
    monkeypatch.syspath_prepend(page.parent)
    (tmp_path / page.name).write_text(source)
    runpy.run_path(tmp_path / page.name)


def test_public_functions_have_numpydoc_sections():
    from numpydoc.docscrape import NumpyDocString

    functions, incomplete = list_public_functions(), {}
    for name, function in functions.items():
        docstring, signature = (
            NumpyDocString(inspect.getdoc(function) or ""),
            inspect.signature(function),
        )
        documented = {n.strip(" *") for p in docstring["Parameters"] for n in p.name.split(",")}
        missing = set(signature.parameters) - documented - {"self", "cls"}
        missing |= {section for section in ("Returns", "Examples") if not docstring[section]}
        if missing := missing - ({"Returns"} if signature.return_annotation is None else set()):
            incomplete[name] = missing
    assert len(functions) > 30
    assert not incomplete
