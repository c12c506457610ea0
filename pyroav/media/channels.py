"""Choosing the channel layout to encode, so that every channel keeps its place and its treble."""

from typing import NamedTuple

import av
import numpy as np
from jaxtyping import Float

from pyroav.media.samples import blocks, resampled

# AAC and FLAC must name a loudspeaker for every channel. These layouts have no subwoofer, which players would drop.
FULL_RANGE = {3: "3.0", 4: "quad", 5: "5.0", 6: "6.0", 7: "7.0", 8: "octagonal"}
# AAC and Opus have one pair of surround channels in these layouts, whether at the side or the back.
SURROUNDS = {"quad(side)": "quad", "5.0(side)": "5.0", "5.1(side)": "5.1"}
LOSSY_LAYOUTS = {
    "aac": {"2.1", "3.0", "4.0", "quad", "5.0", "5.1", "7.1"},
    "libopus": {"3.0", "quad", "5.0", "5.1", "6.1", "7.1"},
}
SUBWOOFER_HZ = 250
TREBLE_SHARE = 0.01  # of the channel's own energy
AUDIBLE_SHARE = 1e-4  # of the loudest channel's


class Channels(NamedTuple):
    """The layout and the options for an encoder, and whether they say what the sound's own layout does."""

    layout: str
    options: dict[str, str]
    is_faithful: bool = True


def layout_name(layout: av.AudioLayout) -> str | None:
    """FFmpeg's name for a layout, such as "5.1"; None if it only counts the channels."""
    return None if layout.name == f"{layout.nb_channels} channels" else layout.name


def channels_for(codec: str, samples: Float[np.ndarray, "channels n"], rate: int, layout: str | None) -> Channels:
    """The sound's own layout if the codec has it and loses nothing by it; otherwise independent channels."""
    count = len(samples)
    if count <= 2:
        return Channels(f"{count}c", {})
    if layout and codec not in LOSSY_LAYOUTS and _is_in_standard_order(layout):
        return Channels(layout, {})
    nearest = SURROUNDS.get(layout or "", layout)
    if nearest in LOSSY_LAYOUTS.get(codec, ()) and nearest and not _subwoofer_has_treble(samples, rate, nearest):
        # Unless it is given the family, FFmpeg's Opus encoder shuffles five or seven channels.
        return Channels(nearest, {"mapping_family": "1"} if codec == "libopus" else {})
    if codec in ("aac", "flac"):
        return Channels(FULL_RANGE[count], {}, layout in (None, FULL_RANGE[count]))
    return Channels(f"{count} channels", {"mapping_family": "255"} if codec == "libopus" else {}, layout is None)


def _is_in_standard_order(layout: str) -> bool:
    """WAV and FLAC store only which loudspeakers there are, and not an order for them."""
    order = [channel.name for channel in av.AudioLayout("0x3ffff").channels]
    names = [channel.name for channel in av.AudioLayout(layout).channels]
    return names == [name for name in order if name in names]


def _subwoofer_has_treble(samples: Float[np.ndarray, "channels n"], rate: int, layout: str) -> bool:
    """Lossy codecs low-pass that channel. Tools often label any six channels 5.1, even those of a microphone array."""
    names = [channel.name for channel in av.AudioLayout(layout).channels]
    if "LFE" not in names:
        return False
    index, energies = names.index("LFE"), _energies(samples)
    (bass,) = _energies(resampled(samples[index : index + 1], rate, 2 * SUBWOOFER_HZ))
    treble = energies[index] / rate - bass / (2 * SUBWOOFER_HZ)
    return bool(treble > max(TREBLE_SHARE * energies[index], AUDIBLE_SHARE * energies.max()) / rate)


def _energies(samples: Float[np.ndarray, "channels n"]) -> Float[np.ndarray, " channels"]:
    return sum((np.square(part, dtype=float).sum(1) for part in blocks(samples)), np.zeros(len(samples)))
