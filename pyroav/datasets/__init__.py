"""Material to learn from and to test on: a synthetic talker, GRID folders, and noisy mixtures with their measures."""

from pyroav.datasets.grid import find_clips, read_words
from pyroav.datasets.labels import Label, covered, format_labels, read_labels
from pyroav.datasets.mixing import mix, si_sdr, snr
from pyroav.datasets.talker import SyntheticTalker, Utterance

__all__ = [
    "Label",
    "SyntheticTalker",
    "Utterance",
    "covered",
    "find_clips",
    "format_labels",
    "mix",
    "read_labels",
    "read_words",
    "si_sdr",
    "snr",
]
