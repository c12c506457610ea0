"""The program that Pyro's enumeration is given when no guide draws the state, as under `infer_discrete`.

Pyro would draw the continuous sites from their priors, and cannot enumerate a path that is one site. So the streams
are integrated out into their evidence, and a chain takes a site for each frame.
"""

from typing import TYPE_CHECKING, Any

import pyro
import pyro.distributions as dist
import torch
from pyro.infer.discrete import SamplePosteriorMessenger
from pyro.poutine import runtime
from pyro.poutine.condition_messenger import ConditionMessenger
from pyro.poutine.enum_messenger import EnumMessenger
from pyro.poutine.replay_messenger import ReplayMessenger
from torch import Tensor

from pyroav.parts.frames import Frames
from pyroav.parts.markov import Chain
from pyroav.parts.posterior import infer

if TYPE_CHECKING:
    from pyroav.parts.coupled import Coupled

_ENUMERATE: Any = {"enumerate": "parallel"}


def is_wanted() -> bool:
    """Whether the state is about to be enumerated, with no value coming from a guide or a condition."""
    handlers: list[Any] = runtime._PYRO_STACK
    if any(isinstance(handler, SamplePosteriorMessenger) for handler in handlers):
        return True
    given: list[Any] = [handler.trace for handler in handlers if isinstance(handler, ReplayMessenger)]
    given += [handler.data for handler in handlers if isinstance(handler, ConditionMessenger)]
    return any(isinstance(one, EnumMessenger) for one in handlers) and not any("state" in (one or ()) for one in given)


def program(model: "Coupled", data: Frames, plate: pyro.plate) -> dict[str, Tensor]:
    """Returns the observations and the state. Any other variable is at its posterior's likeliest value."""
    posterior = infer(model, data)
    evidence, frames = posterior.beliefs["state"].evidence, torch.arange(len(data), device=data.index.device)
    found = {name: belief.probs.argmax(1) for name, belief in posterior.discrete.items() if name != "state"}
    found |= {name: moments.mean for name, moments in posterior.moments.items()} | data.values
    pyro.factor("others", posterior.pointwise_bound.sum() - posterior.beliefs["state"].log_evidence.sum())
    if not isinstance(model.state, Chain):
        with pyro.poutine.infer_config(config_fn=lambda _: _ENUMERATE):
            state = model.state.model("state", data.lengths, plate, **model.inputs_of("state", data))
        with plate:
            pyro.factor("evidence", evidence[frames, state])
        return found | {"state": state}
    paths = model.state.paths(data.lengths, **model.inputs_of("state", data))
    rows, state, values = paths.chain.rows(), frames[0], []
    for frame in pyro.markov(range(len(data))):
        start = rows(frames[0] if paths.chain.first_frames[frame] else state, frames[frame])
        state = pyro.sample(f"state_{frame}", dist.Categorical(logits=start), infer=_ENUMERATE)
        values.append(state if paths.emits is None else paths.emits[state])
        pyro.factor(f"evidence_{frame}", evidence[frame, values[-1]])
    if any(value.numel() > 1 for value in values):  # Pyro is still enumerating
        return found
    return found | {"state": pyro.deterministic("state", torch.stack([value.reshape(()) for value in values]))}
