"""Carrying a file's tags and chapters over to a copy, and finding which of them did not arrive."""

import re
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

from av.container import InputContainer, OutputContainer
from av.stream import Stream

from pyroav.media.decoding import origin, picture_stream, sound_stream
from pyroav.media.formats import is_format
from pyroav.media.output import PathLike

# These describe how the old sound was encoded or how loud it was, so they would be false of the new.
STALE = re.compile(
    "encoder|software|handler_name|vendor_id|major_brand|minor_version|compatible_brands|"
    "duration|tlen|itunsmpb|itunnorm|(replaygain|r128)_.*",
    re.IGNORECASE,
)
STREAM_TAGS = {"language", "title", "filename", "mimetype", "alpha_mode", "stereo_mode"}
# FFmpeg reads these fields of a Broadcast WAV under one name, and writes them from another.
BEXT_FIELDS = {
    "comment": "description",
    "encoded_by": "originator",
    "date": "origination_date",
    "creation_time": "origination_time",
}
UNREAD_CHUNKS = {b"iXML", b"axml", b"cart"}  # of a WAV; FFmpeg passes over them
MILLISECOND = Fraction(1, 1000)


@dataclass
class Tags:
    """A file's tags and chapters, as they should be in a copy."""

    values: dict[str, str]
    chapters: list[Any]
    unread: list[str]

    @classmethod
    def of(cls, source: InputContainer, path: PathLike, zero: float, end: float) -> "Tags":
        """For a copy whose timeline begins at `zero` seconds on that of `source`, and stops at `end`."""
        values = {key: value for key, value in _all_tags(source).items() if value and not STALE.fullmatch(key)}
        unread = [f"the {name} chunk" for name in _unread_chunks(path)] if is_format(source, {"wav"}) else []
        if values.get("time_reference", "").isdecimal() and (sound := sound_stream(source)):  # samples since midnight
            values["time_reference"] = str(int(values["time_reference"]) + round(zero * sound.rate))
        if (picture := picture_stream(source)) and "timecode" in picture.metadata:
            values["timecode"] = picture.metadata["timecode"]
        if zero > 0 and "timecode" in values:  # it is that of the first frame
            del values["timecode"]
            unread.append("the timecode")
        chapters: list[Any] = []
        for chapter in source.chapters():
            unit = chapter["time_base"] or MILLISECOND
            times = (float(stamp * unit) - origin(source) for stamp in (chapter["start"], chapter["end"]))
            first, last = (round(1000 * (min(max(time, zero), end) - zero)) for time in times)
            if first < last or (chapter["start"] == chapter["end"] and first):
                moved = {"id": len(chapters) + 1, "start": first, "end": last, "time_base": MILLISECOND}
                chapters.append({**chapter, **moved})
        return cls(values, chapters, unread)

    def write(self, output: OutputContainer) -> None:
        """Before the header is written."""
        muxer, options = output.format.name, output.container_options
        output.metadata.update(self.values)
        output.set_chapters(self.chapters)
        if muxer == "wav" and "time_reference" in self.values:
            options["write_bext"] = "1"
            output.metadata.update({new: self.values[old] for old, new in BEXT_FIELDS.items() if old in self.values})
        elif muxer == "aiff" and (self.values or self.chapters):
            options["write_id3v2"] = "1"
        elif muxer in ("mov", "mp4") and any(key.startswith("com.") for key in self.values):
            options["movflags"] = "use_metadata_tags"  # QuickTime's keys, such as com.apple.quicktime.make

    def missing_from(self, copy: InputContainer) -> list[str]:
        """In words. Formats respell names, or values such as dates, so a tag is there if either is."""
        found = _all_tags(copy) | (picture.metadata if (picture := picture_stream(copy)) else {})
        names, values = {key.casefold() for key in found}, set(found.values())
        tags = [key for key, value in self.values.items() if key.casefold() not in names and value not in values]
        lost = [f"the tag{'s' * (len(tags) > 1)} {', '.join(tags)}"] if tags else []
        return ["the chapters"] * (len(copy.chapters()) < len(self.chapters)) + self.unread + lost


def stream_tags(stream: Stream) -> dict[str, str]:
    """Those that stay true of a copy, unlike its duration or its encoder."""
    tags = {key.lower(): value for key, value in stream.metadata.items()}
    title = {"title": tags["name"]} if "name" in tags else {}  # FFmpeg reads an MP4 track's title as its name
    return title | {key: value for key, value in tags.items() if key in STREAM_TAGS}


def _all_tags(container: InputContainer) -> dict[str, str]:
    """Ogg keeps a file's tags on its sound."""
    sound = sound_stream(container) if is_format(container, {"ogg"}) else None
    return container.metadata | (sound.metadata if sound else {})


def _unread_chunks(path: PathLike) -> list[str]:
    names = []
    with Path(path).open("rb") as file:
        file.seek(12)
        while len(header := file.read(8)) == 8 and header[:4].isascii() and header[0]:
            names += [header[:4].decode()] if header[:4] in UNREAD_CHUNKS else []
            size = int.from_bytes(header[4:], "little")
            file.seek(size + size % 2, 1)
    return names
