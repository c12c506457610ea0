"""Vowel tokens: one automatically chosen frame of each labelled word, with the frames around it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields

import cv2
import numpy as np
from jaxtyping import Complex, Float, Shaped
from scipy.ndimage import gaussian_filter1d

from pyroav.datasets import Label
from pyroav.envelopes.cepstra import envelope
from pyroav.errors import InputError
from pyroav.media import Recording, stft
from pyroav.media.front_end import DEFAULT_FRONT_END

IMAGE_SIZE = (20, 25)
WINDOW = 640  # samples: one picture's worth of sound at 25 fps, as the paper took one at 30 fps
REACH = 7  # frames of lips kept on each side of the chosen one
NEIGHBOURS = (-1, 0, 1)  # the frames that still lie in the vowel
VOICED_BAND_HZ = (100, 1000)
WORD_MARGIN = 0.2  # of the word at each end, where a neighbour's vowel may reach

# GRID's words of one syllable. It has three more vowels, each in one rare word: "four", "o" and "r".
_GRID = {
    "iy": "green please three b c d e g p t v",
    "ih": "bin in with six",
    "ey": "lay place eight a h j k",
    "eh": "red set f l m n s x z",
    "ae": "at",
    "ay": "by white five nine i y",
    "aw": "now",
    "ah": "one",
    "uw": "blue soon two q u",
}
_ARPABET = (*_GRID, "aa", "ao", "er", "ow", "oy", "uh")
VOWEL_OF = {name: name for name in _ARPABET} | {word: name for name, words in _GRID.items() for word in words.split()}


@dataclass(frozen=True, eq=False)
class Tokens:
    """Each second axis is time, with the chosen frame in its middle. `spectra` and `crops` are a `Coupled` model's."""

    vowels: Shaped[np.ndarray, " tokens"]
    times: Float[np.ndarray, " tokens"]
    nearby_envelopes: Float[np.ndarray, "tokens neighbours points"]
    nearby_images: Float[np.ndarray, "tokens context pixels"]
    spectra: Complex[np.ndarray, "tokens neighbours bins"]
    crops: Float[np.ndarray, "tokens neighbours rows columns"]

    @property
    def envelopes(self) -> Float[np.ndarray, "tokens points"]:
        """The envelope of each token's chosen frame."""
        return self.nearby_envelopes[:, NEIGHBOURS.index(0)]

    @property
    def images(self) -> Float[np.ndarray, "tokens pixels"]:
        """The lips on each token's chosen frame."""
        return self.nearby_images[:, REACH].astype(float)

    def __len__(self) -> int:
        return len(self.vowels)

    def __getitem__(self, index: np.ndarray | slice) -> "Tokens":
        return Tokens(*(getattr(self, field.name)[index] for field in fields(self)))

    @classmethod
    def join(cls, several: Sequence["Tokens"]) -> "Tokens":
        """Several sets of tokens as one."""
        return cls(*(np.concatenate([getattr(tokens, field.name) for tokens in several]) for field in fields(cls)))


def _with_vowels(words: Iterable[Label]) -> list[Label]:
    """The labels that name a vowel, renamed to it. Among ARPAbet phones, "s" is a consonant and not GRID's letter."""
    labels = [word._replace(text=word.text.lower().rstrip("012")) for word in words]  # the digits mark stress
    if any(label.text in _ARPABET for label in labels):
        labels = [label for label in labels if len(label.text) > 1]
    return [label._replace(text=VOWEL_OF[label.text]) for label in labels if label.text in VOWEL_OF]


def find_tokens(recording: Recording, words: Iterable[Label]) -> Tokens:
    """A token for each GRID word or ARPAbet vowel among the labels, if it can be both heard and seen.

    Its frame is the loudest between 100 and 1000 Hz, in the middle 60% of the word.
    """
    front_end, waveform, lips, spectrum = recording.front_end, recording.waveform, recording.lips, recording.spectrum
    if front_end != DEFAULT_FRONT_END:
        raise InputError(f"{recording.name}: vowel tokens need a recording that was read with the default settings")
    if waveform is None or spectrum is None or lips is None:
        raise InputError(f"{recording.name}: vowel tokens need both sound and picture")
    power = stft(waveform, WINDOW, front_end.hop).abs().square().numpy()
    low, high = (hertz * WINDOW // front_end.sample_rate for hertz in VOICED_BAND_HZ)
    voiced = power[:, low:high].sum(1)
    loudness = gaussian_filter1d(np.log(voiced + np.finfo(voiced.dtype).tiny), 1)
    times, visible = recording.times, recording.lips_visible.numpy()

    def around(frames: Sequence[int], offsets: Iterable[int]) -> np.ndarray:
        return np.add.outer(frames, list(offsets)).clip(0, len(times) - 1)

    context, chosen, vowels = range(-REACH, REACH + 1), [], []
    for start, end, vowel in _with_vowels(words):
        margin = WORD_MARGIN * (end - start)
        inside = np.flatnonzero((times >= start + margin) & (times <= end - margin))
        if len(inside):
            frame = inside[loudness[inside].argmax()]
            if voiced[frame] > 0 and visible[around([frame], context)].all():
                chosen.append(frame)
                vowels.append(vowel)
    if not chosen:
        raise InputError(f"{recording.name}: no label is a GRID word or an ARPAbet vowel that can be heard and seen")
    near, crops, edge = around(chosen, NEIGHBOURS), lips.numpy(), front_end.margin
    boxes = crops[:, edge:-edge, edge:-edge]
    images = np.array([cv2.resize(box, IMAGE_SIZE[::-1], interpolation=cv2.INTER_AREA).ravel() for box in boxes])
    envelopes = envelope(power[near], front_end.sample_rate)
    return Tokens(
        np.array(vowels), times[chosen], envelopes, images[around(chosen, context)], spectrum.numpy()[near], crops[near]
    )
