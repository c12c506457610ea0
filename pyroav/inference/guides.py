"""Other guides for SVI. Each replaces the state's closed-form evidence, and keeps the streams' own guides."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pyroav.inference.corpus import Corpus
from pyroav.inference.survey import Survey
from pyroav.parts import Frames, Posterior
from pyroav.parts.part import register_with_pyro
from pyroav.parts.sprite import principal_components

_SHARPEST = 10.0  # nats; a sharper start would leave the other states without gradient


class StateGuide(nn.Module):
    """Learned evidence about the state, which the state's prior turns into a posterior."""

    def evidence(self, posterior: Posterior) -> Float[Tensor, "frames states"]:
        raise NotImplementedError

    def forward(self, posterior: Posterior) -> Posterior:
        """The closed-form `posterior`, with this guide's belief about the state in place of its own."""
        register_with_pyro(self)
        model, data = posterior.model, posterior.data
        belief = model.state.posterior(self.evidence(posterior), data.lengths, **model.inputs_of("state", data))
        return Posterior(posterior.model, posterior.data, posterior.beliefs | {"state": belief}, posterior.summaries)


def _softened(evidence: Float[Tensor, "frames states"]) -> Float[Tensor, "frames states"]:
    return (evidence - evidence.amax(1, keepdim=True)).clamp_min(-_SHARPEST)


class FreeGuide(StateGuide):
    """One free parameter for each frame and state, started at the closed form."""

    def __init__(self, corpus: Corpus) -> None:
        super().__init__()
        self.logits = nn.Parameter(_softened(Survey.fresh(corpus).evidence["state"]) / _SHARPEST)

    def evidence(self, posterior: Posterior) -> Float[Tensor, "frames states"]:
        return _SHARPEST * self.logits[posterior.data.index]


class AmortisedGuide(StateGuide):
    """A small network from the leading principal components of each stream's features to evidence about the state.

    It first learns to imitate the closed form, because a random start would send every frame to the same few states.
    """

    def __init__(self, corpus: Corpus, components: int = 32, hidden: int = 128) -> None:
        super().__init__()
        model, data = corpus.model, corpus.data
        self.inputs = _components(corpus, components)
        layers = nn.Linear(self.inputs.shape[1], hidden), nn.Tanh(), nn.Linear(hidden, model.state.size)
        self.network = nn.Sequential(*layers).to(self.inputs)
        target = _softened(Survey.fresh(corpus).evidence["state"]).softmax(1)
        optimiser = torch.optim.Adam(self.parameters(), 0.01)
        for _ in range(200):
            rows = torch.randint(len(data), (256,))
            nn.functional.cross_entropy(self.network(self.inputs[rows]), target[rows]).backward()
            optimiser.step()
            optimiser.zero_grad()

    def evidence(self, posterior: Posterior) -> Float[Tensor, "frames states"]:
        return self.network(self.inputs[posterior.data.index])


@torch.no_grad()
def _components(corpus: Corpus, count: int) -> Float[Tensor, "frames streams*count"]:
    """Each stream's principal components. Those of a long corpus are found on its sample."""
    inputs = corpus.model.started.new_zeros(len(corpus.data), len(corpus.seen), count)

    def features(name: str, frames: Frames) -> Float[Tensor, "present features"]:
        return corpus.model.streams[name].features(frames.values[name][frames.present[name]])

    for column, name in enumerate(corpus.seen):
        scores, loadings = principal_components(sampled := features(name, corpus.sample), count)
        if corpus.whole:
            inputs[corpus.data.present[name], column] = scores
            continue
        mean, axes = sampled.mean(0), torch.linalg.pinv(loadings).T
        for rows, chunk in corpus.chunks():
            if chunk.present[name].any():
                inputs[rows][chunk.present[name], column] = (features(name, chunk) - mean) @ axes
    return inputs.flatten(1)


GUIDES = {"closed": None, "free": FreeGuide, "amortised": AmortisedGuide}
