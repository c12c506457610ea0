"""Which of two voices is the talker's, whether that is the enrolled person, and how late their sound is.

Each is a latent variable with a handful of values, so the joint posterior is enumerated.
"""

import math
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pyroav.enhancer.assignment import VoiceEvidence
from pyroav.enhancer.filterbank import envelope, loudness, speech_power
from pyroav.enhancer.series import smoothed, standard

_LAGS = torch.arange(-25, 26)  # frames by which the sound may be late
_USUAL_LAG, _ODD_LAG = 3.0, 0.2  # the deviation of most files' lag, and the share of files that have any other
_CORRELATIONS = (0.15, 0.25, 0.35, 0.45, 0.55, 0.65, 0.75, 0.85)  # of the lips' prediction with their own sound
SYLLABLE_FRAMES = 5
_FRAMES_PER_SAMPLE = (7, 35)  # that are worth one independent sample, of the syllables and of the phrases
_LIPS_MISLEAD = 0.02  # the prior that they are dubbed, frozen or mistracked
OTHER_PERSON, _NOBODY = 0.05, 0.04  # the priors that the talker is not the enrolled one, and that they never speak
_LEVEL_DEVIATION_DB = 5.0  # of the talker under a louder voice
_CAUTION = 2.0  # how much worse it is to erase the talker than to leave another voice


class Identity(NamedTuple):
    """The posterior.

    Attributes:
        voices: the probability that each voice is the talker's. What is left is that the talker never speaks.
        enrolled: the probability that the talker is the known person.
        lips: the probability that the lips follow the likelier voice.
        lag: frames by which that voice is later than the lips predict.
    """

    voices: Float[Tensor, " 2"]
    enrolled: float
    lips: float
    lag: int

    @property
    def kept(self) -> Float[Tensor, " 2"]:
        """How much of each voice to keep. In doubt, both are."""
        return (_CAUTION * self.voices / (1 - self.voices).clamp_min(1e-9)).clamp_max(1)


def _lip_evidence(
    seen: Float[Tensor, " frames"], heard: Float[Tensor, " frames"], visible: Bool[Tensor, " frames"]
) -> Float[Tensor, " lags"]:
    """The log odds, jointly with each lag, that two series are correlated and not independent.

    Syllables and phrases are scored apart, each as a bivariate normal whose correlation is summed out.
    """
    correlations, total = torch.tensor(_CORRELATIONS).to(seen)[:, None], torch.zeros(len(_LAGS)).to(seen)
    shown = visible.nonzero()[:, 0]
    later = (shown + _LAGS[:, None]).clamp(0, len(seen) - 1)
    slow = [smoothed(series, SYLLABLE_FRAMES) for series in (seen, heard)]
    for (lips, sound), frames in zip([(seen - slow[0], heard - slow[1]), slow], _FRAMES_PER_SAMPLE, strict=True):
        found = (standard(lips[shown]) * standard(sound[later].T).T).mean(1)
        each = (correlations * found - correlations**2) / (1 - correlations**2) - 0.5 * (1 - correlations**2).log()
        total += (len(shown) / frames * each).logsumexp(0) - math.log(len(correlations))
    usual = (-0.5 * (_LAGS / _USUAL_LAG) ** 2).softmax(0)
    return total + ((1 - _ODD_LAG) * usual + _ODD_LAG / len(_LAGS)).log()


def likeliest_lag(
    seen: Float[Tensor, " frames"], heard: Float[Tensor, " frames"], visible: Bool[Tensor, " frames"]
) -> int:
    """The frames by which a loudness is later than the lips predict."""
    return int(_LAGS[_lip_evidence(seen, heard, visible).argmax()])


def identify(
    voices: Float[Tensor, "2 frames bands"],
    evidence: VoiceEvidence,
    seen: Float[Tensor, " frames"] | None,
    visible: Bool[Tensor, " frames"],
    known: VoiceEvidence | None,
    may_be_silent: bool,
) -> Identity:
    """The posterior, from two voices' band powers and embeddings.

    Args:
        seen: the loudness that the lips predict.
        known: the talker's embedding, from the enrolment or from earlier in the recording.
        may_be_silent: whether only the known person is wanted, so that both voices may be other people's.
    """
    levels = 10 * (speech_power(voices).mean(1) + 1e-30).log10()
    scores = (-0.5 * ((levels - levels.max()) / _LEVEL_DEVIATION_DB) ** 2).log_softmax(0)
    by_lag = torch.full((2, len(_LAGS)), -math.inf).to(scores)
    if seen is not None:
        by_lag = torch.stack([_lip_evidence(seen, smoothed(loudness(envelope(voice)), 1), visible) for voice in voices])
        follows = by_lag.logsumexp(1) + math.log(1 - _LIPS_MISLEAD)
        scores = scores + torch.logaddexp(follows, follows.new_tensor(math.log(_LIPS_MISLEAD)))
    same = torch.full_like(scores, -math.inf) if known is None else known.same_as(evidence)
    silent = scores.new_tensor([math.log(_NOBODY) if may_be_silent else -math.inf])
    joint = torch.cat([scores + same, scores + math.log(OTHER_PERSON), silent]).softmax(0)
    talker = joint[:2] + joint[2:4]
    best = int(talker.argmax())
    lips = torch.sigmoid(by_lag[best].logsumexp(0) + math.log((1 - _LIPS_MISLEAD) / _LIPS_MISLEAD))
    lag = 0 if seen is None else int(_LAGS[by_lag[best].argmax()])
    return Identity(talker, float(joint[:2].sum() + joint[4]), float(lips), lag)
