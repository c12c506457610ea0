"""The pieces that models are built from, and their coupling."""

from pyroav.parts.bearing import Bearing, Delay
from pyroav.parts.coupled import Coupled
from pyroav.parts.factorial import Factorial
from pyroav.parts.features import Features
from pyroav.parts.fixed_chains import Constant
from pyroav.parts.frames import Frames
from pyroav.parts.gaussians import Gaussian
from pyroav.parts.lag import Lag
from pyroav.parts.linear_gaussian import LinearGaussian
from pyroav.parts.lips import Lips
from pyroav.parts.markov import Chain, Markov
from pyroav.parts.microphones import Microphones
from pyroav.parts.posterior import Posterior
from pyroav.parts.semi_markov import SemiMarkov
from pyroav.parts.speakers import Activity, Turns, Voices
from pyroav.parts.speech import Speech
from pyroav.parts.speech_in_noise import SpeechInNoise
from pyroav.parts.stream import Stream
from pyroav.parts.variables import Belief, Independent, Uniform, Variable

__all__ = [
    "Activity",
    "Bearing",
    "Belief",
    "Chain",
    "Constant",
    "Coupled",
    "Delay",
    "Factorial",
    "Features",
    "Frames",
    "Gaussian",
    "Independent",
    "Lag",
    "LinearGaussian",
    "Lips",
    "Markov",
    "Microphones",
    "Posterior",
    "SemiMarkov",
    "Speech",
    "SpeechInNoise",
    "Stream",
    "Turns",
    "Uniform",
    "Variable",
    "Voices",
]
