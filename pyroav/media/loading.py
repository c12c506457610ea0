"""From a file to a recording."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pyroav.errors import InputError
from pyroav.media.cache import Cropped, cached
from pyroav.media.decoding import Reader, open_input, picture_stream, report_damage
from pyroav.media.front_end import DEFAULT_FRONT_END, FrontEnd
from pyroav.media.limits import check_picture
from pyroav.media.output import PathLike
from pyroav.media.recording import Recording, stretch
from pyroav.media.soundtrack import OutsideSoundError, read_sound
from pyroav.media.vision.cropping import crop_every_mouth, crop_mouths
from pyroav.media.vision.frames import decoded_ahead
from pyroav.media.vision.mouths import NEAR_SECONDS, MouthChoice, Mouths, parse_mouth
from pyroav.media.vision.picture import Picture
from pyroav.progress import progress_bar


def load(
    path: PathLike,
    *,
    mouth: MouthChoice = "auto",
    start: float | None = None,
    end: float | None = None,
    front_end: FrontEnd = DEFAULT_FRONT_END,
    video: bool = True,
    audio: PathLike | None = None,
    track: int | None = None,
    cache: PathLike | None = None,
    progress: bool = False,
) -> Recording:
    """Read a file's sound and mouth crops. A file that lacks one of them loads with that one None.

    Args:
        mouth: "auto" follows the largest face on screen at each time;
            "whole" is for video already cropped to the lips;
            (x, y, width, height) is a fixed lip box in displayed pixels.
        start: seconds from which to read, as a player shows them.
        end: seconds up to which to read. An end beyond the file's means its end.
        video: False skips the picture.
        audio: another file to take the sound from, which starts together with this one.
        track: the sound track, counted from 1, in place of the one that a player chooses.
        cache: a folder that keeps the crops for next time; by default the one that PYROAV_CACHE names, or none.
    """
    return _Loader(path, mouth, start, end, front_end, video, audio, track, cache, progress).read(every_face=False)[0]


def load_faces(path: PathLike, **options: Any) -> list[Recording]:
    """As `load`, but a recording for each person, counted from the left and then by first appearance.

    There is always at least one.
    """
    return _Loader(path, **(load.__kwdefaults__ or {}) | options).read(every_face=True)


@dataclass
class _Loader:
    """The arguments of `load`."""

    path: PathLike
    mouth: MouthChoice
    start: float | None
    end: float | None
    front_end: FrontEnd
    video: bool
    audio: PathLike | None
    track: int | None
    cache: PathLike | None
    progress: bool

    def read(self, every_face: bool) -> list[Recording]:
        if isinstance(self.mouth, str):
            self.mouth = parse_mouth(self.mouth)
        name, sound_file = str(self.path), self.path if self.audio is None else self.audio
        low, high = stretch(self.start, self.end, name)
        is_excerpt = self.start is not None or self.end is not None
        with open_input(self.path) as container:
            if picture := picture_stream(container) if self.video else None:
                check_picture(picture, name)
        watch = picture is not None
        outside = None
        try:
            heard = read_sound(sound_file, low, high, self.track, self.progress)
        except OutsideSoundError as error:
            if self.audio is not None or not watch:
                raise
            heard, outside = None, error
        if heard is None and (self.audio is not None or not self.video):
            raise InputError(f"{sound_file}: has no sound")
        slack = 0 if heard is None else NEAR_SECONDS  # the picture nearest to a frame may lie just outside the stretch
        faces = self._mouths(every_face, low - slack, high + slack) if watch else []
        if heard is not None:
            sound, first = heard
        elif faces:
            sound, first = None, float(faces[0].times[0])
        else:
            raise outside or InputError(f"{name}: has neither sound nor picture" + " in that stretch" * is_excerpt)
        source, sound_source = Path(self.path).absolute(), None if self.audio is None else Path(self.audio).absolute()
        seen: Sequence[Mouths | None] = [*faces] or [None]
        return [
            Recording(sound, mouths, self.front_end, name, source, first, is_excerpt, sound_source, self.track)
            for mouths in seen
        ]

    def _mouths(self, every_face: bool, start: float, end: float) -> list[Mouths]:
        every_face = every_face and isinstance(self.mouth, str) and self.mouth == "auto"
        settings = every_face, np.asarray(self.mouth).tolist(), float(start), float(end), self.front_end
        faces, damaged_at = cached(self.cache, self.path, settings, lambda: self._crop(every_face, start, end))
        report_damage(self.path, "picture", damaged_at)
        return faces

    def _crop(self, every_face: bool, start: float, end: float) -> Cropped:
        with open_input(self.path) as container:
            reader, stream, first = Reader(container), picture_stream(container), max(start, 0)
            assert stream is not None
            total = reader.stated_seconds(start, end, self.path)
            with (
                progress_bar(f"Reading {Path(self.path).name}", total, self.progress) as report,
                decoded_ahead(reader, stream, start, end) as decoded,
            ):

                def pictures() -> Iterator[tuple[float, Picture]]:
                    for index, (time, picture) in enumerate(decoded):
                        if index % 25 == 0:
                            report(time - first, f"{time:.0f} s")
                        yield time, picture

                if every_face:
                    return Cropped(crop_every_mouth(pictures(), self.front_end), reader.damaged_at)
                mouths = crop_mouths(pictures(), self.mouth, self.front_end, str(self.path))
                return Cropped([mouths] if mouths else [], reader.damaged_at)
