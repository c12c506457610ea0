"""Following two voices through the separator's outputs, by EM on the assignment model."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from pyroav.enhancer.embedder import log_evidence
from pyroav.enhancer.filterbank import Bands, Envelope, envelope, speech_power
from pyroav.enhancer.network import Masks
from pyroav.enhancer.steps import STEP_FRAMES, by_frame, by_step, sound_steps
from pyroav.enhancer.voice_tracks import Belief, assignment_model, ownership
from pyroav.inference import em
from pyroav.parts import Coupled, Posterior

_EM_PASSES = 5
_SESSION_VARIANCE = 0.25  # of a voice's embedding between recordings
_FALSE_OVERLAP, _TRUE_OVERLAP = 0.02, 0.35  # the usual share of steps on which both outputs sound, for one voice or two
_MOST_ALIKE = 3.0  # in log odds: the embedder cannot tell similar people apart
_MOST_UNLIKE = 3.0  # nor has it heard anybody cry out or laugh
_STEPS_PER_SAMPLE = 2  # of the lips, that are worth one independent sample
_SECOND_VOICE = 0.25  # its prior


class VoiceEvidence(NamedTuple):
    """The precision-weighted sum of a voice's embeddings, and their total precision."""

    total: Float[Tensor, "*voices dimensions"]
    precision: Float[Tensor, "*voices"]

    def discounted(self) -> "VoiceEvidence":
        """What it says of the same voice on another day."""
        share = 1 / (1 + _SESSION_VARIANCE * self.precision)
        return VoiceEvidence(self.total * share[..., None], self.precision * share)

    def same_as(self, other: "VoiceEvidence") -> Tensor:
        """The log odds that both are of one person."""
        one, other = self.discounted(), other.discounted()
        both = log_evidence(one.total + other.total, one.precision + other.precision)
        return both - log_evidence(*one) - log_evidence(*other)

    def updated(self, later: "VoiceEvidence", same: float) -> "VoiceEvidence":
        """With later evidence, which is of the same voice with this probability."""
        return VoiceEvidence(same * self.total + later.total, same * self.precision + later.precision)


class Assignment:
    """The two voices in a stretch of sound. At first either may be the talker.

    Attributes:
        posterior: of `assignment_model`, on steps of 100 ms.
    """

    def __init__(self, bands: Bands, masks: Masks, seen: Float[Tensor, " frames"] | None = None) -> None:
        """`seen` is the standardised loudness that the lips predict."""
        self.bands, self._masks, self._settled = bands, masks, False
        self._seen = None if seen is None else by_step(seen) / STEP_FRAMES
        self._observed = sound_steps(bands, masks)
        sounding = self._observed["sounding"] > 0
        self._overlap = float(sounding.all(1).sum() / (sounding.any(1).sum() + 1))
        self.posterior = self._fitted(pad((sounding & ~sounding.flip(1)).float(), (0, 2)))  # a lone voice is voice 0

    def _model(self, trust: float, known: VoiceEvidence | None) -> Coupled:
        model = assignment_model()
        model.lips.weight *= trust
        if known:
            model.voice.known_total[0], model.voice.known_precision[0] = known
        return model

    def _fitted(self, start: Belief, trust: float = 1.0, known: VoiceEvidence | None = None) -> Posterior:
        model = self._model(trust, known)
        data = model.frames(self._observed)
        for name, observed in data.values.items():
            model.streams[name].initialise(observed, start)
        posterior = model.infer(data)
        for _ in range(_EM_PASSES):
            em.update(model, em.statistics(posterior))
            posterior = posterior.refined()
        return posterior

    @property
    def evidence(self) -> VoiceEvidence:
        """Of both voices."""
        sums = self.posterior.model.streams["voice"].statistics(self._observed["voice"], self.posterior.probs["state"])
        return VoiceEvidence(sums["total"], sums["precision"])

    @property
    def owners(self) -> Float[Tensor, "frames outputs voices"]:
        """The probability that each output is each voice."""
        return by_frame(torch.tensordot(self.posterior.probs["state"], ownership(self.bands), 1), len(self.bands))

    def _both_seen(self) -> float:
        """The log odds that the mouth speaks, and does not rest, while the voice that it follows less sounds alone."""
        if self._seen is None:
            return 0.0
        sounding = self._observed["sounding"]
        owners = torch.tensordot(self.posterior.probs["state"], ownership(sounding), 1)
        alone = ((sounding * (1 - sounding.flip(1)))[:, None] @ owners)[:, 0]
        kinds = torch.cat([alone, (1 - sounding).prod(1, keepdim=True)], 1)
        means = self._seen @ kinds / (kinds.sum(0) + 1)
        main = int(((means[:2] - means[2]) * kinds[:, :2].sum(0)).argmax())
        contrast, middle = (means[main] - means[2]).relu(), (means[main] + means[2]) / 2
        return float(contrast * (kinds[:, 1 - main] @ (self._seen - middle))) / _STEPS_PER_SAMPLE

    @property
    def second_voice(self) -> float:
        """The probability that there are two people, and not one whose syllables were sorted into two kinds."""
        first, second = (VoiceEvidence(*one) for one in zip(*self.evidence, strict=True))
        overlap = self._overlap * (1 / _FALSE_OVERLAP - 1 / _TRUE_OVERLAP) + math.log(_FALSE_OVERLAP / _TRUE_OVERLAP)
        alike = (first.same_as(second).clamp(-_MOST_UNLIKE, _MOST_ALIKE) + self._both_seen()).clamp_max(_MOST_ALIKE)
        return float(torch.sigmoid(overlap - alike + math.log(_SECOND_VOICE / (1 - _SECOND_VOICE))))

    @property
    def voices(self) -> Float[Tensor, "frames bands 2"]:
        """Each voice's mask, if they are two people's."""
        return self._masks[..., :2] @ self.owners

    @property
    def masks(self) -> Masks:
        """Voice 0, voice 1 and the noise. If there is one person, the talker has both; until then, the louder."""
        voices, two = self.voices, self.second_voice
        louder = int(speech_power(voices.movedim(-1, 0) ** 2 * self.bands).sum(1).argmax())
        one = voices.sum(-1, keepdim=True) * torch.eye(2)[0 if self._settled else louder]
        return torch.cat([torch.lerp(one, voices, two), self._masks[..., 2:]], -1)

    def settle(self, talker: int, seen: Envelope | None, trust: float, known: VoiceEvidence | None) -> None:
        """Make `talker` voice 0, with what is known of their voice and their lips.

        Args:
            seen: the envelope that the lips predict, NaN where they are hidden.
            trust: the probability that the lips go with the talker's voice.
        """
        belief, voice = self.posterior.probs["state"], self.masks[..., talker] ** 2 * self.bands
        if seen is not None:
            deviation, mean = torch.std_mean(envelope(voice), 0, correction=0)
            outputs = (envelope(mask**2 * self.bands, voice.mean(0)) for mask in self._masks[..., :2].unbind(-1))
            heard = [(output - mean) / (deviation + 1e-3) for output in outputs]
            self._observed["lips"] = by_step(torch.stack([seen, *heard], 1)) / STEP_FRAMES
        starts = [belief[:, [1, 0, 3, 2]] if talker else belief]
        if seen is not None or known:  # voices that are much alike were sorted by something else
            model = self._model(trust, known)
            model.voice.mean = model.voice.known_total / (1 + model.voice.known_precision)
            starts.append(model.infer(self._observed).probs["state"])
        self.posterior = max((self._fitted(start, trust, known) for start in starts), key=em.objective)
        self._settled = True
