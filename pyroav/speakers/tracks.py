"""Each voice's mask: the enhancer's second half runs once for each, and the results share out the sound."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import torch
from jaxtyping import Float
from torch import Tensor

from pyroav import paging
from pyroav.enhancer import presence
from pyroav.enhancer.analysis import Analysis, shows_lips
from pyroav.enhancer.enhancer import Enhancer
from pyroav.enhancer.filterbank import BANDS, Bands, fine
from pyroav.enhancer.finetuning import fine_tuned
from pyroav.enhancer.identity import Identity
from pyroav.enhancer.recipe import Request
from pyroav.enhancer.recovery import Refinement
from pyroav.enhancer.result import Probability
from pyroav.enhancer.separator import Mixture
from pyroav.enhancer.series import moving
from pyroav.parts import Posterior
from pyroav.speakers.conversation import Conversation, Stretch

_FEWEST_FRAMES = 25  # with the floor in a window, for a model to adapt to
_GATE_FRAMES, _GATE_FLOOR = 11, 0.1


class Tracks(NamedTuple):
    """Masks that sum to at most one, the probability of noise, and each voice's first adapted model."""

    masks: Float[Tensor, "frames bands voices"]
    noisy: Probability
    posteriors: Mapping[int, Posterior]

    def mask(self, voices: Sequence[int]) -> Float[Tensor, "frames bins"]:
        """That keeps these voices."""
        return paging.piecewise(lambda rows: (rows[..., list(voices)].sum(-1) @ fine().spread).clamp(0, 1), self.masks)


@torch.no_grad()
def tracks_of(conversation: Conversation, enhancers: Sequence[tuple[Enhancer, Request]]) -> Tracks:
    """With an enhancer for each voice. It draws from torch's generator, and reports progress to the first request."""
    runs = [Refinement(enhancer.stages, enhancer.enrolled, request) for enhancer, request in enhancers]
    frames, request, posteriors = conversation.faces[0].frames, enhancers[0][1], dict[int, Posterior]()
    masks, noisy = paging.allocate_like(torch.empty(1, BANDS, len(runs)), frames), torch.empty(frames)
    for stretch in conversation.stretches():
        window = stretch.window
        request.report(window.frames.start / frames)
        mixture = Mixture.of(cast(Tensor, window.recording.spectrum), request.device)
        voices, noises = stretch.voices.clone(), []
        for voice, (run, face) in enumerate(zip(runs, conversation.casting.cast, strict=True)):
            if stretch.floor[:, voice].sum() >= stretch.floor.sum(0).max().clamp_max(_FEWEST_FRAMES) - 1:
                recording = window.recording.with_mouths(None) if face is None else stretch.faces[face]
                own, adapted, _ = run.refine(recording, mixture, _analysis(stretch, voice, face, run))
                gate = (moving(stretch.floor[:, voice], _GATE_FRAMES) / _GATE_FLOOR).clamp_max(1)
                steps = run.request.recipe.steps
                voices[..., voice] = gate[:, None] * (fine_tuned(mixture, own[..., 0], steps) if steps else own[..., 0])
                noises.append(own[..., 2])
                posteriors.setdefault(voice, adapted.posterior)
        shared, present = shared_out(mixture.bands, voices, torch.stack(noises).mean(0), stretch.floor)
        masks[window.frames], noisy[window.frames] = shared[window.kept], present[window.kept]
    return Tracks(masks, noisy, posteriors)


def _analysis(stretch: Stretch, voice: int, face: int | None, run: Refinement) -> Analysis:
    """What the enhancer's first half would have found, had it known of the others."""
    own, predictor = stretch.voices[..., voice], run.stages.lip_predictor
    masks = torch.stack([own, (1 - stretch.noise - own).clamp_min(0), stretch.noise], -1)
    if face is None or predictor is None or not shows_lips(stretch.faces[face]):
        return Analysis(masks, Identity(torch.tensor([1.0, 0.0]), 1.0, 0.0, 0), None, None)
    identity = Identity(torch.tensor([1.0, 0.0]), 1.0, 1.0, stretch.lags[face])
    return Analysis(masks, identity, None, predictor(stretch.faces[face]))


def shared_out(
    bands: Bands, voices: Float[Tensor, "frames bands voices"], noise: Bands, floor: Float[Tensor, "frames voices"]
) -> tuple[Float[Tensor, "frames bands voices"], Probability]:
    """Where there is no noise, all of the sound goes to whoever has the floor, so clean speech passes untouched."""
    speech = voices.sum(-1)
    speech = presence.sparing_rumble(bands, speech / (speech + noise + 1e-9))
    present = presence.noise(bands, speech)
    claims = voices + 1e-3 * floor[:, None]
    return claims * ((1 - present[:, None] * (1 - speech)) / claims.sum(-1))[..., None], present
