"""How many voices there are, and which face each belongs to: model selection over casts.

Voices are first clustered by sound alone, and then named by the lips, all faces at once. Each such cast is fitted by
EM on the whole conversation model, and the one with the highest evidence wins.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from pyroav.enhancer.assignment import VoiceEvidence
from pyroav.enhancer.embedder import DIMENSIONS
from pyroav.enhancer.series import moving
from pyroav.inference import em
from pyroav.parts import Frames, Posterior
from pyroav.parts.clustering import k_means
from pyroav.speakers.streams import FACE_CUES, VIEWS, Cast, conversation_model

MOST_VOICES = 8
_EM_PASSES, _CLUSTERINGS = 5, 2
_SOUND = ("voice", "overlap", "continuity")
_UNSEEN_NATS, _UNSEEN_NATS_A_STEP = 3.0, 0.1  # how much better an unseen voice must explain the sound
_ALIKE_NATS = 6.0  # and how much better a face whose voice is just like another's
_CROWD_NATS_A_STEP = 0.12  # of overlap, for a third face's voice, which the separator seldom holds alone
Means = Float[Tensor, "voices dimensions"]


class Casting(NamedTuple):
    """A fitted conversation model, with its log evidence."""

    cast: Cast
    posterior: Posterior
    evidence: float

    @property
    def owners(self) -> Float[Tensor, "steps outputs voices"]:
        """The probability that each output is each voice's."""
        return torch.tensordot(
            self.posterior.probs["state"], torch.eye(len(self.cast))[self.posterior.model.state.owners], 1
        )

    @property
    def means(self) -> Means:
        return self.posterior.model.voice.mean.detach().expand(len(self.cast), -1)

    @property
    def voices(self) -> VoiceEvidence:
        observed = self.posterior.data.values["voice"]
        weights = self.owners * observed[..., :1]
        return VoiceEvidence(torch.einsum("tov,tod->vd", weights, observed[..., 1:]), weights.sum((0, 1)))


def fitted(
    cast: Cast, means: Means, data: Frames, faces: int, known: Mapping[int, VoiceEvidence] | None = None
) -> Casting:
    """By EM from these `means`. If there is only one, all the voices share it."""
    model = conversation_model(cast, faces, alike=len(means) == 1)
    for voice, enrolled in (known or {}).items():
        model.voice.known_total[voice], model.voice.known_precision[voice] = enrolled.discounted()
    model.voice.mean = means
    posterior = model.infer(data)
    for _ in range(_EM_PASSES):
        em.update(model, em.statistics(posterior))
        posterior = posterior.refined()
    found = Casting(cast, posterior, 0.0)
    # Laplace's method, which is exact here: the volume that each voice's embedding could take, about its mode.
    precision = found.voices.precision.view(len(means), -1).sum(1)
    volume = DIMENSIONS / 2 * (2 * math.pi / (1 + model.voice.weight * precision)).log().sum()
    evidence = em.objective(posterior) * len(data) + float(volume)
    if "shown" in data.values:
        if not all(face is None or data.values["shown"][:, face].any() for face in cast):
            return found._replace(evidence=-math.inf)
        unseen = [face is None for face in cast]
        steps = float(found.owners[..., unseen].sum((1, 2)).clamp_max(1).sum())
        evidence -= _UNSEEN_NATS * sum(unseen) + _UNSEEN_NATS_A_STEP * steps
        evidence -= _ALIKE_NATS * (len(cast) - len(means))
        overlapped = float(posterior.probs["state"][:, len(cast) :].sum())
        evidence += _CROWD_NATS_A_STEP * overlapped * (len(cast) - sum(unseen) > 2)
    return found._replace(evidence=evidence)


def _clustered(data: Frames, voices: int, faces: int) -> Iterator[Casting]:
    """Anonymous voices, by the sound alone."""
    precision, embedding = data.values["voice"][..., :1], data.values["voice"][..., 1:]
    points = (moving(precision * embedding, 5) / moving(precision, 5))[precision[..., 0] >= 0.15 * precision.max()]
    for _ in range(_CLUSTERINGS if voices > 1 else 1):
        members = torch.eye(voices)[k_means(points, voices)]
        means = members.T @ points / members.sum(0).clamp_min(1)[:, None]
        yield fitted([None] * voices, means, data.only(_SOUND), faces)


def _face_tables(posterior: Posterior) -> Float[Tensor, "steps faces views"]:
    return torch.stack([weight * posterior.summaries[name] for name, (_, weight) in FACE_CUES.items()]).sum(0)


def face_scores(
    found: Casting, tables: Float[Tensor, "steps faces views"] | None = None
) -> Float[Tensor, "voices faces"]:
    """The expected log odds that each voice is each face's. A casting by sound alone has to be given the `tables`."""
    posterior = found.posterior
    tables = _face_tables(posterior) if tables is None else tables
    views = torch.tensordot(posterior.probs["state"], torch.eye(VIEWS)[posterior.model.state.views], 1)
    return torch.einsum("tvw,tfw->vf", views, tables - tables[..., :1])


def _namings(scores: Float[Tensor, "voices faces"]) -> Iterator[Cast]:
    """The best matching that gives every voice a face, and the best that leaves one voice unseen."""
    voices, faces = scores.shape
    if voices <= faces:
        yield linear_sum_assignment(scores.numpy(), maximize=True)[1].tolist()
    chosen = linear_sum_assignment(torch.nn.functional.pad(scores, (0, 1), value=1e6).numpy(), maximize=True)[1]
    yield [None if face == faces else face for face in chosen.tolist()]


def cast_of(data: Frames) -> Casting:
    """The best cast for these observations. It draws from torch's generator."""
    faces = data.values["shown"].shape[1]
    tables = _face_tables(conversation_model([None], faces).infer(data))
    tried: list[Casting] = []
    for voices in range(1, min(faces + 1, MOST_VOICES) + 1):
        for anonymous in _clustered(data, voices, faces):
            tried += [fitted(cast, anonymous.means, data, faces) for cast in _namings(face_scores(anonymous, tables))]
        if len(max(tried, key=lambda one: one.evidence).cast) < voices - 1:
            break
    shown = data.values["shown"].any(0).nonzero()[:, 0].tolist()
    if 0 < len(shown) <= MOST_VOICES:  # voices that are much alike may be told apart by the lips alone
        tried += [fitted(shown, torch.zeros(count, DIMENSIONS), data, faces) for count in {1, len(shown)}]
    best = max(tried, key=lambda one: one.evidence)
    return max([best, *_neighbours(best, data, tables)], key=lambda one: one.evidence)


def knowing(found: Casting, known: Mapping[int, VoiceEvidence]) -> Casting:
    """Fitted again, with enrolments as the priors of these voices."""
    data = found.posterior.data
    return fitted(found.cast, found.means, data, data.values["shown"].shape[1], known) if known else found


def _neighbours(found: Casting, data: Frames, tables: Tensor) -> Iterator[Casting]:
    """The same voices named afresh, and the cast without each of them."""
    faces = tables.shape[1]
    anonymous = fitted([None] * len(found.cast), found.means, data.only(_SOUND), faces)
    for cast in _namings(face_scores(anonymous, tables)):
        if cast != found.cast:
            yield fitted(cast, anonymous.means, data, faces)
    for left_out in range(len(found.cast) if len(found.cast) > 1 else 0):
        kept = [voice for voice in range(len(found.cast)) if voice != left_out]
        yield fitted([found.cast[voice] for voice in kept], found.means[kept], data, faces)
