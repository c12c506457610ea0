"""The streams of the conversation model, besides those that it shares with the enhancer's assignment model."""

from collections.abc import Sequence

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from pyroav.enhancer.steps import STEP_FRAMES
from pyroav.enhancer.voice_tracks import Continuity, Embeddings
from pyroav.parts import Coupled, Stream
from pyroav.parts.inputs import Given
from pyroav.speakers.floor import Floor

Cast = Sequence[int | None]  # each voice's face; None for a voice that is never seen speaking
VIEWS = 4
_PATTERNS = ((0.08, 0.285, 0.285, 0.35), (0.2, 0.39, 0.39, 0.02))  # of sounding outputs, for two voices and for one
_LIP_CORRELATION = 0.5
_SHOWN = (0.3, 0.8)  # the chance of being on screen, without and with the floor
_STILL, _MOVING = (-0.4, 0.55), (0.6, 0.35)  # the mean and deviation of a mouth's motion
_STILL_SHARE = (0.5, 0.01)  # of the time, when its voice is silent and when it sounds


class Overlap(Stream):
    """Which outputs sound: neither, the first, the second or both. Both seldom do if there is one voice."""

    probs: Float[Tensor, "states 4"]

    def __init__(self, floor: Floor, weight: float) -> None:
        super().__init__(weight)
        alone = floor.owners[:, 0] == floor.owners[:, 1]
        self.register_buffer("probs", torch.tensor(_PATTERNS)[alone.long()])

    def model(self, observed: Tensor | None, state: Int[Tensor, "*batch steps"], **variables: Tensor) -> Tensor:
        pattern = None if observed is None else observed.long()
        return pyro.sample("observed", dist.Categorical(self.probs[state]), obs=pattern).to(self.probs)

    def evidence(self, summary: Float[Tensor, " steps"]) -> Float[Tensor, "steps states"]:
        return self.probs.log().log_softmax(1).T[summary.long()]


class FaceCue(Stream):
    """An observation of each face, which depends on what that face's voice owns. So one face explains a voice away.

    Its inputs are `visible`, and `heard`: for each view whether it sounds, then its phrase and syllable loudness.
    """

    views: Int[Tensor, "states faces"]
    needs_sight = True

    def __init__(self, views: Int[Tensor, "states faces"], weight: float) -> None:
        super().__init__(weight)
        self.register_buffer("views", views)
        self.inputs = {"heard": Given((VIEWS, 2 + STEP_FRAMES)), "visible": Given(views.shape[1:])}

    def given(self, has_floor: Bool[Tensor, "*batch"], heard: Float[Tensor, "*batch cues"]) -> dist.TorchDistribution:
        raise NotImplementedError

    def _masked(
        self, view: Int[Tensor, "*batch steps faces"], heard: Tensor, visible: Tensor
    ) -> dist.TorchDistribution:
        own = heard[torch.arange(len(heard), device=heard.device)[:, None], view]
        return self.given((view > 0).expand(own.shape[:-1]), own).mask(not self.needs_sight or visible > 0)

    def model(self, observed: Tensor | None, state: Int[Tensor, "*batch steps"], **inputs: Tensor) -> Tensor:
        faces = self._masked(self.views[state], inputs["heard"], inputs["visible"])
        return pyro.sample("observed", faces.to_event(1), obs=observed)

    def summarise(self, observed: Tensor, **inputs: Tensor) -> Float[Tensor, "steps faces views"]:
        """The log density of each face's cue under each view."""
        views = torch.arange(VIEWS, device=observed.device)[:, None, None].expand(-1, *observed.shape[:2])
        return self._masked(views, inputs["heard"], inputs["visible"]).log_prob(observed).permute(1, 2, 0)

    def evidence(self, summary: Float[Tensor, "steps faces views"]) -> Float[Tensor, "steps states"]:
        return summary.flatten(1) @ torch.eye(VIEWS).to(summary)[self.views].flatten(1).T


class LipLoudness(FaceCue):
    """The standardised loudness that the lips predict: N(r heard, 1 - r^2) with the floor, and N(0, 1) without."""

    columns: slice

    def given(self, has_floor: Tensor, heard: Tensor) -> dist.TorchDistribution:
        correlation = _LIP_CORRELATION * has_floor[..., None].to(heard)
        return dist.Normal(correlation * heard[..., self.columns], (1 - correlation**2).sqrt()).to_event(1)


class Phrases(LipLoudness):
    """Its slow part, once a step."""

    columns = slice(1, 2)


class Syllables(LipLoudness):
    """Its fast part, on each of the step's frames."""

    columns = slice(2, None)


class LipMotion(FaceCue):
    """A still mouth makes no sound. A moving one may be chewing or smiling, so it says much less."""

    def given(self, has_floor: Tensor, heard: Tensor) -> dist.TorchDistribution:
        still = heard.new_tensor(_STILL_SHARE)[(heard[..., 0] > 0).long()]
        mean, deviation = heard.new_tensor([_STILL, _MOVING]).T
        kinds = dist.Normal(mean, deviation).expand((*still.shape, 2))
        return dist.MixtureSameFamily(dist.Categorical(torch.stack([still, 1 - still], -1)), kinds)


class OnScreen(FaceCue):
    """Editors mostly show whoever has the floor."""

    needs_sight = False

    def given(self, has_floor: Tensor, heard: Tensor) -> dist.TorchDistribution:
        return dist.Bernoulli(heard.new_tensor(_SHOWN)[has_floor.long()])


FACE_CUES = {
    "syllables": (Syllables, 0.2),
    "phrases": (Phrases, 0.3),
    "motion": (LipMotion, 0.1),
    "shown": (OnScreen, 0.05),
}


def conversation_model(cast: Cast, faces: int, alike: bool = False) -> Coupled:
    """For these voices among so many faces. Weights under one allow for steps that repeat each other.

    Voices that are `alike` share one embedding, so that only the faces tell them apart.
    """
    floor = Floor(len(cast))
    views = floor.views @ torch.tensor([[int(face == own) for face in range(faces)] for own in cast])
    cues = {name: kind(views, weight) for name, (kind, weight) in FACE_CUES.items()}
    voice, continuity = Embeddings(floor.owners * (not alike), 1.0), Continuity(floor.rearranged)
    return Coupled(floor, voice=voice, overlap=Overlap(floor, 0.5), continuity=continuity, **cues).float()
