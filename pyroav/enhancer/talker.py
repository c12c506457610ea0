"""The default enhancer."""

from pyroav.enhancer.adaptation import working_copy
from pyroav.enhancer.animator import Animator
from pyroav.enhancer.enhancer import Enhancer
from pyroav.enhancer.filterbank import BANDS, MELS
from pyroav.enhancer.holder import Holder
from pyroav.enhancer.recipe import Recipe
from pyroav.enhancer.wiener import WienerFilter
from pyroav.errors import InputError
from pyroav.parts import Coupled, Features, Independent, Lips, Markov, SpeechInNoise

Model = Coupled | Enhancer
_UNENROLLED_STATES = 48  # more would only copy the separator's output


class Talker(Enhancer):
    """The default `Enhancer`: an HMM over the sound in 128 bands, the envelope read from the lips, and the sprite.

    The first two decide the state when enhancing. The sprite is for `track` and the plots.

    Args:
        states: the number of speech states.
    """

    default_passes = 1  # more would sharpen the states onto the enrolment, which enhances no better

    def __init__(self, states: int = 192) -> None:
        audio, reading, video = SpeechInNoise(Independent(24), BANDS), Features(MELS), Lips()
        audio.listening_weight, reading.listening_weight, video.listening_weight = 0.07, 0.08, 0.0
        audio.adaptation_passes = 2
        chain = Markov(states, pseudocounts=2 / states)
        super().__init__(Coupled(chain, audio=audio, reading=reading, video=video), animator=Animator())

    def in_noise(self, noise_states: int = 32) -> Coupled:
        """A copy of the model with this many noise states."""
        return working_copy(self.coupled, Recipe(noise_states), dict.fromkeys(self.coupled.streams, 1.0))


def holder(model: Model | Holder | None) -> Holder:
    """Any model, ready for the tasks. None is the default enhancer, with nobody enrolled."""
    if model is None:
        return Talker(_UNENROLLED_STATES)
    if not isinstance(model, Coupled | Holder):
        raise InputError(f"expected a model, such as preset() or load_model(path) returns, not {type(model).__name__}")
    return WienerFilter(model) if isinstance(model, Coupled) else model
