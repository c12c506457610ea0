"""The whole job on a synthetic talker, with nothing to download."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from pyroav.datasets import SyntheticTalker, si_sdr
from pyroav.inference import Fit
from pyroav.media import Recording, Sound, load
from pyroav.media.output import PathLike
from pyroav.tasks.enhancement import Enhanced, enhance
from pyroav.tasks.evaluation_material import SAMPLE_SECONDS, Interference
from pyroav.tasks.model_files import save_model
from pyroav.tasks.presets import preset
from pyroav.tasks.tables import prepare_folder
from pyroav.tasks.training import fit

FILES = ("before.mp4", "after.mp4", "second-voice.wav", "talker.safetensors")
ENROLMENT_SECONDS = 30
TEST_SECONDS = 8
_PASSES = 30
_PEAK = 0.7  # leaves the codec room


@dataclass(eq=False)
class Demo:
    """What the demo made. `plots.spectrograms(demo.enhanced, demo.clean)` draws it.

    Attributes:
        before, after: SI-SDR in dB of the mixture and of the enhanced sound. Both voices are synthetic.
    """

    fit: Fit
    enhanced: Enhanced
    clean: Recording
    before: float
    after: float
    files: list[Path]

    @property
    def gain(self) -> float:
        return self.after - self.before


def demo(folder: PathLike = "pyroav-demo", *, seed: int = 0, progress: bool = True) -> Demo:
    """Learn a synthetic talker, then recover new speech of theirs from under an equally loud second voice.

    As in the paper, the model also hears 10 s of other speech in the second voice. It writes before.mp4, after.mp4,
    that sample and the model, and touches nothing else in the folder.
    """
    talker, rival = SyntheticTalker(), SyntheticTalker(pitch=200, tract_scale=1.15)
    enrolment, said = talker.speak(ENROLMENT_SECONDS, seed), talker.speak(TEST_SECONDS, seed + 1)
    before, after, sample_file, model_file = files = prepare_folder(folder, FILES)
    result = fit(preset(), enrolment.recording(), passes=_PASSES, seed=seed, progress=progress)
    save_model(result.model, model_file)

    clean, rate = said.sound.samples[0], said.sound.rate
    voice = Interference.of(Recording(rival.speak(2 * SAMPLE_SECONDS, seed).sound), rate)
    mixture, sample = (cast(np.ndarray, part.waveform) for part in voice.added_to(Recording(said.sound), 0, seed))
    level = _PEAK / max(np.abs(mixture).max(), np.abs(sample).max())
    said.save(before, Sound(level * mixture, rate))
    Sound(level * sample, rate).save(sample_file)
    noisy = load(before, mouth=said.mouth, front_end=result.model.front_end)
    enhanced = enhance(result.model, noisy, noise=sample_file)
    enhanced.save(after)

    heard = cast(np.ndarray, noisy.waveform)
    truth = np.pad(level * clean, (0, max(0, len(heard) - len(clean))))[: len(heard)]  # AAC ends on a whole block
    scores = si_sdr(heard, truth), si_sdr(enhanced.sound.samples[0], truth)
    return Demo(result, enhanced, noisy.with_sound(Sound(truth, rate)), *scores, files)
