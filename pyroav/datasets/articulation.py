"""Random babble as smooth trajectories: the one cause of both the synthetic voice and the synthetic lips."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d

from pyroav.datasets.labels import Label
from pyroav.datasets.phones import CONSONANTS, REST, VOWELS, Phone

STEPS_PER_SECOND = 200

# Each trajectory is its run of targets blurred over this many seconds. The jaw and lips are slower than the
# larynx, so neighbouring phones colour each other and the mouth starts to open before the voice does.
SLUGGISHNESS = {
    "f1": 0.014,
    "f2": 0.020,
    "f3": 0.020,
    "opening": 0.030,
    "spread": 0.040,
    "voicing": 0.009,
    "closure": 0.012,
    "nasality": 0.008,
    "frication": 0.009,
    "hiss_centre": 0.005,
    "semitones": 0.045,
}


@dataclass(frozen=True, eq=False)
class Articulation:
    """A trajectory for each field of `Phone` and for the pitch (`semitones` from the talker's own), and the words."""

    trajectories: dict[str, Float[np.ndarray, " steps"]]
    words: list[Label]

    def at(self, name: str, times: Float[np.ndarray, " times"]) -> Float[np.ndarray, " times"]:
        """One trajectory at the given times, in seconds."""
        values = self.trajectories[name]
        return np.interp(times, (np.arange(len(values)) + 0.5) / STEPS_PER_SECOND, values)


def babble(seconds: float, rng: np.random.Generator) -> Articulation:
    """Phrases of consonant-vowel syllables between pauses, starting and ending at rest."""
    steps = _steps(seconds)
    targets = np.tile([*REST, 0.0], (steps, 1))
    words = []
    vowels = _shuffled_rounds(list(VOWELS), rng)
    now = _steps(rng.uniform(0.15, 0.35))
    last_step = steps - _steps(0.1)
    while now < last_step:
        syllables = rng.integers(3, 9)
        for position in np.linspace(0, 1, syllables):
            vowel = next(vowels)
            syllable = _syllable(VOWELS[vowel], position, rng)
            end = now + len(syllable)
            if end <= last_step:
                targets[now:end] = syllable
                words.append(Label(now / STEPS_PER_SECOND, end / STEPS_PER_SECOND, vowel))
            now = end
        now += _steps(rng.uniform(0.3, 1.2))

    trajectories = {
        name: gaussian_filter1d(target, SLUGGISHNESS[name] * STEPS_PER_SECOND, mode="nearest")
        for name, target in zip([*Phone._fields, "semitones"], targets.T, strict=True)
    }
    return Articulation(trajectories, words)


def _syllable(vowel: Phone, position: float, rng: np.random.Generator) -> Float[np.ndarray, "steps trajectories"]:
    """Targets for one syllable, `position` of the way through its phrase. Its middle always lies in the vowel."""
    accent = float(rng.random() < 0.3)
    final = float(position == 1)
    semitones = 1.5 - 4 * position + 3.5 * accent + rng.normal(0, 0.5)  # pitch falls through a phrase
    effort = rng.uniform(0.7, 0.85) + 0.15 * accent - 0.15 * position
    vowel = vowel._replace(
        f1=vowel.f1 * rng.normal(1, 0.03),
        f2=vowel.f2 * rng.normal(1, 0.025),
        opening=vowel.opening * (0.7 + 0.3 * effort),
        spread=np.clip(vowel.spread + rng.normal(0, 0.04), 0, 1),
        voicing=effort * (0.6 + 0.4 * vowel.opening),
    )
    consonant = CONSONANTS[rng.choice(list(CONSONANTS))]
    consonant = consonant._replace(spread=(consonant.spread + vowel.spread) / 2)  # lips anticipate the vowel
    onset = _steps(rng.uniform(0.06, 0.10)) if rng.random() < 0.85 else 0
    nucleus = _steps(rng.uniform(0.13, 0.20) + 0.04 * accent + 0.07 * final)
    phones = np.repeat([consonant, vowel], [onset, nucleus], axis=0)
    return np.column_stack([phones, semitones - np.linspace(0, 0.5 + 2 * final, len(phones))])


def _shuffled_rounds(names: list[str], rng: np.random.Generator) -> Iterator[str]:
    """Every name once before any comes again, so that a few seconds hold every vowel."""
    while True:
        yield from rng.permutation(names).tolist()


def _steps(seconds: float) -> int:
    return round(seconds * STEPS_PER_SECOND)
