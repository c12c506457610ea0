"""What a model made of a recording."""

from collections.abc import Mapping
from pathlib import Path
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from torch import Tensor

from pyroav.distributions import power
from pyroav.errors import InputError
from pyroav.media import Recording, Sound
from pyroav.parts import Posterior
from pyroav.plots.figures import ManyAxes, array, decibels, line_styles, many_axes, one_axes, plain
from pyroav.tasks.enhancement import Enhanced
from pyroav.tasks.recordings import Source, read, require_sound
from pyroav.tasks.tracking import Track

RANGE_DB = 70
_MOST_COLUMNS = 4000
_MOST_STATE_ROWS = 32  # thinner rows would be under a pixel high
_LENGTH_SLACK = 0.2  # seconds that a codec may add


def spectrograms(enhanced: Enhanced, clean: Source | Sound | None = None, axes: ManyAxes | None = None) -> np.ndarray:
    """The state posterior over the noisy, enhanced and clean spectrograms, which share a colour scale.

    It takes three axes, or four with `clean`. The states run from the quietest on this recording to the loudest,
    and share rows if there are more than 32.
    """
    if not isinstance(enhanced, Enhanced):
        raise InputError(f"spectrograms are drawn from what enhance() returns, not {type(enhanced).__name__}")
    recording = enhanced.recording
    noisy = array(power(cast(Tensor, recording.spectrum)))
    powers = {"Noisy": noisy, "Enhanced": noisy * array(enhanced.gain) ** 2}
    if clean is not None:
        powers["Clean"] = _clean_power(clean, enhanced)
    panels = many_axes(axes, (1 + len(powers), 1), (10, 2.1 + 1.8 * len(powers)), sharex=True)
    panels[0].set_title(f"State posterior: {plain(Path(recording.name).name)}", loc="left")
    if enhanced.posterior is not None and len(enhanced.posterior.data) == recording.frames:
        image = _state_posterior(panels[0], enhanced.posterior, powers["Enhanced"].sum(1), _seconds(recording))
        panels[0].figure.colorbar(image, ax=panels[0], label="Probability", pad=0.01, aspect=20 / len(powers))
    else:
        note = "No model was run on the whole of this recording."
        panels[0].text(0.5, 0.5, note, ha="center", va="center", transform=panels[0].transAxes)
        panels[0].set(yticks=[])

    draw_spectrograms(panels[1:], powers, recording)
    return panels


def draw_spectrograms(panels: np.ndarray, powers: Mapping[str, np.ndarray], recording: Recording) -> None:
    """Powers [frames, bins] by title, on the colour scale of the first."""
    top = float(np.percentile(decibels(_columns(next(iter(powers.values())))), 99.95))
    for ax, (title, values) in zip(panels, powers.items(), strict=True):
        image = ax.imshow(
            decibels(_columns(values)),
            cmap="magma",
            vmin=top - RANGE_DB,
            vmax=top,
            origin="lower",
            aspect="auto",
            extent=(*_seconds(recording), 0, recording.front_end.sample_rate / 2000),
        )
        ax.set(ylabel="Frequency (kHz)")
        ax.set_title(title, loc="left")
    panels[-1].set(xlabel="Time (s)")
    panels[-1].figure.colorbar(image, ax=list(panels), label="Power (dB)", pad=0.01, aspect=22)


def _seconds(recording: Recording) -> tuple[float, float]:
    half = 0.5 / recording.front_end.frame_rate
    return recording.times[0] - half, recording.times[-1] + half


def _clean_power(clean: Source | Sound, enhanced: Enhanced) -> np.ndarray:
    noisy = enhanced.recording
    if isinstance(clean, Sound):
        clean = Recording(clean, name="the clean sound")
    require_sound(given := read(None, clean, video=False))
    if abs(given.duration - noisy.duration) > _LENGTH_SLACK:
        raise InputError(f"{given.name}: lasts {given.duration:.2f} s, but the noisy sound {noisy.duration:.2f} s")
    values = array(power(cast(Tensor, noisy.with_sound(given.sound).spectrum)))[: noisy.frames]
    return np.pad(values, ((0, noisy.frames - len(values)), (0, 0)))


def _columns(frames: np.ndarray) -> np.ndarray:
    """Frames as columns, averaged in runs where there are more than a figure can show."""
    starts = np.linspace(0, len(frames), min(len(frames), _MOST_COLUMNS) + 1).round().astype(int)
    return np.add.reduceat(frames, starts[:-1]).T / np.diff(starts)


def track(track: Track, ax: Axes | None = None) -> Axes:
    """How far the mouth is from its median place over time, within two standard deviations."""
    if not isinstance(track, Track):
        raise InputError(f"a track is drawn from what track() returns, not {type(track).__name__}")
    ax, times, usual = one_axes(ax, (10, 3.2)), track.recording.times, np.nanmedian(track.position, axis=0)
    labels = f"Right of x = {usual[0]:.0f}", f"Below y = {usual[1]:.0f}"
    for label, moved, spread, style in zip(
        labels, (track.position - usual).T, 2 * track.deviation.T, line_styles(), strict=False
    ):
        ax.plot(times, moved, label=label, linewidth=1.2, **style)
        ax.fill_between(times, moved - spread, moved + spread, color=style["color"], alpha=0.2, linewidth=0)
    ax.set(xlabel="Time (s)", ylabel="Mouth position (pixels)", xlim=(times[0], times[-1]))
    ax.set_title(plain(Path(track.recording.name).name), loc="left")
    ax.margins(y=0.2)
    ax.legend(loc="upper right", ncols=2)
    return ax


def _state_posterior(
    ax: Axes, posterior: Posterior, speech_power: np.ndarray, seconds: tuple[float, float]
) -> AxesImage:
    belief = array(posterior.probs["state"])
    loudness = belief.T @ speech_power / np.maximum(belief.sum(0), 1e-30)
    groups = np.array_split(loudness.argsort(), min(belief.shape[1], _MOST_STATE_ROWS))
    rows = _columns(np.stack([belief[:, group].sum(1) for group in groups], axis=1))
    image = ax.imshow(rows, cmap="Greys", vmin=0, origin="lower", aspect="auto", extent=(*seconds, 0, 1))
    ax.set(ylabel="State")
    ax.set_yticks([0, 1], ["quiet", "loud"])
    return image
