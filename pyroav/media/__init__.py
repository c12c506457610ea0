"""Reading and writing sound and video, finding the mouth, and the STFT. Knows nothing of models."""

from pyroav.media.encoding import AUDIO_SUFFIXES, VIDEO_SUFFIXES
from pyroav.media.front_end import FrontEnd
from pyroav.media.loading import load, load_faces
from pyroav.media.output import atomic_output, check_output
from pyroav.media.recording import Recording
from pyroav.media.remuxing import check_picture_output, save_as_source, save_with_picture
from pyroav.media.rendering import save_video
from pyroav.media.sound import Sound
from pyroav.media.spectra import istft, stft
from pyroav.media.vision.mouths import MouthChoice, Mouths, parse_mouth
from pyroav.media.vision.people import likeness

__all__ = [
    "AUDIO_SUFFIXES",
    "VIDEO_SUFFIXES",
    "FrontEnd",
    "MouthChoice",
    "Mouths",
    "Recording",
    "Sound",
    "atomic_output",
    "check_output",
    "check_picture_output",
    "istft",
    "likeness",
    "load",
    "load_faces",
    "parse_mouth",
    "save_as_source",
    "save_video",
    "save_with_picture",
    "stft",
]
