"""The coupled model on a noisy scene: a first estimate of the speech, and of when the talker pauses.

How it starts depends on what can be trusted: the enrolment, the lips, both or neither.
"""

from dataclasses import dataclass
from typing import cast

import torch
from jaxtyping import Bool
from torch import Tensor

from pyroav.enhancer import pauses
from pyroav.enhancer.bands import MELS, Bands, Spectrum, band_power, envelope, filtered, fine, loudness
from pyroav.enhancer.bootstrap import credit_parts, guess_speaking
from pyroav.enhancer.lip_reader import LipLessons, LipReader, Readings, in_step
from pyroav.enhancer.recipe import Recipe
from pyroav.enhancer.scene import Scene
from pyroav.enhancer.series import moving, standard
from pyroav.enhancer.talker import Talker, as_spectrum
from pyroav.inference import adapt
from pyroav.parts import Posterior, SpeechInNoise

_POWER_FLOOR = 0.1  # of the interference's mean power, so that near-empty bands do not decide the state
_LEAST_KEPT = 0.9
_FAMILIAR = 0.88
_SELF_STATES = 48
_LEAST_FRAMES_TO_LEARN_LIPS = 250
SELF_RIDGE = 0.3  # for a reader that learns from estimated speech


@dataclass
class FirstPass:
    """Attributes:
    level: the speech's power, where the scene's is one.
    reader: None when the lips are missing or mislead; `readings` are then zero.
    gaps: for a talker who hardly pauses, the only frames that count as pauses.
    enrolled: whether the enrolment was found to fit, and used.
    """

    gain: Bands
    level: float
    readings: Readings
    reader: LipReader | None = None
    gaps: Bool[Tensor, " frames"] | None = None
    posterior: Posterior | None = None
    enrolled: bool = False


def _no_readings(scene: Scene) -> Readings:
    return torch.zeros(len(scene), MELS + 1)


def explain(talker: Talker, scene: Scene, readings: Readings | None, background: Spectrum, recipe: Recipe) -> FirstPass:
    """Learn a noise mixture and the speech's level by EM, starting the noise from frames of `background`."""
    model, heard = talker.in_noise(recipe.noise_states).float(), band_power(background)
    audio, floor = cast(SpeechInNoise, model.audio), _POWER_FLOOR * (float(heard.mean()) + 0.01)
    for name, stream in model.streams.items():
        stream.weight = recipe.weights.get(name, stream.listening_weight)
    reading = None if readings is None else talker.projected(readings, scene.visible)
    data = model.frames({"audio": as_spectrum(band_power(scene.spectrum) + floor), "reading": reading})
    use = torch.full((model.state.size,), 1 / model.state.size)
    audio.start_environment(data.values["audio"], use, heard + floor, None)
    audio.set_floor("noise_variance", floor)
    audio.gain = max(1 - float(heard.mean()), 0.1) ** 0.5
    posterior = adapt(model, data, recipe.adaptation_passes)
    gain = audio.wiener_gain(posterior.summaries["audio"], posterior.probs["state"], floor)
    shown = _no_readings(scene) if readings is None else readings
    return FirstPass(gain, float(audio.gain) ** 2, shown, posterior=posterior)


def _enrolled(talker: Talker, scene: Scene, sample: Spectrum | None, recipe: Recipe) -> FirstPass | None:
    """None if the lips show that the model is of somebody else."""
    readings = talker.memory.reader(scene.lips)
    if not (scene.visible.any() and in_step(readings, scene)):
        if _can_learn_lips(scene) and in_step(guess_speaking(LipLessons(scene), scene)[1], scene):
            return None
        return explain(talker, scene, None, pauses.with_sample(scene.spectrum[::2], sample), recipe)
    found = pauses.from_lips(standard(moving(readings[:, MELS], 5)), scene)
    gaps = pauses.quietest(scene) if pauses.too_few(readings[scene.visible, MELS] < 0) else None
    background = scene.spectrum[found.frames if gaps is None else gaps]
    first = explain(talker, scene, readings, pauses.with_sample(background, sample), recipe)
    first.reader, first.gaps = talker.memory.reader, gaps
    # What rises and falls with the lips is this talker's. A model that removes much of it has the wrong voice.
    with_lips = (loudness(readings, 3) * scene.visible)[:, None] * band_power(scene.spectrum).sqrt() * fine().width
    erased = (first.gain * with_lips).sum() < _LEAST_KEPT * with_lips.sum()
    return None if erased and _can_learn_lips(scene) and first.reader.familiarity(scene) < _FAMILIAR else first


def _can_learn_lips(scene: Scene) -> bool:
    return int(scene.visible.sum()) > _LEAST_FRAMES_TO_LEARN_LIPS


def _from_lips_alone(scene: Scene, sample: Spectrum | None, recipe: Recipe) -> FirstPass | None:
    """Fit speech states to a guess at the speech in this very scene. None if the lips give no guess."""
    lessons, motion = LipLessons(scene), scene.motion[scene.visible]
    speaking, levels = guess_speaking(lessons, scene)
    if not in_step(levels, scene) or pauses.too_few(motion < motion.quantile(0.75) - 0.75):
        return None
    found = pauses.from_lips(speaking, scene, guessed=True)
    gated = scene.spectrum * torch.sigmoid(4 * standard(found.score) + 1.6)[:, None]
    syllables = loudness(lessons.learn(envelope(gated), ridge=1)[1], 3) * scene.visible
    guess = credit_parts(band_power(scene.spectrum), standard(torch.tanh(found.score + 0.3) + syllables))
    speech = filtered(scene.spectrum, guess)
    reader, readings = lessons.learn(envelope(speech), SELF_RIDGE)
    talker = Talker(_SELF_STATES)
    talker.learn_states(speech, readings, scene.visible, progress=False)
    first = explain(talker, scene, readings, pauses.with_sample(scene.spectrum[found.frames], sample), recipe)
    first.gain, first.reader = first.gain * guess**0.3, reader
    return first


def _from_nothing(scene: Scene) -> FirstPass:
    """Nothing says who is wanted, so take out only what fills the quietest moments."""
    gaps, bands = pauses.quietest(scene), band_power(scene.spectrum)
    gain = (1 - bands[gaps].mean(0) / (moving(bands, 3) + 1e-9)).clamp_min(0.1)
    return FirstPass(gain, float((gain**2 * bands).mean()) + 1e-9, _no_readings(scene), gaps=gaps)


@torch.no_grad()
def first_pass(talker: Talker | None, scene: Scene, sample: Spectrum | None, recipe: Recipe) -> FirstPass:
    if talker and (first := _enrolled(talker, scene, sample, recipe)):
        first.enrolled = True
        return first
    return (_can_learn_lips(scene) and _from_lips_alone(scene, sample, recipe)) or _from_nothing(scene)
