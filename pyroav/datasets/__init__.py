"""Material to learn from and to test on: a synthetic talker, GRID folders, and noisy mixtures with their measures."""

from pyroav.datasets.grid import find_clips, read_words
from pyroav.datasets.labels import Label, covered, format_labels, read_labels
from pyroav.datasets.measures import estoi, pesq, si_sdr, si_sdr_gain, snr, stoi
from pyroav.datasets.mixing import mix
from pyroav.datasets.talker import SyntheticTalker, Utterance

__all__ = [
    "Label",
    "SyntheticTalker",
    "Utterance",
    "covered",
    "estoi",
    "find_clips",
    "format_labels",
    "mix",
    "pesq",
    "read_labels",
    "read_words",
    "si_sdr",
    "si_sdr_gain",
    "snr",
    "stoi",
]
