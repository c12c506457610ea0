"""When the sound follows the lips, and whose lips it follows."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from pyroav.errors import InputError
from pyroav.plots.figures import COLOURS, GREY, ManyAxes, many_axes, one_axes, plain
from pyroav.tasks.locating import Speakers
from pyroav.tasks.synchrony import EVEN_ODDS_AT, IN_SYNC_MS, Synchrony


def synchrony(found: Synchrony, ax: Axes | None = None) -> Axes:
    """How well the lips predict the sound at each offset, with the offset that was found."""
    if not isinstance(found, Synchrony):
        raise InputError(f"synchrony is drawn from what sync() returns, not {type(found).__name__}")
    ax = one_axes(ax, (7.5, 4))
    ax.axvspan(-IN_SYNC_MS, IN_SYNC_MS, color="0.9", label="In sync")
    ax.axhline(EVEN_ODDS_AT, color=GREY, linestyle=":", label="Confidence 0.5")
    ax.plot(found.offsets_ms, found.agreement, color=COLOURS[0])
    if found.confident:
        ax.axvline(found.audio_late_ms, color=COLOURS[1], linestyle="--", label="Offset found")
    ax.set(xlabel="Audio late by (ms)", ylabel="Agreement (deviations above chance)", xmargin=0)
    ax.set_title(f"{plain(Path(found.recording.name).name)}\n{found}", loc="left", fontsize="medium")
    ax.legend()
    return ax


def speakers(found: Speakers, axes: ManyAxes | None = None) -> np.ndarray:
    """The sound, over each face's probability of being the one that talks. It takes one more axes than faces."""
    if not isinstance(found, Speakers):
        raise InputError(f"speakers are drawn from what locate() returns, not {type(found).__name__}")
    heard, count = found.faces[0], len(found.faces)
    panels = many_axes(axes, (1 + count, 1), (10, 1.9 + 1.1 * count), sharex=True)
    samples, hop = np.abs(np.asarray(heard.waveform)), heard.front_end.hop
    peaks = np.maximum.reduceat(samples, np.arange(0, len(samples), hop))
    panels[0].fill_between(heard.times[: len(peaks)], -peaks, peaks, color=GREY, linewidth=0)
    panels[0].set(ylabel="Sound", yticks=[], xmargin=0)
    panels[0].set_title(f"Probability of talking: {plain(Path(heard.name).name)}", loc="left")
    for index, ax in enumerate(panels[1:]):
        ax.fill_between(heard.times, found.probability[:, index], color=COLOURS[index % len(COLOURS)], linewidth=0)
        ax.set(ylabel=f"Face {index + 1}\n{found.seconds[index]:.1f} s", ylim=(0, 1), xmargin=0)
    panels[-1].set(xlabel="Time (s)")
    return panels
