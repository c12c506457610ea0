"""Running a benchmark."""

import os
from pathlib import Path

from pyroav.datasets.measures import require_pesq
from pyroav.errors import InputError
from pyroav.experiments.benchmark import tables
from pyroav.experiments.benchmark.choices import Choices, choose_systems
from pyroav.experiments.benchmark.folder import Folder
from pyroav.experiments.benchmark.manifest import MEDIA, Manifest, Row, column_name, read_manifest
from pyroav.experiments.benchmark.mixtures import Mixer
from pyroav.experiments.benchmark.page import as_page
from pyroav.experiments.benchmark.results import Benchmark
from pyroav.experiments.benchmark.scoring import Scorer
from pyroav.experiments.benchmark.systems import MIXTURE
from pyroav.media import MouthChoice, Recording, parse_mouth
from pyroav.media.output import PathLike
from pyroav.progress import progress_bar, warning_once
from pyroav.tasks.tables import save_text

REPORTS = {
    "scores.csv": tables.scores_csv,
    "tables.md": tables.as_markdown,
    "tables.tex": tables.as_latex,
    "report.html": as_page,
}


@warning_once()
def benchmark(
    manifest: Manifest,
    systems: Choices = (),
    output: PathLike = "pyroav-benchmark",
    *,
    baseline: str = MIXTURE,
    by: str | None = None,
    pesq: bool = False,
    videos: bool = False,
    mouth: MouthChoice = "auto",
    seed: int = 0,
    encoding: str = "utf-8",
    progress: bool = True,
) -> Benchmark:
    """Score systems on a manifest's mixtures, beside the mixture itself, log-MMSE and an oracle mask.

    Args:
        manifest: a CSV file, or mappings with the same columns, which may hold recordings in place of paths.
        systems: presets, "unenrolled", model files and folders of another tool's outputs; or a mapping from names to
            those or to models. A new model is fitted to each enrolment, on a copy.
        output: the folder for the tables, the page and the sounds. A later run keeps whatever there is still valid.
        baseline: the system that differences are paired against.
        by: a column of the manifest to break the tables down by; by default the SNR, if there are several.
        pesq: whether to add PESQ, an optional extra, to SI-SDR, STOI and ESTOI.
        videos: whether to write each mixture with its picture too, for a tool that watches.
        seed: fixes the stretches of interference, the fits and the enhancing.
        encoding: of the manifest's file.

    Returns:
        The scores. A file that fails does not stop the run, so look at `failures`.

    Raises:
        InputError: if the manifest, a system or the folder cannot be used, or if no row can be scored.
    """
    if pesq:
        require_pesq()
    if seed < 0:
        raise InputError(f"the seed must be zero or more, not {seed}")
    rows, measures = read_manifest(manifest, encoding), ["si_sdr", "stoi", "estoi", *["pesq"] * pesq]
    by, mixer = _breakdown(by, rows), Mixer(parse_mouth(mouth) if isinstance(mouth, str) else mouth, seed)
    chosen = choose_systems(systems, rows, mixer)
    if baseline not in chosen:
        raise InputError(f"the baseline must be one of the systems, {', '.join(chosen)}; not {baseline!r}")
    inputs = [Path(manifest)] if isinstance(manifest, str | os.PathLike) else []
    folder = Folder(output, [*inputs, *_files(rows), *(path for one in chosen.values() for path in one.inputs)])

    scorer, found = Scorer(chosen, measures, mixer, folder, videos), {}
    with progress_bar("Benchmarking", len(rows), progress) as report:
        # In this order each talker is fitted once, and each video read once.
        for row in sorted(rows, key=lambda row: [row.talker, *map(_identity, (row.enrolment, row.video))]):
            found[row] = scorer.scores(row)
            report(len(found), f"{len(found)} of {len(rows)} mixtures")

    scores, about = [score for row in rows for score in found[row]], {name: one.about for name, one in chosen.items()}
    result = Benchmark(rows, scores, about, measures, baseline, by, folder.path)
    if not result.scored:
        raise InputError(f"no row could be scored. {rows[0].where}: {scores[0].error}")
    for name, render in REPORTS.items():
        save_text(folder.claim(name), render(result))
    return result


def _breakdown(by: str | None, rows: list[Row]) -> str | None:
    if by is None:
        return "snr" if len({row.snr for row in rows}) > 1 else None
    if not any(row.text(column_name(by)) for row in rows):
        raise InputError(f"the manifest has no column {by!r} to break the tables down by")
    return column_name(by)


def _files(rows: list[Row]) -> list[Path]:
    named = [media for row in rows for column in MEDIA if (media := getattr(row, column))]
    return [path for media in named for path in (media.files if isinstance(media, Recording) else [media])]


def _identity(media: object) -> str:
    return str(id(media) if isinstance(media, Recording) else media)
