"""What two microphones say about where the talker is."""

from pathlib import Path

import numpy as np

from pyroav.errors import InputError
from pyroav.plots.figures import COLOURS, GREY, ManyAxes, many_axes, plain
from pyroav.tasks.microphones import Stereo


def delays(found: Stereo | None, axes: ManyAxes | None = None) -> np.ndarray:
    """The delay between the microphones over time, and against the mouth's position with the line that EM learned."""
    if not isinstance(found, Stereo):
        raise InputError("delays are drawn from enhance(...).stereo, which needs two channels that differ")
    over_time, against = panels = many_axes(axes, (1, 2), (11, 3.8), sharey=True, width_ratios=(2, 1))
    (mean, deviation), seen, times = found.delay_ms, found.seen, found.times
    over_time.fill_between(times, mean - 2 * deviation, mean + 2 * deviation, color=COLOURS[0], alpha=0.25, linewidth=0)
    over_time.plot(times, mean, color=COLOURS[0], label="Delay, within two deviations")
    if (hidden := np.isnan(seen)).any():
        full_height = over_time.get_xaxis_transform()
        over_time.fill_between(times, 0, 1, hidden, color="0.9", transform=full_height, zorder=0, label="No face")
    first, second = (channel + 1 for channel in found.channels)
    over_time.set(xlabel="Time (s)", ylabel=f"Channel {second} after channel {first} (ms)", xmargin=0)
    over_time.set_title(plain(Path(found.recording.name).name), loc="left")
    over_time.legend(loc="upper right", ncols=2)
    over_time.margins(y=0.2)
    against.plot(seen, found.heard_ms, ".", color=GREY, markersize=3, label="By sound alone")
    against.set(xlabel="Mouth's horizontal position (pixels)")
    if line := found.calibration:
        ends = np.array([np.nanmin(seen), np.nanmax(seen)])
        against.plot(ends, (ends - line[1]) / line[0], color=COLOURS[1], label="Calibration")
    against.legend()
    against.set_title(f"{line[0]:.0f} pixels per ms" if line else "No calibration found", loc="left")
    return panels
