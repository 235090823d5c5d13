"""Sphinx configuration: `sphinx-build docs site`."""

from importlib.metadata import version as get_version

project = "mixkern"
release = get_version("mixkern")
extensions = ["cyclopts.ext.sphinx", "myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
default_role = "literal"

autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"  # the docstrings give the types, with shapes
napoleon_use_ivar = True
suppress_warnings = ["ref.python"]  # a shape such as (y, x) is read as ambiguous links
