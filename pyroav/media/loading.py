"""From a file to a recording."""

from collections.abc import Iterator
from pathlib import Path

import av

from pyroav.errors import InputError
from pyroav.media.decoding import Reader, open_input, picture_stream
from pyroav.media.front_end import DEFAULT_FRONT_END, FrontEnd
from pyroav.media.mouths import NEAR_SECONDS, MouthChoice, Mouths, crop_mouths
from pyroav.media.output import PathLike
from pyroav.media.picture import Picture, read_pictures
from pyroav.media.recording import Recording, stretch
from pyroav.media.soundtrack import read_sound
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
    name = str(path)
    low, high = stretch(start, end, name)
    is_excerpt = start is not None or end is not None
    heard = read_sound(path if audio is None else audio, low, high)
    if heard is None and (audio is not None or not video):
        raise InputError(f"{audio or path}: has no sound")
    slack = 0 if heard is None else NEAR_SECONDS  # the picture nearest to a frame may lie just outside the stretch
    mouths = _read_mouths(path, mouth, low - slack, high + slack, front_end, progress) if video else None
    if heard is not None:
        sound, first = heard
    elif mouths is not None:
        sound, first = None, float(mouths.times[0])
    else:
        raise InputError(f"{path}: has neither sound nor picture" + " in that stretch" * is_excerpt)
    return Recording(sound, mouths, front_end, name, Path(path).absolute(), first, is_excerpt)


def _read_mouths(
    path: PathLike, mouth: MouthChoice, start: float, end: float, front_end: FrontEnd, progress: bool
) -> Mouths | None:
    with open_input(path) as container:
        if (stream := picture_stream(container)) is None:
            return None
        reader, first = Reader(container), max(start, 0)
        total = min(container.duration / av.time_base, end) - first if container.duration else None
        with progress_bar(f"Reading {Path(path).name}", total, progress) as report:

            def pictures() -> Iterator[tuple[float, Picture]]:
                for index, (time, picture) in enumerate(read_pictures(reader, stream, start, end)):
                    if index % 25 == 0:
                        report(time - first, f"{time:.0f} s")
                    yield time, picture

            mouths = crop_mouths(pictures(), mouth, front_end, str(path))
        reader.report_damage(path, "picture")
        return mouths
