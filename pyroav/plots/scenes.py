"""When the sound follows the lips, and whose lips it follows."""

from pathlib import Path
from textwrap import fill
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from torch import Tensor

from pyroav.distributions import power
from pyroav.errors import InputError
from pyroav.plots.figures import COLOURS, GREY, ManyAxes, array, many_axes, one_axes, plain
from pyroav.plots.recordings import draw_spectrograms
from pyroav.tasks.locating import Speakers
from pyroav.tasks.separation import Separated
from pyroav.tasks.synchrony import Synchrony
from pyroav.tasks.synchrony.measuring import EVEN_ODDS_AT


def synchrony(found: Synchrony, ax: Axes | None = None) -> Axes:
    """How late the sound is over time and, beside that, how well the lips predict it at each offset of the start."""
    if not isinstance(found, Synchrony):
        raise InputError(f"synchrony is drawn from what sync() returns, not {type(found).__name__}")
    ax, recording = one_axes(ax, (8.5, 4)), found.recording
    beside, ends = ax.inset_axes((1.03, 0, 0.25, 1), sharey=ax), recording.start + np.array([0, recording.duration])
    ax.axhspan(*found.lead.in_sync_ms, color="0.9", label="In sync")
    stretches_ms = 1000 * found.course.lags - found.lead.usual
    ax.plot(found.course.times, stretches_ms, ".", color=COLOURS[0], label="Each 5 s by itself")
    if found.confident:
        ax.plot(ends, found.audio_late_ms_at(ends), color=COLOURS[1], linestyle="--", label="Found")
    ax.set(xlabel="Time (s)", ylabel="Audio late by (ms)", xlim=ends)
    ax.set_title(f"{plain(Path(recording.name).name)}\n{fill(str(found), 70)}", loc="left", fontsize="medium")
    ax.legend()
    beside.axvline(EVEN_ODDS_AT, color=GREY, linestyle=":")
    beside.plot(found.agreement, found.offsets_ms, color=COLOURS[0])
    beside.set_xlabel("Agreement\n(deviations above chance)", fontsize="small")
    beside.tick_params(labelleft=False)
    return ax


def speakers(found: Speakers, axes: ManyAxes | None = None) -> np.ndarray:
    """The sound, over each face's probability of talking. It takes one more axes than faces."""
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


def separation(found: Separated, axes: ManyAxes | None = None) -> np.ndarray:
    """Spectrograms of the input and of each track, with a bar where that face talks. It takes an axes for each."""
    if not isinstance(found, Separated):
        raise InputError(f"a separation is drawn from what separate() returns, not {type(found).__name__}")
    heard = found.recording
    mixed = array(power(cast(Tensor, heard.spectrum)))
    masks: dict[str, Any] = {f"Face {face}": array(found.masks.mask(voices)) for face, voices in found.voices.items()}
    masks = {plain(Path(heard.name).name): 1, **masks, "Background": 1 - sum(masks.values())}
    panels = many_axes(axes, (len(masks), 1), (10, 0.6 + 1.8 * len(masks)), sharex=True)
    draw_spectrograms(panels, {title: mixed * mask**2 for title, mask in masks.items()}, heard)
    for ax, face in zip(panels[1:], found.voices, strict=False):
        talking, colour = found.speakers.talking[:, face - 1], COLOURS[(face - 1) % len(COLOURS)]
        ax.fill_between(heard.times, 0.93, 1, talking, transform=ax.get_xaxis_transform(), color=colour, linewidth=0)
    return panels
