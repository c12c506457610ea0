"""The streams of the assignment model: what the separator's two outputs, and the lips, say about whose each is.

A step is 100 ms. The state gives the outputs to two voices in one order or the other, and says whether that order
has just changed. Voice 0 is the talker.
"""

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Bool, Float, Int
from pyro.distributions import constraints
from pyro.nn import PyroParam
from torch import Tensor

from pyroav.enhancer.embedder import DIMENSIONS
from pyroav.enhancer.filterbank import MELS
from pyroav.parts import Coupled, Stream
from pyroav.parts.fixed_chains import FixedChain
from pyroav.parts.part import Parameter, Prior, Statistics

OWNERS = ((0, 1), (1, 0), (0, 1), (1, 0))  # of the two outputs, in each state; the last two have just swapped
Belief = Float[Tensor, "steps states"]
SWAP = 0.12  # the chance on a step that the outputs change places
ANY_MOVE = 1e-9  # with none ruled out, forward-backward can work outside logarithms, which is many times faster
_OTHER_VARIANCE = 1.0
_CONTINUITY_RATES = (5.0, 15.0)  # without and with a swap


def ownership(like: Tensor) -> Float[Tensor, "states outputs voices"]:
    return torch.eye(2).to(like)[torch.tensor(OWNERS, device=like.device)]


class Embeddings(Stream):
    """Each output's speaker embedding, with the precision that the embedder gives it.

    mean[voice] ~ N(0, I)     precision ~ Exponential(1)     embedding ~ N(mean[owner], 1 / precision)

    Args:
        owners: the voice that has each output, in each state.

    Attributes:
        known_total, known_precision: earlier evidence about each voice, which sharpens its prior.
    """

    mean: Parameter  # [voices, dimensions]
    ownership: Float[Tensor, "states outputs voices"]
    known_total: Float[Tensor, "voices dimensions"]
    known_precision: Float[Tensor, "voices 1"]

    def __init__(self, owners: Int[Tensor, "states outputs"], weight: float) -> None:
        super().__init__(weight)
        self.register_buffer("ownership", torch.eye(int(owners.max()) + 1)[owners])

    def declare(self, states: int) -> None:
        voices = self.ownership.shape[-1]
        self.mean = PyroParam(torch.eye(voices, DIMENSIONS))
        self.register_buffer("known_total", torch.zeros(voices, DIMENSIONS))
        self.register_buffer("known_precision", torch.zeros(voices, 1))

    def prior(self, name: str) -> Prior | None:
        precision = 1 + self.known_precision
        return Prior(dist.Normal(self.known_total / precision, precision.rsqrt()).to_event(), conjugate=True)

    def model(self, observed: Tensor | None, state: Int[Tensor, "*batch steps"], **variables: Tensor) -> Tensor:
        precision, embedding = (None, None) if observed is None else (observed[..., 0], observed[..., 1:])
        precision = pyro.sample("precision", dist.Exponential(self.mean.new_ones(2)).to_event(1), obs=precision)
        spread = dist.Normal((self.ownership @ self.mean)[state], precision.rsqrt()[..., None])
        return torch.cat([precision[..., None], pyro.sample("embedding", spread.to_event(2), obs=embedding)], -1)

    def evidence(self, summary: Float[Tensor, "steps outputs 1+dimensions"]) -> Belief:
        precision, embedding = summary[:, :, None, :1], summary[:, :, None, 1:]
        by_voice = dist.Normal(self.mean, precision.rsqrt()).log_prob(embedding).sum(-1) - precision[..., 0]
        return by_voice.flatten(1) @ self.ownership.flatten(1).T

    def statistics(self, summary: Tensor, belief: Belief) -> Statistics:
        weights = torch.tensordot(belief, self.ownership, 1) * summary[..., :1]
        return {"precision": weights.sum((0, 1)), "total": torch.einsum("tov,tod->vd", weights, summary[..., 1:])}

    def update(self, statistics: Statistics) -> None:
        precision = 1 + self.known_precision + statistics["precision"][:, None]
        self.mean = (self.known_total + statistics["total"]) / precision


class Talkativeness(Stream):
    """Whether each output sounds. A lone voice is likelier to be that of whoever talks more.

    rate[voice] ~ Beta(2, 2)     sounding ~ Bernoulli(rate[owner])
    """

    rate: Parameter  # [voices]

    def declare(self, states: int) -> None:
        self.rate = PyroParam(torch.tensor([0.7, 0.3]), constraints.unit_interval)

    def prior(self, name: str) -> Prior | None:
        return Prior(dist.Beta(torch.full_like(self.rate, 2), 2.0).to_event(), conjugate=True)

    def model(self, observed: Tensor | None, state: Int[Tensor, "*batch steps"], **variables: Tensor) -> Tensor:
        sounding = dist.Bernoulli((ownership(self.rate) @ self.rate)[state])
        return pyro.sample("sounding", sounding.to_event(1), obs=observed)

    def evidence(self, summary: Float[Tensor, "steps outputs"]) -> Belief:
        return dist.Bernoulli(ownership(self.rate) @ self.rate).log_prob(summary[:, None]).sum(-1)

    def statistics(self, summary: Tensor, belief: Belief) -> Statistics:
        owned = torch.einsum("ts,sov->tov", belief, ownership(belief))
        return {"counts": owned.sum((0, 1)), "sounding": torch.einsum("tov,to->v", owned, summary)}

    def update(self, statistics: Statistics) -> None:
        self.rate = (statistics["sounding"] + 1) / (statistics["counts"] + 2)


class Continuity(Stream):
    """How alike the outputs are on either side of a step's start. They seldom swap in the middle of a syllable.

    continuity ~ Exponential(rate[swapped])
    """

    rate: Float[Tensor, " states"]

    def __init__(self, swapped: Bool[Tensor, " states"]) -> None:
        super().__init__()
        self.register_buffer("rate", torch.tensor(_CONTINUITY_RATES)[swapped.long()])

    def model(self, observed: Tensor | None, state: Int[Tensor, "*batch steps"], **variables: Tensor) -> Tensor:
        return pyro.sample("observed", dist.Exponential(self.rate[state]), obs=observed)

    def evidence(self, summary: Float[Tensor, " steps"]) -> Belief:
        return dist.Exponential(self.rate).log_prob(summary[:, None])


class LipAgreement(Stream):
    """The standardised envelope that the lips predict, and each output's. Only the talker's follows the lips.

    seen ~ N(0, I)     heard ~ N(seen, variance) for the talker, and N(0, spread) for the other voice
    """

    variance: Parameter

    def declare(self, states: int) -> None:
        self.variance = PyroParam(torch.tensor(0.7), constraints.positive)

    def _heard(self, seen: Float[Tensor, "steps mels"], talker: Float[Tensor, "*batch outputs 1"]) -> dist.Normal:
        return dist.Normal(
            talker * seen, torch.lerp(self.variance.new_tensor(_OTHER_VARIANCE), self.variance, talker).sqrt()
        )

    def model(self, observed: Tensor | None, state: Int[Tensor, "*batch steps"], **variables: Tensor) -> Tensor:
        seen, heard = (None, None) if observed is None else (observed[:, :1], observed[:, 1:])
        seen = pyro.sample("seen", dist.Normal(self.variance.new_zeros(1, MELS), 1.0).to_event(2), obs=seen)
        heard = pyro.sample("heard", self._heard(seen, ownership(seen)[state][..., :1]).to_event(2), obs=heard)
        return torch.cat([seen, heard], -2)

    def evidence(self, summary: Float[Tensor, "steps 1+outputs mels"]) -> Belief:
        seen, heard = summary[:, None, :1], summary[:, None, 1:]
        given = dist.Normal(0.0, 1.0).log_prob(seen).sum((2, 3))
        return given + self._heard(seen, ownership(seen)[..., :1]).log_prob(heard).sum((2, 3))

    def statistics(self, summary: Tensor, belief: Belief) -> Statistics:
        talker, squares = belief @ ownership(belief)[..., 0], (summary[:, 1:] - summary[:, :1]).square().mean(-1)
        return {"counts": talker.sum(), "squares": (talker * squares).sum()}

    def update(self, statistics: Statistics) -> None:
        self.variance = statistics["squares"] / statistics["counts"]


def assignment_model() -> Coupled:
    """Which of the separator's outputs is whose. Weights under one allow for steps that repeat each other."""
    rates = torch.tensor([[1 - SWAP, 0, 0, SWAP], [0, 1 - SWAP, SWAP, 0]]).repeat(2, 1)
    streams = {"sounding": Talkativeness(0.2), "lips": LipAgreement(0.15)}
    voice, continuity = Embeddings(torch.tensor(OWNERS), 1.3), Continuity(torch.arange(len(OWNERS)) >= 2)
    return Coupled(FixedChain(rates + ANY_MOVE), continuity=continuity, voice=voice, **streams).float()
