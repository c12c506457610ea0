"""Steady lip crops from a stream of pictures, in one pass.

The template says precisely how the face moves but not where its lips are. The detector says where they are, to
within several pixels. So crops move with the template, at the average offset and size that the detector reports over
many seconds, before and after. Until those reports are in, a frame waits as a small patch around its mouth.
"""

import cmath
import statistics
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from pyroav.media.front_end import FrontEnd
from pyroav.media.vision.faces import SIZE_RATIO, Detector, Face, View
from pyroav.media.vision.picture import Picture
from pyroav.media.vision.template import Template
from pyroav.paging import Spool

LIPS_OFFSET = 0.35j  # face widths from the centre of the face
LIP_BOX_WIDTH = 0.58  # face widths

MEASURE_SECONDS = 0.45
SETTLED_REPORTS = 80  # about half a minute, after which the averages need only be kept up
SETTLED_MEASURE_SECONDS = 1.8
EAGER_MEASUREMENTS = 16  # a new face is measured on every other frame at first, since a clip may be short
TURNED_SECONDS = 0.6  # without a frontal report, after which the face may have turned
UNCONFIRMED_SECONDS = 4.0
AVERAGING_SECONDS = 20.0
SMOOTHING_FRAMES = 9
_DITHER_STEPS, _DITHER_WIDTHS = (0.8192, 0.6710, 0.5497), 0.08  # a low-discrepancy sequence, and its reach
PATCH_ZOOM = 2
PATCH_EXTENT = 1.4


class Crop(NamedTuple):
    """One frame's result. Where no face was found, it has neither a box nor pixels in the `Spool`."""

    time: float
    row: int | None = None
    box: tuple[float, float, float, float] | None = None


class _Waiting(NamedTuple):
    time: float
    pose: Face
    patch: Picture


def _dithered(face: Face, count: int) -> Face:
    """Moved by part of the cascade's steps in place and size, so that a still face's errors average out too."""
    right, down, larger = (count * step % 1 - 0.5 for step in _DITHER_STEPS)
    return Face(face.at(_DITHER_WIDTHS * complex(right, down)), face.axis * SIZE_RATIO**larger)


class FaceTrack:
    """One face, for as long as one template follows it. `pose` is in the template's own, arbitrary, framing."""

    def __init__(
        self, time: float, picture: Picture, face: Face, detector: Detector, front_end: FrontEnd, spool: Spool
    ) -> None:
        self.detector, self.front_end, self.spool = detector, front_end, spool
        self.template, self.pose = Template(picture, face), face
        self.reports = [(time, 0.0, 0.0, 1.0, 0.0)]  # time; the face's x, y and width relative to the pose; tilt
        self.offset, self.width = 0j, 1.0
        self.measured, self.seen_frontal, self.frames = time, time, 0
        self.hits: list[int] = []  # of the cascade, at each measurement
        self.waiting: deque[_Waiting] = deque()

    @property
    def face(self) -> Face:
        """The best estimate so far of the box that the detector would draw."""
        return Face(self.pose.at(self.offset), self.pose.axis * self.width)

    def follow(self, time: float, picture: Picture) -> bool:
        if (pose := self.template.follow(picture, self.pose, near_first=self._is_settled(time))) is None:
            return False
        self.pose, self.frames = pose, self.frames + 1
        eager = self.frames <= 2 * EAGER_MEASUREMENTS and self.frames % 2 == 0
        if eager or abs(time - self.measured) >= MEASURE_SECONDS:
            self.measured = time
            if self._is_settled(time) or self._measure(time, picture):
                self.template.refresh(picture, pose)
        return time - self.reports[-1][0] < UNCONFIRMED_SECONDS

    def _is_settled(self, time: float) -> bool:
        return len(self.reports) > SETTLED_REPORTS and abs(time - self.reports[-1][0]) < SETTLED_MEASURE_SECONDS

    def _measure(self, time: float, picture: Picture) -> bool:
        """Add the detector's report, if it sees the face. A profile is less precise, and so a last resort."""
        expected = _dithered(self.face, len(self.hits))
        if sighting := self.detector.measure(picture, expected):
            self.seen_frontal = time
        elif time - self.seen_frontal > TURNED_SECONDS:
            sighting = self.detector.measure(picture, expected, [View.LEFT, View.RIGHT])
        self.hits.append(sighting.hits if sighting else 0)
        if sighting:
            face = sighting.face
            offset, axis = (face.centre - self.pose.centre) / self.pose.axis, self.pose.axis
            self.reports.append((time, offset.real, offset.imag, abs(face.axis / axis), cmath.phase(axis)))
            _, x, y, self.width, _ = map(statistics.median, zip(*self.reports[-25:], strict=True))
            self.offset = complex(x, y)
        return sighting is not None

    def resume(self, time: float, picture: Picture, face: Face) -> bool:
        """Carry on after a jump beyond the template's reach, if `face` looks like the same face."""
        axis = face.axis / self.width
        self.pose = Face(face.centre - axis * self.offset, axis)
        return self.follow(time, picture)

    def keep(self, time: float, picture: Picture) -> Iterator[Crop]:
        """Hold this frame's mouth, and release the frames that have waited long enough."""
        (rows, columns), face = self.front_end.crop_size, self.face
        step = abs(self._crop_step(face.axis))
        patch = picture.part(face.at(LIPS_OFFSET), complex(columns, rows) * step * PATCH_EXTENT, step / PATCH_ZOOM)
        self.waiting.append(_Waiting(time, self.pose, patch))
        if time - self.waiting[0].time > 2 * AVERAGING_SECONDS:
            yield from self.release(len(self.waiting) // 2)

    def release(self, count: int | None = None) -> Iterator[Crop]:
        if not self.waiting:
            return
        times = np.array([frame.time for frame in self.waiting])
        axes = np.array([frame.pose.axis for frame in self.waiting])
        # A median takes out the noise in scale and tilt, and leaves the step at a cut where it is.
        real, imaginary = (median_filter(part, SMOOTHING_FRAMES, mode="nearest") for part in (axes.real, axes.imag))
        axes = real + 1j * imaginary
        rows, columns = self.front_end.mouth_size
        for axis, (x, y, width, tilt) in list(zip(axes.tolist(), self._averages(times).tolist(), strict=True))[:count]:
            frame = self.waiting.popleft()
            face = Face(frame.pose.centre + axis * complex(x, y), axis * width * cmath.rect(1, -tilt))
            lips, step = face.at(LIPS_OFFSET), self._crop_step(face.axis)
            row = self.spool.add(frame.patch.sample(lips, step, self.front_end.crop_size))
            size = complex(columns, rows) * abs(step)
            corner = lips - size / 2
            yield Crop(frame.time, row, (corner.real, corner.imag, size.real, size.imag))

    def _crop_step(self, axis: complex) -> complex:
        return axis * LIP_BOX_WIDTH / self.front_end.mouth_size[1]

    def _averages(self, times: np.ndarray) -> np.ndarray:
        """The detector's reports averaged around each time, without the highest and lowest tenth."""
        reports = np.array(self.reports[-1000:])  # several minutes
        knots = np.linspace(times.min(), times.max(), 9)
        averages = []
        for knot in knots:
            distance = np.abs(reports[:, 0] - knot)
            near = reports[distance <= distance.min() + AVERAGING_SECONDS]
            evenly = np.linspace(near[0, 0], near[-1, 0], 200)  # so that the eager start counts no more than the rest
            averages.append([np.sort(np.interp(evenly, near[:, 0], column))[20:-20].mean() for column in near.T[1:]])
        return np.stack([np.interp(times, knots, column) for column in np.transpose(averages)], axis=1)
