"""Sphinx's settings, for the sources that assemble.py gathers."""

import re
from importlib.metadata import version as installed_version

from numpy.typing import ArrayLike
from sphinx.util.typing import stringify_annotation

project = "pyroav"
release = installed_version("pyroav")
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.mathjax", "sphinx-mathjax-offline"]

# The pages keep to Markdown that a repository browser shows too.
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # `make tutorials` has run them
smartquotes_action = "qe"  # dashes stay as they are, for the sake of --options

default_role = "py:obj"
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
python_use_unqualified_type_names = True
maximum_signature_line_length = 88
napoleon_use_ivar = True
napoleon_attr_annotations = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"pyroav {release}"
html_static_path = ["style.css"]
html_css_files = ["style.css"]
html_copy_source = False
html_show_copyright = False

HIDDEN_COLON = "\N{MODIFIER LETTER COLON}"


def prepare_docstring(app, what, name, thing, options, lines):
    text = "\n".join(lines)
    # An indented paragraph is equations or code, whose layout matters.
    text = re.sub(r"^(\S.*)\n\n(?= )", r"\1\n\n.. code-block:: text\n\n", text, flags=re.MULTILINE)
    if what in ("property", "attribute"):
        text = text.replace(":", HIDDEN_COLON)  # or Napoleon would take all before the first for a type
    lines[:] = text.split("\n")


def restore_colons(app, what, name, thing, options, lines):
    lines[:] = [line.replace(HIDDEN_COLON, ":") for line in lines]


def shorten_signature(app, what, name, thing, options, signature, returns):
    array_like = stringify_annotation(ArrayLike, "smart")
    return signature and signature.replace("<factory>", "...").replace(array_like, "ArrayLike"), returns


def skip_tuple_fields(app, what, name, thing, skip, options):
    return skip or str(getattr(thing, "__doc__", "")).startswith("Alias for field number")


def setup(app):
    app.connect("autodoc-process-docstring", prepare_docstring, priority=100)  # before Napoleon's
    app.connect("autodoc-process-docstring", restore_colons, priority=900)
    app.connect("autodoc-process-signature", shorten_signature)
    app.connect("autodoc-skip-member", skip_tuple_fields)
