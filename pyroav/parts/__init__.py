"""The pieces that models are built from, and their coupling."""

from pyroav.parts.bearing import Bearing, Delay
from pyroav.parts.coupled import Coupled
from pyroav.parts.features import Features
from pyroav.parts.fixed_chains import Constant
from pyroav.parts.frames import Frames
from pyroav.parts.lag import Lag
from pyroav.parts.lips import Lips
from pyroav.parts.microphones import Microphones
from pyroav.parts.posterior import Posterior
from pyroav.parts.speakers import Activity, Turns, Voices
from pyroav.parts.speech import Speech
from pyroav.parts.speech_in_noise import SpeechInNoise
from pyroav.parts.stream import Stream
from pyroav.parts.variables import Belief, Independent, Markov, Uniform, Variable

__all__ = [
    "Activity",
    "Bearing",
    "Belief",
    "Constant",
    "Coupled",
    "Delay",
    "Features",
    "Frames",
    "Independent",
    "Lag",
    "Lips",
    "Markov",
    "Microphones",
    "Posterior",
    "Speech",
    "SpeechInNoise",
    "Stream",
    "Turns",
    "Uniform",
    "Variable",
    "Voices",
]
