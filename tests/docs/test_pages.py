"""The README and the manual: their code runs, and what they name exists."""

import glob
import os
import re
import runpy
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from pyro import poutine

import pyroav as pav
from pyroav.cli import run

ROOT = Path(__file__).parents[2]
README, MANUAL = ROOT / "README.md", sorted((ROOT / "docs").glob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]


def blocks(page):
    """Each block's language and text. An indented block has no language."""
    tokens = MarkdownIt().parse(page.read_text())
    return [(token.info, token.content) for token in tokens if token.type in ("fence", "code_block")]


def commands(block):
    """The words of each command that runs pyroav, with wildcards expanded as a shell would."""
    for line in block.replace("\\\n", " ").splitlines():
        if re.match(r"(\$ )?\s*(pyroav|torchrun) ", line):
            words = shlex.split(line.removeprefix("$ "), comments=True)
            yield [match for word in words for match in sorted(glob.glob(word)) or [word]]  # noqa: PTH207


def exit_status(program, *arguments):
    if program == "pyroav":
        return run(list(arguments))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        loopback = ["--master-addr", "127.0.0.1", "--master-port", str(probe.getsockname()[1])]
    launch = [sys.executable, "-m", "torch.distributed.run", *loopback, *arguments]
    return subprocess.run(launch, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, timeout=300).returncode


def symbols(page):
    """The names in the last column of a symbol table."""
    tables = re.findall(r"Site or parameter \|\n((?:\|.*\n)+)", page.read_text())
    cells = [row.split("|")[-2] for table in tables for row in table.splitlines()]
    return set(re.findall(r"`(.*?)`", " ".join(cells)))


def sites_and_parameters(model):
    return {*poutine.trace(model.model).get_trace(2).nodes, *model.named_values()}


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[] if page == README else pytest.mark.manual)
        for page in PAGES
        if blocks(page)
    ],
)
@pytest.mark.filterwarnings("error", "ignore:The inplace keyword")  # which ArviZ 0.23 gives to pandas
def test_the_code_runs_and_has_the_symbols_in_the_table(page, desk):
    desk("\n".join(code for _, code in blocks(page)))
    namespace = {"__name__": "page"}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, f"a block of {page.name}", "exec"), namespace)
        for words in commands(code):
            assert exit_status(*words) == 0, shlex.join(words)
    if symbols(page):
        assert symbols(page) - sites_and_parameters(namespace["model"]) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_code_escapes_being_run_for_want_of_its_language(page):
    assert {language for language, _ in blocks(page)} <= {"python", "sh", "console", "text", "math", "json"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_leads_to_every_page_and_tutorial():
    linked = {ROOT / target for target in re.findall(r"\]\(([^)#]+)", README.read_text())}
    assert {*MANUAL, *(ROOT / "tutorials").glob("[0-9]*.py")} - linked == set()


def test_the_graphs_are_what_their_script_draws():
    folder = ROOT / "docs/figures"
    drawn = runpy.run_path(folder / "graphs.py")["GRAPHS"]
    assert {path.stem: path.read_text() for path in folder.glob("*.svg")} == drawn


def test_the_reference_has_every_public_name_and_the_results():
    pages = runpy.run_path(ROOT / "docs/site/assemble.py")["api_pages"]()
    names = [name for page in pages.values() for _, name in page]
    assert {name for name in pav.__all__ if callable(getattr(pav, name))} <= set(names)
    assert {"Enhanced", "Stereo", "Report", "spectrograms", "MarkovChain"} <= set(names)
