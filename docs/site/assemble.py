"""Gathers the site's sources: python docs/site/assemble.py NOTEBOOKS FOLDER

The folder mirrors the repository, so that a link works in both. The README becomes the home page.
"""

import inspect
import re
import shutil
import sys
import typing
from pathlib import Path

from typer.main import get_command

import pyroav
from pyroav.cli import app

ROOT = Path(__file__).parents[2]
PACKAGES = [name for name in pyroav.__all__ if inspect.ismodule(getattr(pyroav, name))]
# What public classes inherit from, and what their docstrings or the manual refer to.
MENTIONED = [
    ("tasks", "pyroav.inference", "fit"),
    ("tasks", "pyroav.inference.svi", "Gradients"),
    ("parts", "pyroav.enhancer.network", "Conditioning"),
    ("parts", "pyroav.enhancer.separator", "Mixture"),
    ("parts", "pyroav.parts.part", "Part"),
    ("parts", "pyroav.parts", "Variable"),
]


def returned_classes(thing):
    """The package's own classes that a function returns, or that a result holds."""
    hints = inspect.get_annotations(thing)
    pending = list(hints.values()) if inspect.isclass(thing) else [hints.get("return")]
    while pending:
        hint = pending.pop()
        pending += typing.get_args(hint)
        if inspect.isclass(hint) and hint.__module__.startswith("pyroav."):
            yield hint


def api_pages():
    """Each page's title, with the module and name of what it describes. Everything public is on exactly one."""
    pages, seen = {}, set()

    def add(title, module, name):
        thing = getattr(sys.modules[module], name)
        if callable(thing) and not typing.get_origin(thing) and thing not in seen:
            seen.add(thing)
            pages.setdefault(title, []).append((module, name))

    for name in pyroav.__all__:
        source = getattr(getattr(pyroav, name), "__module__", "")
        page = (
            "parts"
            if source.startswith("pyroav.parts") or source.startswith("pyroav.enhancer") or name == "piecewise"
            else "tasks"
        )
        package = next((package for package in PACKAGES if source.startswith(f"pyroav.{package}.")), None)
        add("results" if name in ("Fit", "Posterior") else package or page, "pyroav", name)
    for place in MENTIONED:
        add(*place)
    for package in PACKAGES:
        for name in getattr(pyroav, package).__all__:
            add(package, f"pyroav.{package}", name)
    results = [found for thing in seen if inspect.isfunction(thing) for found in returned_classes(thing)]
    for result in results:
        taken = {known.__name__ for known in results}  # a second class of one name would make links ambiguous
        results += [found for found in returned_classes(result) if found.__name__ not in taken]
    for result in sorted(results, key=lambda result: result.__name__):
        add("results", result.__module__, result.__name__)
    return {title: pages[title] for title in ("tasks", "results", "parts", *PACKAGES)}


def api_reference():
    summaries = {
        "tasks": "Fitting, enhancing and the other things that a model does.",
        "results": "What the tasks return. You do not make these yourself.",
        "parts": "The pieces that models are built from.",
    } | {package: inspect.getdoc(getattr(pyroav, package)) for package in PACKAGES}
    pages, index = api_pages(), ["# Python API", "The manual writes `import pyroav as pav`."]
    for title, names in pages.items():
        lines = [title.capitalize(), "=" * len(title), "", summaries[title], ""]
        for module, name in sorted(names, key=lambda place: place[1].lower()):
            kind = "class" if inspect.isclass(getattr(sys.modules[module], name)) else "function"
            options = ["   :show-inheritance:"] if (title, kind) == ("parts", "class") else []
            lines += [f".. auto{kind}:: {module}.{name}", *options, ""]
        yield f"{title}.rst", "\n".join(lines)
        public = [(module, name) for module, name in names if (title, module, name) not in MENTIONED]
        links = ", ".join(f"{{py:obj}}`~{module}.{name}`" for module, name in public)
        index += [f"**[{title.capitalize()}]({title}.rst).** {summaries[title]}", links]
    yield "api.md", "\n\n".join([*index, "\n".join(["```{toctree}", ":hidden:", "", *pages, "```"])])


def command_reference():
    root = get_command(app)
    parent = root.context_class(root, info_name="pyroav")
    sections = ["# Command help", "What `--help` prints. [Commands](../docs/commands.md) is the guide to them."]
    for name, command in root.commands.items():
        context = command.context_class(command, parent, info_name=name, terminal_width=110)
        sections += [f"## {name}", f"```text\n{command.get_help(context)}\n```"]
    return "\n\n".join(sections)


def gallery():
    sections = ["# The gallery", "The files in `models/`, to copy and [extend](../docs/extending.md)."]
    for path in sorted((ROOT / "models").glob("*.py")):
        sections += [f"## {path.stem}", f"```python\n{path.read_text(encoding='utf-8')}```"]
    return "\n\n".join(sections)


def relinked(text):
    """Links to the scripts of tutorials and models lead to their pages."""
    text = re.sub(r"(\]\((?:\S*/)?\d\d_\w+)\.py\)", r"\1.ipynb)", text)
    return re.sub(r"(\]\((?:\.\./)?)models/(\w+)\.py\)", r"\1reference/gallery.md#\2)", text)


def assemble(notebooks, folder):
    for name in ("docs", "benchmarks"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("site", "__pycache__"))
    for name in ("CHANGELOG.md", "CONTRIBUTING.md", "CITATION.cff", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    for name in ("tutorials", "reference"):
        (folder / name).mkdir()
    for script in (ROOT / "tutorials").glob("[0-9][0-9]_*.py"):
        shutil.copy(notebooks / f"{script.stem}.ipynb", folder / "tutorials")
    home = "\n".join((ROOT / name).read_text(encoding="utf-8") for name in ("README.md", "docs/site/contents.md"))
    (folder / "index.md").write_text(home, encoding="utf-8")
    for name, text in [*api_reference(), ("commands.md", command_reference()), ("gallery.md", gallery())]:
        (folder / "reference" / name).write_text(text + "\n", encoding="utf-8")
    for page in [*folder.rglob("*.md"), *folder.rglob("*.ipynb")]:
        page.write_text(relinked(page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    assemble(*map(Path, sys.argv[1:]))
