"""Sphinx's settings, for the sources that assemble.py gathers."""

import re
from importlib.metadata import version as installed_version

project = "pyroav"
release = installed_version("pyroav")
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.mathjax", "sphinx-mathjax-offline"]

# The pages keep to Markdown that a repository browser shows too.
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # `make tutorials` has run them
nb_merge_streams = True

default_role = "py:obj"
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_class_signature = "mixed"
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
python_use_unqualified_type_names = True
maximum_signature_line_length = 88
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"pyroav {release}"
html_static_path = ["style.css"]
html_css_files = ["style.css"]
html_copy_source = False
html_show_copyright = False


def keep_equations(app, what, name, thing, options, lines):
    """An indented paragraph in a docstring is equations or code, whose layout matters."""
    text = re.sub(r"^(\S.*)\n\n(?= )", r"\1\n\n::\n\n", "\n".join(lines), flags=re.MULTILINE)
    lines[:] = text.split("\n")


def setup(app):
    app.connect("autodoc-process-docstring", keep_equations, priority=100)
