"""The coupled model on a noisy scene: a first estimate of the speech, and of when the talker pauses.

How it starts depends on what can be trusted: the enrolment, the lips, both or neither.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pyroav.enhancer import pauses
from pyroav.enhancer.bands import BANDS, MELS, Bands, Spectrum, band_power, envelope, filtered, fine, loudness
from pyroav.enhancer.bootstrap import credit_parts, guess_speaking
from pyroav.enhancer.lip_reader import LipLessons, LipReader, Readings, in_step
from pyroav.enhancer.recipe import Request
from pyroav.enhancer.refiner import Cues
from pyroav.enhancer.scene import Scene
from pyroav.enhancer.series import moving, standard
from pyroav.enhancer.talker import Talker, as_spectrum
from pyroav.inference import adapt
from pyroav.parts import Frames, Posterior, SpeechInNoise
from pyroav.parts.speech import spectral_evidence

_POWER_FLOOR = 0.1  # of the interference's mean power, so that near-empty bands do not decide the state
_ONE_VOICE = 1.2  # the enrolled talker alone measures 0.4 to 1.1, and with a second voice 1.4 or more
_LEAST_HEARD = 0.165
_STEADY = 0.45  # of the mean power, in the quietest frames
_LEAST_KEPT = 0.9
_FAMILIAR = 0.88
_SELF_STATES = 48
_LEAST_FRAMES_TO_LEARN_LIPS = 250
SELF_RIDGE = 0.3  # for a reader that learns from estimated speech


@dataclass
class FirstPass:
    """What the refiner starts from.

    Attributes:
        elsewhere: the gain for other frames of the same recording, from their bands at a speech level of one.
        level: the speech's power, where the scene's is one.
        reader: None when the lips are missing or mislead; `readings` are then zero.
        lessons: the scene's own lips, if the reader was learned from them.
        gaps: for a talker who hardly pauses, the only frames that count as pauses.
        enrolled: whether the enrolment was found to fit, and used.
        talker_heard: False if the sound is only somebody else's, or only a steady noise.
    """

    gain: Bands
    elsewhere: Callable[[Bands, Cues], Bands]
    level: float
    readings: Readings
    reader: LipReader | None = None
    lessons: LipLessons | None = None
    gaps: Bool[Tensor, " frames"] | None = None
    posterior: Posterior | None = None
    enrolled: bool = False
    talker_heard: bool = True


def _no_readings(scene: Scene) -> Readings:
    return scene.lips.new_zeros(len(scene), MELS + 1)


def explain(
    talker: Talker, scene: Scene, readings: Readings | None, background: Spectrum, request: Request
) -> FirstPass:
    """Learn a noise mixture and the speech's level by EM, starting the noise from frames of `background`."""
    model, heard = talker.in_noise(request.recipe.noise_states).to("cpu", torch.float32), band_power(background)
    audio, floor = cast(SpeechInNoise, model.audio), _POWER_FLOOR * (float(heard.mean()) + 0.01)
    for name, stream in model.streams.items():
        stream.weight = request.weights[name]

    def observed(bands: Bands, readings: Readings, trusted: Bool[Tensor, " frames"]) -> Frames:
        reading = talker.projected(readings, trusted) if trusted.any() else None
        return model.frames({"audio": as_spectrum(bands + floor), "reading": reading})

    def gain(posterior: Posterior) -> Bands:
        return audio.wiener_gain(posterior.summaries["audio"], posterior.probs["state"], floor)

    def elsewhere(bands: Bands, cues: Cues) -> Bands:
        return gain(model.infer(observed(bands * level, cues[:, :-1], cues[:, -1] > 0)))

    shown = _no_readings(scene) if readings is None else readings
    data = observed(band_power(scene.spectrum), shown, scene.visible & (readings is not None))
    use = heard.new_full((model.state.size,), 1 / model.state.size)
    audio.start_environment(data.values["audio"], use, heard + floor, None)
    audio.set_floor("noise_variance", floor)
    audio.gain = max(1 - float(heard.mean()), 0.1) ** 0.5
    posterior = adapt(model, data, request.recipe.adaptation_passes)
    level = float(audio.gain) ** 2
    return FirstPass(gain(posterior), elsewhere, level, shown, posterior=posterior)


def _misfit(talker: Talker, bands: Bands, steady: Float[Tensor, " bands"]) -> float:
    """How badly the talker over a steady background explains the worst tenth of the loud frames.

    It is the Itakura-Saito divergence per band from the best state, at the best level, with the enrolment's
    microphone or with this recording's colouring.
    """
    variance, heard = talker.audio.variance.float(), bands[bands.mean(1) >= 0.3 * bands.mean()] + 0.01
    colouring = moving(bands.mean(0), 15) / moving(variance.mean(0), 15)
    misfits = []
    for colour in (1, colouring):
        fits = [
            spectral_evidence(2**octave * colour * variance + steady + 0.01)(heard).amax(1) for octave in range(-2, 3)
        ]
        perfect = -(torch.pi * heard).log().sum(1) - BANDS
        misfits.append(float(((perfect - torch.stack(fits).amax(0)) / BANDS).quantile(0.9)))
    return min(misfits)


def _by_ear(talker: Talker, scene: Scene, sample: Spectrum | None, request: Request) -> FirstPass:
    """With no lips to mark the pauses, the noise starts from every frame: but only if there is another source.

    Otherwise the noise states would learn the speech.
    """
    bands, gaps = band_power(scene.spectrum), pauses.quietest(scene)
    if _misfit(talker, bands, bands[gaps].mean(0)) < _ONE_VOICE:
        first = explain(talker, scene, None, pauses.with_sample(scene.spectrum[gaps], sample), request)
        first.gaps = gaps
        return first
    first = explain(talker, scene, None, pauses.with_sample(scene.spectrum[::2], sample), request)
    if (first.gain * bands).sum() < _LEAST_HEARD * bands.sum():  # somebody else's recording, which must not be erased
        return replace(_from_nothing(scene), talker_heard=False)
    return first


def _enrolled(talker: Talker, scene: Scene, sample: Spectrum | None, request: Request) -> FirstPass | None:
    """None if the lips show that the model is of somebody else."""
    readings = talker.memory.reader(scene.lips)
    if not (scene.visible.any() and in_step(readings, scene)):
        if _can_learn_lips(scene) and in_step(guess_speaking(LipLessons(scene), scene)[1], scene):
            return None
        return _by_ear(talker, scene, sample, request)
    found = pauses.from_lips(standard(moving(readings[:, MELS], 5)), scene)
    gaps = pauses.quietest(scene) if pauses.too_few(readings[scene.visible, MELS] < 0) else None
    background = scene.spectrum[found.frames if gaps is None else gaps]
    first = explain(talker, scene, readings, pauses.with_sample(background, sample), request)
    first.reader, first.gaps = talker.memory.reader, gaps
    # What rises and falls with the lips is this talker's. A model that removes much of it has the wrong voice.
    with_lips = (loudness(readings, 3) * scene.visible)[:, None] * band_power(scene.spectrum).sqrt() * fine().width
    erased = (first.gain * with_lips).sum() < _LEAST_KEPT * with_lips.sum()
    if erased and _can_learn_lips(scene) and first.reader.familiarity(scene.lips[scene.visible]) < _FAMILIAR:
        return None
    return first


def _can_learn_lips(scene: Scene) -> bool:
    return int(scene.visible.sum()) > _LEAST_FRAMES_TO_LEARN_LIPS


def _from_lips_alone(scene: Scene, sample: Spectrum | None, request: Request) -> FirstPass | None:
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
    first = explain(talker, scene, readings, pauses.with_sample(scene.spectrum[found.frames], sample), request)
    first.gain, first.reader, first.lessons = first.gain * guess**0.3, reader, lessons
    return first


def _from_nothing(scene: Scene) -> FirstPass:
    """Nothing says who is wanted, so take out only what fills the quietest moments."""
    gaps, bands = pauses.quietest(scene), band_power(scene.spectrum)
    steady = bands[gaps].mean(0)

    def gain(heard: Bands) -> Bands:
        return (1 - steady / (moving(heard, 3) + 1e-9)).clamp_min(0.1)

    level = float((gain(bands) ** 2 * bands).mean()) + 1e-9
    return FirstPass(gain(bands), lambda heard, _: gain(heard * level), level, _no_readings(scene), gaps=gaps)


@torch.no_grad()
def first_pass(talker: Talker | None, scene: Scene, sample: Spectrum | None, request: Request) -> FirstPass:
    if talker and (first := _enrolled(talker, scene, sample, request)):
        first.enrolled = first.talker_heard
    else:
        first = (_can_learn_lips(scene) and _from_lips_alone(scene, sample, request)) or _from_nothing(scene)
    if first.reader is None and band_power(scene.spectrum[pauses.quietest(scene)]).mean() > _STEADY:
        first.talker_heard = False
    return first
