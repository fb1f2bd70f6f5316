"""Sphinx settings. Every vignette is executed, and an error in one fails the build."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent / "_extensions"))

project = html_title = "depstat"
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "api_pages",
    "quick_sizes",
]
exclude_patterns = [
    "_*",
    "conf.py",
    "vignettes/baselines",
    "vignettes/ddp_worker.py",
    "vignettes/demo.py",
]
nb_custom_formats = {".py": ["jupytext.reads", {"fmt": "py:percent"}]}
nb_execution_mode = "force"
nb_execution_timeout = -1
nb_execution_raise_on_error = True
suppress_warnings = ["myst-nb.lexer"]  # an unexecuted vignette has no kernel to name its language
nb_output_stderr = "remove"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

templates_path = ["_templates"]
autosummary_generate = ["reference.md"]
autodoc_typehints = "none"
default_role = "code"
napoleon_custom_sections = [("Attributes", "params_style")]  # keeps "a, b : float" together
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "pydata_sphinx_theme"
html_static_path = ["_static"]
html_css_files = ["depstat.css"]
html_sidebars = {"**": ["site-navigation"]}
html_show_copyright = False
html_show_sourcelink = False
html_theme_options = {
    "navbar_center": [],
    "secondary_sidebar_items": {"**": ["page-toc"], "index": []},
    "show_toc_level": 2,
    "footer_start": [],
    "footer_end": [],
}
