"""A benchmark as one HTML file, with spectrograms and sound. Its size does not grow with the manifest."""

import base64
import io
import tempfile
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
from matplotlib.image import imsave

from pyroav.datasets.measures import MEASURES
from pyroav.experiments.benchmark import tables
from pyroav.experiments.benchmark.alignment import RATE, Waveform, read_sound
from pyroav.experiments.benchmark.folder import sound_name
from pyroav.experiments.benchmark.manifest import Row
from pyroav.experiments.benchmark.results import Benchmark
from pyroav.experiments.benchmark.systems import BUILT_IN, CLASSICAL, MIXTURE
from pyroav.media import Sound, stft

EXCERPT_SECONDS = 4
RANGE_DB = 70
_PEAK = 0.8


class Clip(NamedTuple):
    """One sound of an example. The picture is a JPEG and the sound an MP3, in base 64; both are empty if it failed."""

    title: str
    scores: str
    picture: str = ""
    sound: str = ""


class Example(NamedTuple):
    rank: str
    name: str
    start: float
    end: float
    clips: list[Clip]


def as_page(result: Benchmark) -> str:
    judged = [name for name in result.systems if name not in BUILT_IN] or [CLASSICAL]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return templates.get_template("page.html.jinja").render(
        method=tables.method(result),
        tables=tables.all_tables(result),
        failures=tables.failure_lines(result),
        systems=tables.system_lines(result),
        judged=judged,
        examples=[_example(result, rank, row) for row, rank in ranked_rows(result, judged).items()],
        range_db=RANGE_DB,
    )


def ranked_rows(result: Benchmark, systems: list[str]) -> dict[Row, str]:
    """The worst, median and best rows, by these systems' mean SI-SDR gain. A row where all failed comes first."""

    def gain(row: Row) -> float:
        found = [values["si_sdr"] for name in systems if (values := result.values(row, name))]
        return float(np.mean(found)) - result.values(row, MIXTURE)["si_sdr"] if found else -np.inf

    rows = sorted(result.scored, key=gain)
    return {rows[0]: "Worst", rows[len(rows) // 2]: "Median", rows[-1]: "Best"} if rows[1:] else {rows[0]: "Only"}


def _example(result: Benchmark, rank: str, row: Row) -> Example:
    def sound(system: str | None) -> Waveform:
        return read_sound(result.folder / sound_name(row, system)).mono(RATE)

    part = _loudest_stretch(clean := sound(None))
    clips = [Clip("clean speech", "The reference", *_encoded(clean[part]))]
    for name in result.systems:
        values = result.values(row, name)
        said = ", ".join(f"{MEASURES[m].title} {value:z.{MEASURES[m].decimals}f}" for m, value in values.items())
        clips.append(Clip(name, said, *_encoded(sound(name)[part])) if values else Clip(name, "Failed"))
    return Example(rank, row.name, part.start / RATE, part.stop / RATE, clips)


def _loudest_stretch(clean: Waveform) -> slice:
    length, energy = min(EXCERPT_SECONDS * RATE, len(clean)), np.cumsum(np.r_[0.0, clean] ** 2)
    start = int((energy[length:] - energy[:-length]).argmax())
    return slice(start, start + length)


def _encoded(samples: Waveform) -> tuple[str, str]:
    samples = samples * (_PEAK / max(float(np.abs(samples).max()), 1e-9))
    level = 20 * np.log10(stft(samples, 512, 128).abs().numpy().T + 1e-9)
    top = float(np.percentile(level, 99.95))
    imsave(picture := io.BytesIO(), level, top - RANGE_DB, top, "magma", "jpeg", "lower")
    with tempfile.TemporaryDirectory() as folder:
        Sound(samples, RATE).save(path := Path(folder, "excerpt.mp3"))
        return base64.b64encode(picture.getvalue()).decode(), base64.b64encode(path.read_bytes()).decode()
