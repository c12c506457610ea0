"""An enhancer from end to end: separate, find the talker, adapt the model by EM, and mask."""

import copy
from typing import NamedTuple, cast

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pyroav import paging
from pyroav.enhancer import adaptation, presence
from pyroav.enhancer.adaptation import Adapted
from pyroav.enhancer.analysis import Analysis, analyse, seen_loudness, target_envelope, windows
from pyroav.enhancer.enrolment import Enrolled
from pyroav.enhancer.filterbank import Bands, Envelope, fine
from pyroav.enhancer.finetuning import fine_tuned
from pyroav.enhancer.identity import Identity
from pyroav.enhancer.muting import without_muted_lips
from pyroav.enhancer.network import Conditioning, Masks
from pyroav.enhancer.recipe import Request
from pyroav.enhancer.result import Decisions, Probability, Recovery
from pyroav.enhancer.separator import Mixture
from pyroav.enhancer.series import delayed, standard
from pyroav.enhancer.stages import READING, Stages
from pyroav.enhancer.states import start_states
from pyroav.errors import InputError
from pyroav.media import Recording

_ROUNDS = 1
_UNAIDED_READING = 8  # times its weight, when no separator has placed the noise and the lips must
_FEWEST_ENROLLED_FRAMES = 450  # under 9 s, the enrolment covers fewer of the talker's sounds than the recording does


class LipReading(NamedTuple):
    """The envelope that the lips predict, if they are seen, and its correlation with the truth."""

    envelope: Envelope | None
    reliability: float

    def loudness(self, visible: Bool[Tensor, " frames"]) -> Float[Tensor, " frames"] | None:
        return None if self.envelope is None else self.reliability * seen_loudness(self.envelope, visible)


class Refinement:
    """One recording, a window at a time. What is learned of the talker in one window is the prior for the next."""

    def __init__(self, stages: Stages, enrolled: Enrolled, request: Request) -> None:
        self.stages, self.voice, self.request = copy.copy(stages), enrolled.evidence, request
        self.too_short = 0 < enrolled.frames < _FEWEST_ENROLLED_FRAMES
        self.is_enrolled = stages.coupled.is_fitted
        self.sample = None if request.noise is None else adaptation.enough_noise(stages.audio(request.noise))
        rounds = _ROUNDS if request.recipe.rounds is None else request.recipe.rounds
        if request.recipe.rounds and not request.weights["audio"]:
            raise InputError("the recipe's rounds run the mask network, which listens; the sound has no weight here")
        self.rounds = rounds if stages.mask_network and request.weights["audio"] else 0  # the network listens

    def window(self, recording: Recording) -> tuple[Bands, Adapted, Decisions]:
        """The mask, the adapted model, and the decisions."""
        recording = without_muted_lips(recording if self.request.watches else recording.with_mouths(None))
        mixture = Mixture.of(cast(Tensor, recording.spectrum), self.request.device)
        analysis = analyse(self.stages, recording, mixture, self.voice, self.is_enrolled and self.voice is not None)
        masks, adapted, read = self.refine(recording, mixture, analysis)
        sources = self._sources(mixture, masks, analysis)
        present = presence.interference(mixture.bands, sources)
        speaking = presence.speaking(mixture.bands, masks[..., 0], read.loudness(recording.lips_visible))
        decisions = self._decisions(recording, analysis.identity, speaking, present[:, 0])
        if not self.is_enrolled and (voice := analysis.voice):
            self.voice = voice if self.voice is None else self.voice.updated(voice, analysis.identity.enrolled)
        return 1 - (sources[..., 1:] * present[:, None]).sum(-1), adapted, decisions

    def refine(self, recording: Recording, mixture: Mixture, analysis: Analysis) -> tuple[Masks, Adapted, LipReading]:
        """The second half of enhancing, once the talker's voice has been found."""
        read = self._read_lips(recording, mixture, analysis)
        return *self._masks(recording, mixture, analysis, read), read

    def _enrolled(self, identity: Identity) -> float:
        """A model that was fitted to arrays has no embedding to doubt it by."""
        return self.is_enrolled * (identity.enrolled if self.voice else 1.0)

    def _lips(self, identity: Identity) -> float:
        """Without a predictor there is nothing to doubt the lips by."""
        return identity.lips if self.stages.lip_predictor else float(len(self.stages.coupled.streams) > 1)

    def _masks(
        self, recording: Recording, mixture: Mixture, analysis: Analysis, read: LipReading
    ) -> tuple[Masks, Adapted]:
        """Adapt the model and run the mask network, in turn."""
        stages, masks, weights = self.stages, analysis.masks, self.request.weights
        misled = read.envelope is not None and self._lips(analysis.identity) < 0.5 and weights["audio"]
        others = stages.others(recording, read.envelope, dict.fromkeys(weights, 0.0) if misled else weights)
        knows_states = masks is None or (self._enrolled(analysis.identity) > 0.5 and not self.too_short)
        level = stages.level(audio := stages.audio(recording))
        for _ in range(max(self.rounds, 1)):
            adapted = self._adapted({"audio": audio / level, **others}, masks, knows_states)
            if self.rounds and stages.mask_network:
                speech, noise = (level**2 * power @ stages.to_bands for power in adapted[1:])
                reliability = read.reliability * recording.lips_visible
                known = Conditioning(masks, (speech, noise), knows_states, read.envelope, reliability)
                masks = stages.mask_network(mixture, known)
            else:
                masks = _with_talker(adapted.mask @ stages.to_bands, masks)
        return cast(Masks, masks), adapted

    def _sources(self, mixture: Mixture, masks: Masks, analysis: Analysis) -> Masks:
        """What is the talker's, what is another voice's, and the noise."""
        first, second = analysis.identity.kept
        kept = masks[..., :2] @ torch.stack([first, second.maximum(first * (1 - analysis.second_voice))])
        rival = masks[..., :2].sum(-1) - kept
        if steps := self.request.recipe.steps:
            kept = fine_tuned(mixture, kept, steps)
        return _with_talker(presence.sparing_rumble(mixture.bands, kept), torch.stack([kept, rival], -1))

    def _decisions(
        self, recording: Recording, identity: Identity, speaking: Probability, interference: Probability
    ) -> Decisions:
        enrolled, lips, heard = self._enrolled(identity), self._lips(identity), float(identity.voices.sum())
        if self.is_enrolled:  # a stranger's voice counts as the talker's only if it goes with the lips
            heard = max(enrolled + heard - 1, lips * heard)
        steady = (torch.full_like(speaking, float(value)) for value in (enrolled, identity.voices[1]))
        return Decisions(heard * speaking, interference, lips * recording.lips_visible, *steady)

    def _read_lips(self, recording: Recording, mixture: Mixture, analysis: Analysis) -> LipReading:
        """Once the predictor has learned from this window too."""
        (_, _, trust, lag), visible = analysis.identity, recording.lips_visible
        if analysis.predicted is None:
            return LipReading(None, 0.0)
        if analysis.masks is None:  # a calibrated prediction's deviation is its correlation with the truth
            deviation = float(analysis.predicted[visible].mean(1).std())
            return LipReading(analysis.predicted * visible[:, None], min(deviation, 0.9))
        heard = target_envelope(analysis.masks[..., 0] ** 2 * mixture.bands, visible)
        predictor = copy.deepcopy(self.stages.lip_predictor)
        predicted = delayed(predictor.learn([recording], [delayed(heard, -lag)])[0], lag)
        if trust > 0.5:
            self.stages.lip_predictor = predictor
        reliability = trust * (standard(predicted.mean(1), visible) * standard(heard.mean(1), visible))[visible].mean()
        reliability = reliability.clamp(0, 0.95)
        centred = (predicted - predicted[visible].mean(0)) * visible[:, None]
        scale = reliability * heard[visible].mean(1).std() / (centred[visible].mean(1).std() + 1e-6)
        return LipReading(scale * centred, float(reliability))

    def _adapted(self, observed: dict[str, Tensor], masks: Masks | None, enrolled: bool) -> Adapted:
        """Without an enrolment that fits, the states are learned from the separated speech."""
        stages, request = self.stages, self.request
        model = adaptation.working_copy(stages.coupled, request.recipe, request.weights).to("cpu", torch.float32)
        if masks is None:
            if READING in model.streams:
                model.streams[READING].weight *= _UNAIDED_READING
            posterior = adaptation.from_pauses(model, model.frames(observed), self.sample)
            own_voice = (
                stages.separator is not None and request.recipe.noise_states is None
            )  # a separator gives no masks only then
            return adaptation.expectations(adaptation.against_own_voice(posterior) if own_voice else posterior)
        mask = masks[..., 0] @ stages.to_columns
        if not enrolled:
            start_states(model, model.frames(observed | {"audio": mask * observed["audio"]}))
        return adaptation.from_separation(model, observed, mask, self.sample, enrolled)


def _with_talker(mask: Bands, masks: Masks | None) -> Masks:
    """The separator's masks with another for the talker. The other voice has at most what that leaves."""
    other = torch.zeros_like(mask) if masks is None else torch.minimum(masks[..., 1], 1 - mask)
    return torch.stack([mask, other, 1 - mask - other], -1)


@torch.no_grad()
def recover(stages: Stages, enrolled: Enrolled, recording: Recording, request: Request) -> Recovery:
    """The posterior is that of the first window. It draws from torch's generator."""
    run, frames, posterior = Refinement(stages, enrolled, request), recording.frames, None
    mask: Float[Tensor, "frames bins"] = paging.allocate_like(fine().spread, frames)
    decisions = torch.empty(len(Decisions._fields), frames)
    for window in windows(recording):
        request.report(window.frames.start / frames)
        by_band, adapted, decided = run.window(window.recording)
        mask[window.frames] = (by_band[window.kept] @ fine().spread).clamp(0, 1)
        decisions[:, window.frames] = torch.stack(decided)[:, window.kept]
        posterior = posterior or adapted.posterior
    assert posterior is not None
    return Recovery(mask, posterior, Decisions(*decisions))
