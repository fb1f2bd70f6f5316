"""The site builds, the vignettes run, and the public docstrings are complete."""

import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

ROOT = Path(__file__).parent.parent
VIGNETTES = [p for p in sorted(ROOT.glob("vignettes/*.py")) if p.read_text().startswith("# %%")]


def list_public_functions():
    """Return the functions and methods that docs/reference.md renders."""
    reference = (ROOT / "docs/reference.md").read_text()
    functions = {}
    pattern = r"auto(?:function|class|module):: ([\w.]+)\S*(?:\n +:members: (.+))?"
    for name, members in re.findall(pattern, reference):
        target = resolve_name(name)
        assert target.__doc__, name
        keys = members.split(", ") if members else getattr(target, "__all__", [])
        entries = {f"{name}.{key}": getattr(target, key) for key in keys} or {name: target}
        functions |= {key: entry for key, entry in entries.items() if inspect.isfunction(entry)}
    return functions


def test_site_builds(tmp_path):
    options = ["-qW", "-D", "nb_execution_mode=off"]
    subprocess.run([sys.executable, "-m", "sphinx", *options, ROOT / "docs", tmp_path], check=True)
    assert all((tmp_path / "vignettes" / f"{page.stem}.html").exists() for page in VIGNETTES)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("page", VIGNETTES, ids=lambda page: page.stem)
def test_vignette_runs(page, request, monkeypatch):
    if "ds.datasets" in page.read_text():
        monkeypatch.setenv("DEPSTAT_DATA", str(request.getfixturevalue("data_home")))
    monkeypatch.delenv("DEPSTAT_FULL", raising=False)
    monkeypatch.chdir(page.parent)
    monkeypatch.syspath_prepend(page.parent)
    runpy.run_path(page)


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
