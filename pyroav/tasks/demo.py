"""The whole job on a synthetic talker, with nothing to download."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from pyroav.datasets import SyntheticTalker, mix, si_sdr
from pyroav.inference import Fit
from pyroav.media import Recording, Sound, load
from pyroav.media.output import PathLike
from pyroav.tasks.enhancement import Enhanced, enhance
from pyroav.tasks.model_files import save_model
from pyroav.tasks.presets import preset
from pyroav.tasks.tables import prepare_folder
from pyroav.tasks.training import fit

FILES = ("before.mp4", "after.mp4", "talker.safetensors")
ENROLMENT_SECONDS = 30
TEST_SECONDS = 15
_PEAK = 0.7  # leaves the codec room


@dataclass(eq=False)
class Demo:
    """What the demo made. `plots.spectrograms(demo.enhanced, demo.clean)` draws it.

    Attributes:
        before: SI-SDR in dB of the mixture. Both voices are synthetic.
        after: the same for the enhanced sound.
    """

    fit: Fit
    enhanced: Enhanced
    clean: Recording
    before: float
    after: float
    files: list[Path]

    @property
    def gain(self) -> float:
        """The SI-SDR gained, in dB."""
        return self.after - self.before


def demo(folder: PathLike = "pyroav-demo", *, seed: int = 0, progress: bool = True) -> Demo:
    """Learn a synthetic talker, then recover new speech of theirs from under an equally loud second voice.

    It writes before.mp4, after.mp4 and the model, and touches nothing else in the folder.
    """
    talker, rival = SyntheticTalker(), SyntheticTalker(pitch=200, tract_scale=1.15)
    enrolment, said = talker.speak(ENROLMENT_SECONDS, seed), talker.speak(TEST_SECONDS, seed + 1)
    before, after, model_file = files = prepare_folder(folder, FILES)
    result = fit(preset(), enrolment.recording(), seed=seed, progress=progress)
    save_model(result.model, model_file)

    clean, rate = said.sound.samples[0], said.sound.rate
    mixture = mix(clean, rival.speak(TEST_SECONDS, seed).sound.samples[0], snr_db=0)
    level = _PEAK / np.abs(mixture).max()
    said.save(before, Sound(level * mixture, rate))
    noisy = load(before, mouth=said.mouth, front_end=result.model.front_end)
    enhanced = enhance(result.model, noisy, progress=progress)
    enhanced.save(after)

    heard = cast(np.ndarray, noisy.waveform)
    truth = np.pad(level * clean, (0, max(0, len(heard) - len(clean))))[: len(heard)]  # AAC ends on a whole block
    scores = si_sdr(heard, truth), si_sdr(enhanced.sound.samples[0], truth)
    return Demo(result, enhanced, noisy.with_sound(Sound(truth, rate)), *scores, files)
