"""A Sphinx extension that selects the contents of the autosummary pages."""

import inspect
import re
import shutil
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

REFERENCE_PATH = Path(__file__).parent.parent / "reference.md"


def list_public_objects(first_heading: str = "# Reference") -> dict[str, Any]:
    """Return the objects that reference.md lists after `first_heading`, by qualified name."""
    _, text = REFERENCE_PATH.read_text().split(f"{first_heading}\n", maxsplit=1)
    names = re.findall(r"^ +~(depstat[\w.]+)$", text, flags=re.MULTILINE)
    return {name: resolve_name(name) for name in names}


def list_methods(cls: type) -> dict[str, Any]:
    """Return the methods that depstat defines for `cls`, except private and generated ones."""
    members = {
        name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()
    }
    return {
        name: function
        for name, member in members.items()
        if (name == "__call__" or not name.startswith("_"))
        and inspect.isfunction(function := getattr(member, "__func__", member))
        and function.__module__.startswith("depstat")
    }


def list_documented_members(cls: type) -> list[str]:
    """Return the methods whose docstring has examples, and the property `verdict`."""
    names = [
        name
        for name in list_methods(cls)
        if "Examples\n" in (inspect.getdoc(getattr(cls, name)) or "")
    ]
    return ["verdict", *names] if isinstance(getattr(cls, "verdict", None), property) else names


def configure_pages(app: Any, config: Any) -> None:
    # Autosummary never deletes the page of an object that has left the reference.
    shutil.rmtree(Path(app.srcdir) / "api", ignore_errors=True)
    classes = {name: cls for name, cls in list_public_objects().items() if inspect.isclass(cls)}
    config.autosummary_context = {
        "documented_members": {name: list_documented_members(cls) for name, cls in classes.items()},
        "result_names": list(list_public_objects("## Results")),
    }
    # `hgr` and `HGR` would share a file on a case-insensitive file system.
    config.autosummary_filename_map = {name: f"{name}-class" for name in classes}


def setup(app: Any) -> None:
    app.connect("config-inited", configure_pages)
