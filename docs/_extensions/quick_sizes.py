"""A Sphinx extension that reduces the slow vignettes, unless DEPSTAT_FULL is set.

Such a vignette defines its full sizes in a cell with the tag "parameters". The file of the same
name in `_quick_sizes` overrides them in a hidden cell, and its docstring is a note on the page.
"""

import ast
import os
import re
import textwrap
from pathlib import Path
from typing import Any

OVERRIDE_DIRECTORY = Path(__file__).parent.parent / "_quick_sizes"
PARAMETERS_CELL = re.compile(r'^# %% tags=\["parameters"\]\n.*?(?=^# %%)', re.MULTILINE | re.DOTALL)


def insert_overrides(source: str, overrides: str) -> str:
    """Return the vignette `source` with the code `overrides` after its parameters cell."""
    if not (cell := PARAMETERS_CELL.search(source)):
        raise ValueError('The vignette has overrides, but no cell `# %% tags=["parameters"]`.')
    cells = f'# %% tags=["remove-cell"]\n{overrides}\n\n'
    if note := ast.get_docstring(ast.parse(overrides)):
        text = f"```{{note}}\n{note}\n`make docs-full` builds this page at the sizes above.\n```"
        cells += f"# %% [markdown]\n{textwrap.indent(text, '# ')}\n\n"
    return source[: cell.end()] + cells + source[cell.end() :]


def apply_quick_sizes(name: str, source: str) -> str:
    """Return the `source` of the vignette `name` with its overrides, if it has any."""
    path = OVERRIDE_DIRECTORY / f"{name}.py"
    return insert_overrides(source, path.read_text()) if path.exists() else source


def reduce_vignette(app: Any, docname: str, source: list[str]) -> None:
    if docname.startswith("vignettes/") and not app.config.full_size_vignettes:
        source[0] = apply_quick_sizes(Path(docname).name, source[0])


def setup(app: Any) -> None:
    app.add_config_value("full_size_vignettes", bool(os.environ.get("DEPSTAT_FULL")), "env")
    app.connect("source-read", reduce_vignette)
