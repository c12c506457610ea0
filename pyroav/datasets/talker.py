"""A synthetic talker, for demonstrations and tests that need no recording."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, UInt8
from numpy.typing import ArrayLike

from pyroav.datasets import face, voice
from pyroav.datasets.articulation import babble
from pyroav.datasets.labels import Label, covered
from pyroav.errors import InputError
from pyroav.media import FrontEnd, Recording, Sound, save_video
from pyroav.media.front_end import DEFAULT_FRONT_END


@dataclass(frozen=True)
class SyntheticTalker:
    """A cartoon face and a formant-synthesised voice that follow one articulation.

    `pitch` is the voice's usual fundamental in Hz. `tract_scale` multiplies every formant, so that values above 1
    sound like a smaller person: `SyntheticTalker(pitch=200, tract_scale=1.15)` makes a good second voice.
    """

    pitch: float = 120.0
    tract_scale: float = 1.0

    def __post_init__(self) -> None:
        if not 50 <= self.pitch <= 500:
            raise InputError(f"the pitch must be from 50 to 500 Hz, not {self.pitch}")
        if not 0.7 <= self.tract_scale <= 1.5:
            raise InputError(f"the tract scale must be from 0.7 to 1.5, not {self.tract_scale}")

    def speak(self, seconds: float, seed: int = 0) -> "Utterance":
        """Babble for `seconds`. Different talkers say different things, even with the same seed."""
        return Utterance(self, seconds, seed)


class Utterance:
    """What a synthetic talker said, and the truth about it. Sound and video are made when first asked for."""

    fps = 25
    mouth = face.MOUTH_BOX
    """A box (x, y, width, height) that holds the lips in every frame."""

    def __init__(self, talker: SyntheticTalker, seconds: float, seed: int = 0) -> None:
        if not 1 <= seconds < math.inf:
            raise InputError(f"an utterance must last a finite time of at least 1 s, not {seconds}")
        if seed < 0:
            raise InputError(f"the seed must be zero or more, not {seed}")
        self.talker, self.seconds = talker, seconds
        # A stream for each use keeps sound and video the same whichever is made first.
        streams = np.random.SeedSequence([seed, round(talker.pitch * 1000), round(talker.tract_scale * 1000)])
        script_seed, sway_seed, self._voice_seed, self._face_seed = streams.spawn(4)
        self._articulation = babble(seconds, np.random.default_rng(script_seed))
        self._frame_times = np.arange(math.ceil(round(seconds * self.fps, 6))) / self.fps
        self._offsets = face.sway(self._frame_times, np.random.default_rng(sway_seed))

    @cached_property
    def sound(self) -> Sound:
        """The voice: one channel at 16 kHz."""
        length, rng = round(self.seconds * voice.RATE), np.random.default_rng(self._voice_seed)
        samples = voice.synthesise(self._articulation, length, self.talker.pitch, self.talker.tract_scale, rng)
        return Sound(samples[None], voice.RATE)

    @cached_property
    def video(self) -> UInt8[np.ndarray, "frames height width 3"]:
        """The face in RGB; frame k shows it at k / fps seconds."""
        return face.render(self._articulation, self._frame_times, self._offsets, np.random.default_rng(self._face_seed))

    @property
    def mouth_centres(self) -> Float[np.ndarray, "frames 2"]:
        """The mouth's true x and y in each video frame, in pixels from the picture's top left corner."""
        return self._offsets + face.MOUTH_CENTRE

    @property
    def words(self) -> list[Label]:
        """One label a syllable, with the ARPAbet name of its vowel. A label's middle lies in the vowel."""
        return list(self._articulation.words)

    def speaking(self, times: ArrayLike) -> Bool[np.ndarray, "*times"]:
        """Whether the talker is speaking at each time, in seconds."""
        return covered(self.words, times)

    def recording(self, front_end: FrontEnd = DEFAULT_FRONT_END) -> Recording:
        """The sound with crops from the fixed mouth box, ready to fit or enhance."""
        return Recording.from_arrays(
            self.sound.samples, self.sound.rate, self.video, self.fps, mouth=self.mouth, front_end=front_end
        )

    def save(self, path: str | Path, sound: Sound | None = None) -> None:
        """Write a video file, with `sound` in place of the talker's own voice if given."""
        save_video(path, self.video, self.fps, self.sound if sound is None else sound)
