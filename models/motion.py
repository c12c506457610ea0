"""A third stream: how much the lips are moving, which a single image cannot show.

    log motion | state ~ N(mean[state], variance[state])

`declare`, `observe` and `model` are enough. The last three methods show a closed form that is written by hand.
"""

import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroParam

import pyroav as pav

REACH = 3  # frames on either side


def log_motion(lips, visible):
    lips = lips.where(visible[:, None, None], torch.nan)
    change = (lips[2 * REACH :] - lips[: -2 * REACH]).square().mean((1, 2))
    return torch.nn.functional.pad((change + 1e-4).log(), (REACH, REACH), value=torch.nan)


class Motion(pav.Stream):
    def declare(self, states):
        self.mean = PyroParam(torch.linspace(-4, 0, states))
        self.variance = PyroParam(torch.ones(states), dist.constraints.positive)
        self.set_floor("variance", 0.01)

    def observe(self, recording):
        if recording.lips is None:
            return None
        return pav.piecewise(log_motion, recording.lips, recording.lips_visible, context=REACH)

    def model(self, observed, state):
        return pyro.sample("observed", dist.Normal(self.mean[state], self.variance[state].sqrt()), obs=observed)

    def evidence(self, observed):
        return dist.Normal(self.mean, self.variance.sqrt()).log_prob(observed[:, None])

    def statistics(self, observed, belief):
        return {"counts": belief.sum(0), "sums": observed @ belief, "squares": observed**2 @ belief}

    def update(self, statistics):
        counts, sums = statistics["counts"], statistics["sums"]
        self.mean = torch.where(counts > 0, sums / counts, self.mean)
        squares = statistics["squares"] - 2 * self.mean * sums + counts * self.mean**2
        self.variance = torch.where(counts > 0, squares / counts, self.variance)


def build():
    return pav.Coupled(pav.Independent(32), audio=pav.Speech(), video=pav.Lips(factors=16), motion=Motion())
