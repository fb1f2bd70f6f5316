"""Sphinx settings. Every vignette is executed, and an error in one fails the build."""

project = "depstat"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = [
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
autodoc_typehints = "none"
napoleon_use_ivar = True
html_theme_options = {"page_width": "1300px", "body_max_width": "none"}
