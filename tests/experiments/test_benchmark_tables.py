from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from pyroav.experiments.benchmark import tables
from pyroav.experiments.benchmark.manifest import Row
from pyroav.experiments.benchmark.page import ranked_rows
from pyroav.experiments.benchmark.results import Benchmark, Score

NOISY, MINE = np.random.default_rng(0).normal(size=(2, 6))


def result(talkers="aaabbc", clips="123456", mine=MINE, name="mine"):
    rows = [Row("", f"r{n}", talkers[n], float(n % 2), Path(clips[n])) for n in range(6)]
    scores = [
        Score(row.name, system, {}, error="broken") if np.isnan(value) else Score(row.name, system, {"si_sdr": value})
        for system, values in {"mixture": NOISY, name: mine}.items()
        for row, value in zip(rows, values, strict=True)
    ]
    return Benchmark(rows, scores, {"mixture": "", name: ""}, ["si_sdr"], "mixture", "snr", Path())


@pytest.mark.parametrize(("talkers", "clips"), [("aaabbc", "123456"), ("aaaaaa", "111223")])
def test_differences_are_a_paired_t_test_over_talkers_or_else_clips(talkers, clips):
    mine, noisy = ([part.mean() for part in np.split(values, [3, 5])] for values in (MINE, NOISY))
    found = result(talkers, clips).difference("mine")
    assert found[1:] == pytest.approx(tuple(stats.ttest_rel(mine, noisy).confidence_interval()))


def test_failing_on_its_worst_file_does_not_help_a_system():
    worst = (MINE - NOISY).argmin()
    found = result(mine=np.where(np.arange(6) == worst, np.nan, MINE))
    assert found.mean("mine") is found.difference("mine") is found.difference("mine", group=str(worst % 2)) is None
    other = str(1 - worst % 2)
    assert found.difference("mine", group=other) == result().difference("mine", group=other)
    assert found.mean("mixture") == result().mean("mixture")
    for text in (tables.as_text(found), tables.as_markdown(found), tables.as_latex(found)):
        assert "mine failed on 1 file" in text


def test_the_page_shows_the_worst_median_and_best_gains():
    order = (MINE - NOISY).argsort()
    assert [row.name for row in ranked_rows(result(), ["mine"])] == [f"r{n}" for n in order[[0, 3, 5]]]


def test_names_stay_text():
    name = r"[a](b) <i>|*x*_\input{y} 5% &amp;"
    tokens = MarkdownIt().enable("table").parse(tables.as_markdown(result(name=name)))
    assert [[(child.type, child.content) for child in token.children or ()] for token in tokens].count(
        [("text", name)]
    ) == 3
    escaped = r"{[}a](b) \textless{}i\textgreater{}\textbar{}{*}x{*}\_\textbackslash{}input\{y\} 5\% \&amp; & $"
    assert tables.as_latex(result(name=name)).count(escaped) == 3
