"""From a file to a recording."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import av

from pyroav.errors import InputError
from pyroav.media.crowd import crop_every_mouth
from pyroav.media.decoding import Reader, open_input, picture_stream
from pyroav.media.front_end import DEFAULT_FRONT_END, FrontEnd
from pyroav.media.mouths import NEAR_SECONDS, MouthChoice, Mouths, crop_mouths, parse_mouth
from pyroav.media.output import PathLike
from pyroav.media.picture import Picture, read_pictures
from pyroav.media.recording import Recording, stretch
from pyroav.media.soundtrack import read_sound
from pyroav.progress import progress_bar

Pictures = Iterator[tuple[float, Picture]]
Cropper = Callable[[Pictures], list[Mouths]]


def load(
    path: PathLike,
    *,
    mouth: MouthChoice = "auto",
    start: float | None = None,
    end: float | None = None,
    front_end: FrontEnd = DEFAULT_FRONT_END,
    video: bool = True,
    audio: PathLike | None = None,
    progress: bool = False,
) -> Recording:
    """Read a file's sound and mouth crops. A file that lacks one of them loads with that one None.

    :param mouth: "auto" finds and follows the largest face; "whole" is for video already cropped to the lips;
        (x, y, width, height) is a fixed lip box in displayed pixels.
    :param start: seconds from which to read, as a player shows them.
    :param end: seconds up to which to read. An end beyond the file's means its end.
    :param video: False skips the picture.
    :param audio: another file to take the sound from, which starts together with this one.
    """

    def crop(pictures: Pictures) -> list[Mouths]:
        return [mouths] if (mouths := crop_mouths(pictures, mouth, front_end, str(path))) else []

    return _load(path, crop if video else None, start, end, front_end, audio, progress)[0]


def load_faces(
    path: PathLike,
    *,
    mouth: MouthChoice = "auto",
    start: float | None = None,
    end: float | None = None,
    front_end: FrontEnd = DEFAULT_FRONT_END,
    video: bool = True,
    audio: PathLike | None = None,
    progress: bool = False,
) -> list[Recording]:
    """As `load`, but a recording for each face on screen, from left to right. There is always at least one."""
    if video and isinstance(mouth, str) and parse_mouth(mouth) == "auto":
        return _load(path, partial(crop_every_mouth, front_end=front_end), start, end, front_end, audio, progress)
    return [
        load(path, mouth=mouth, start=start, end=end, front_end=front_end, video=video, audio=audio, progress=progress)
    ]


def _load(
    path: PathLike,
    crop: Cropper | None,
    start: float | None,
    end: float | None,
    front_end: FrontEnd,
    audio: PathLike | None,
    progress: bool,
) -> list[Recording]:
    name = str(path)
    low, high = stretch(start, end, name)
    is_excerpt = start is not None or end is not None
    heard = read_sound(path if audio is None else audio, low, high)
    if heard is None and (audio is not None or not crop):
        raise InputError(f"{audio or path}: has no sound")
    slack = 0 if heard is None else NEAR_SECONDS  # the picture nearest to a frame may lie just outside the stretch
    faces = _read_mouths(path, crop, low - slack, high + slack, progress) if crop else []
    if heard is not None:
        sound, first = heard
    elif faces:
        sound, first = None, float(faces[0].times[0])
    else:
        raise InputError(f"{path}: has neither sound nor picture" + " in that stretch" * is_excerpt)
    seen: Sequence[Mouths | None] = [*faces] or [None]
    return [Recording(sound, mouths, front_end, name, Path(path).absolute(), first, is_excerpt) for mouths in seen]


def _read_mouths(path: PathLike, crop: Cropper, start: float, end: float, progress: bool) -> list[Mouths]:
    with open_input(path) as container:
        if (stream := picture_stream(container)) is None:
            return []
        reader, first = Reader(container), max(start, 0)
        total = min(container.duration / av.time_base, end) - first if container.duration else None
        with progress_bar(f"Reading {Path(path).name}", total, progress) as report:

            def pictures() -> Pictures:
                for index, (time, picture) in enumerate(read_pictures(reader, stream, start, end)):
                    if index % 25 == 0:
                        report(time - first, f"{time:.0f} s")
                    yield time, picture

            faces = crop(pictures())
        reader.report_damage(path, "picture")
        return faces
