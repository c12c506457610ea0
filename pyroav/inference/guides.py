"""Other guides for SVI. Each replaces the state's closed-form evidence, and keeps the streams' own guides."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pyroav.parts import Coupled, Frames, Posterior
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
        belief = posterior.model.state.posterior(self.evidence(posterior), posterior.data.lengths)
        return Posterior(posterior.model, posterior.data, posterior.beliefs | {"state": belief}, posterior.summaries)


def _softened(posterior: Posterior) -> Float[Tensor, "frames states"]:
    evidence = posterior.beliefs["state"].evidence
    return (evidence - evidence.amax(1, keepdim=True)).clamp_min(-_SHARPEST)


class FreeGuide(StateGuide):
    """One free parameter for each frame and state, started at the closed form."""

    def __init__(self, model: Coupled, data: Frames) -> None:
        super().__init__()
        self.logits = nn.Parameter(_softened(model.infer(data)) / _SHARPEST)

    def evidence(self, posterior: Posterior) -> Float[Tensor, "frames states"]:
        return _SHARPEST * self.logits[posterior.data.index]


class AmortisedGuide(StateGuide):
    """A small network from the leading principal components of each stream's features to evidence about the state.

    It first learns to imitate the closed form, because a random start would send every frame to the same few states.
    """

    def __init__(self, model: Coupled, data: Frames, components: int = 32, hidden: int = 128) -> None:
        super().__init__()
        inputs = model.started.new_zeros(len(data), len(data.values), components)
        with torch.no_grad():
            for column, (name, present) in enumerate(data.present.items()):
                features = model.streams[name].features(data.values[name][present])
                inputs[present, column] = principal_components(features, components)[0]
        self.inputs = inputs.flatten(1)
        layers = nn.Linear(self.inputs.shape[1], hidden), nn.Tanh(), nn.Linear(hidden, model.state.size)
        self.network = nn.Sequential(*layers).to(inputs)
        target, optimiser = _softened(model.infer(data)).softmax(1), torch.optim.Adam(self.parameters(), 0.01)
        for _ in range(200):
            rows = torch.randint(len(data), (256,))
            nn.functional.cross_entropy(self.network(self.inputs[rows]), target[rows]).backward()
            optimiser.step()
            optimiser.zero_grad()

    def evidence(self, posterior: Posterior) -> Float[Tensor, "frames states"]:
        return self.network(self.inputs[posterior.data.index])


GUIDES = {"closed": None, "free": FreeGuide, "amortised": AmortisedGuide}
