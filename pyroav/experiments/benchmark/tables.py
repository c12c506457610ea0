"""A benchmark's tables, as plain text, Markdown, LaTeX and CSV. Users' names stay text in each."""

import re
from collections import Counter
from importlib.metadata import version
from typing import TYPE_CHECKING, NamedTuple

from pyroav.datasets.measures import MEASURES
from pyroav.experiments.benchmark.manifest import COLUMNS
from pyroav.experiments.benchmark.spreadsheets import format_csv
from pyroav.experiments.benchmark.systems import MIXTURE
from pyroav.experiments.intervals import Estimate

if TYPE_CHECKING:
    from pyroav.experiments.benchmark.results import Benchmark

MOST_FAILURES = 20  # are listed; scores.csv has them all
MOST_GROUPS = 6  # fit across a page; more are listed down it
_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # which would be an argument of the line break before it, as would a star
    "*": "{*}",
}


class Table(NamedTuple):
    """The first row and the first column hold names, and the other cells numbers."""

    caption: str
    cells: list[list[str]]


def format_estimate(value: Estimate | None, measure: str, signed: bool = False) -> str:
    if value is None:
        return "failed"
    decimals = MEASURES[measure].decimals
    mean = f"{value.mean:{'+' * signed}z.{decimals}f}"
    return mean if value.high is None else f"{mean} ± {value.high - value.mean:.{decimals}f}"


def main_tables(result: "Benchmark") -> list[Table]:
    header = ["System", *(MEASURES[measure].title for measure in result.measures)]
    means = [[name, *(format_estimate(result.mean(name, m), m) for m in result.measures)] for name in result.systems]
    differences = [
        [name, *(format_estimate(result.difference(name, m), m, signed=True) for m in result.measures)]
        for name in result.systems
        if name != result.baseline
    ]
    return [
        Table("Means", [header, *means]),
        Table(f"Paired differences from {result.baseline}", [header, *differences]),
    ]


def all_tables(result: "Benchmark") -> list[Table]:
    """The main tables, then each measure's differences for each group."""
    tables, others = main_tables(result), [name for name in result.systems if name != result.baseline]
    for measure in result.measures if result.groups else ():
        labels = [f"{group} dB" if group and result.by == "snr" else group or "(none)" for group in result.groups]
        cells = [["System", *labels]]
        for name in others:
            found = (result.difference(name, measure, group=group) for group in result.groups)
            cells.append([name, *(format_estimate(value, measure, signed=True) for value in found)])
        by = "input SNR" if result.by == "snr" else str(result.by)
        if len(labels) > MOST_GROUPS:
            cells[0][0] = by
            cells = [list(column) for column in zip(*cells, strict=True)]
        tables.append(Table(f"{MEASURES[measure].title} by {by}: paired differences from {result.baseline}", cells))
    return tables


def method(result: "Benchmark") -> str:
    """What the numbers are and what they leave out. It goes with every table."""
    units, unit = len({result.unit_of(row) for row in result.scored}), result.unit
    said = [_counted(len(result.scored), "mixture") + "."]
    if units == 1:
        said.append("There is one clip, so there are no intervals.")
    else:
        said.append(f"Each of {units} {unit}s counts once, and ± is a 95% t interval over them.")
        said += ["The clips are taken to be of one talker."] * (unit == "clip")
    for name, count in Counter(score.system for score in result.failures).items():
        if name == MIXTURE:
            said.append(f"Left out for every system: {_counted(count, 'row')} that could not be read or scored.")
        else:
            said.append(f"{name} failed on {_counted(count, 'file')}, so it has no mean over them.")
    return " ".join(said)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def failure_lines(result: "Benchmark") -> list[str]:
    lines = [f"{score.system} on {score.name}: {score.error}" for score in result.failures[:MOST_FAILURES]]
    return lines + [f"{len(result.failures) - len(lines)} more are in scores.csv"] * (len(result.failures) > len(lines))


def system_lines(result: "Benchmark") -> list[str]:
    libraries = ["pyroav", "pystoi", *(["pesq"] if "pesq" in result.measures else [])]
    scoring = "Scored at 16 kHz with " + ", ".join(f"{name} {version(name)}" for name in libraries)
    return [*(f"{name}: {about}" for name, about in result.systems.items()), scoring]


def as_text(result: "Benchmark") -> str:
    lines = []
    for caption, cells in main_tables(result):
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        lines.append(caption)
        lines += ["   ".join([f"  {row[0]:<{first}}", *map(str.rjust, row[1:], widths)]) for row in cells]
        lines.append("")
    return "\n".join([*lines, method(result)])


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=\S)|^[-+](?!\d)|(?<=\d)[.)](?= )|(?<=www)\.", r"\\\g<0>", text)


def as_markdown(result: "Benchmark") -> str:
    blocks = [_markdown(method(result))]
    for caption, cells in all_tables(result):
        rows = ["| " + " | ".join(map(_markdown, row)) + " |" for row in cells]
        rows.insert(1, "|---" + "|--:" * (len(cells[0]) - 1) + "|")
        blocks += [f"**{_markdown(caption)}**", "\n".join(rows)]
    for title, lines in {"Failures": failure_lines(result), "Systems": system_lines(result)}.items():
        blocks += [f"**{title}**", "\n".join(f"- {_markdown(line)}" for line in lines)] * bool(lines)
    return "\n\n".join(blocks) + "\n"


def _latex(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", text.translate(str.maketrans(_LATEX))).replace("±", r"$\pm$")


def _latex_number(cell: str) -> str:
    return cell if cell.isalpha() else "$" + cell.replace("±", r"\pm") + "$"


def as_latex(result: "Benchmark") -> str:
    lines = [r"% Needs \usepackage{booktabs}."]
    for caption, (header, *body) in all_tables(result):
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{_latex(f'{caption}. {method(result)}')}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\toprule"]
        lines += [" & ".join(map(_latex, header)) + r" \\", r"\midrule"]
        lines += [" & ".join([_latex(row[0]), *map(_latex_number, row[1:])]) + r" \\" for row in body]
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


def scores_csv(result: "Benchmark") -> str:
    """A line for each row and system, with the manifest's own columns last."""
    rows = {row.name: row for row in result.rows}
    labels = dict.fromkeys(label for row in result.rows for label in row.labels)
    copied = [column for column in (*COLUMNS[1:], *labels) if any(row.text(column) for row in result.rows)]
    lines: list[list[object]] = [["name", "system", *result.measures, "note", "error", *copied]]
    for name, system, values, note, error, _ in result.scores:
        numbers = [round(values[measure], 6) if values else "" for measure in result.measures]
        lines.append([name, system, *numbers, note, error, *map(rows[name].text, copied)])
    return format_csv(lines)
