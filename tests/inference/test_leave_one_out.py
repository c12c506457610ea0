"""A log likelihood is exported only where LOO is valid, and a fit says why not."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.nn import PyroSample

import pyroav as pav
from pyroav.inference import leave_one_out

CLIP = {"x": torch.randn(30, 1, generator=torch.Generator().manual_seed(0))}


def with_prior(stream=None, state=None):
    model = pav.Coupled(state or pav.Independent(2), x=stream or pav.Features(1))
    model.set_prior("x.mean", dist.Normal(0.0, 2.0))
    return model


def variational(model, **options):
    return pav.fit(model, CLIP, "svi", variational=True, passes=1, progress=False, **options)


def test_a_parameter_learned_as_a_point_is_named_even_if_it_is_frozen_afterwards():
    fit = variational(with_prior())
    fit.model.freeze(["state", "x.variance"])
    assert "point estimates remain (state.probs, x.variance)" in repr(fit)


def test_a_point_from_an_earlier_fit_counts_until_it_is_frozen():
    model = with_prior()
    variational(model)
    options = {"draws": 2, "warmup": 0, "chains": 1, "progress": False}
    doubtful = pav.sample_parameters(model, CLIP, **options).to_arviz()
    assert not hasattr(doubtful, "log_likelihood")
    assert "state.probs, x.variance" in doubtful.posterior.attrs["why_no_loo"]
    model.freeze(["state", "x.variance"])
    assert hasattr(pav.sample_parameters(model, CLIP, **options).to_arviz(), "log_likelihood")


def test_parameters_that_are_held_are_no_obstacle_but_stopping_early_is():
    [found] = variational(with_prior(state=pav.Independent(1)), frozen="x.variance").why_no_loo
    assert "more passes" in found


@pytest.mark.parametrize("ratio", [0.1, 1.0, 5.0])
def test_the_relative_variance_is_that_of_the_draws_over_the_conjugate_posteriors(ratio):
    model = with_prior(state=pav.Independent(1))
    noise = torch.randn(1, 50, 1, 1, generator=torch.Generator().manual_seed(0))
    draws = {"x.mean": 0.3 + noise / noise.std() * (ratio / (30 + 1 / 4)) ** 0.5}
    assert leave_one_out.relative_variance(model.infer(CLIP), draws) == pytest.approx(ratio, rel=1e-2)
    assert bool(leave_one_out.unsettled(model.infer(CLIP), draws)) == (ratio != 1)


class Autoregressive(pav.Stream):
    inputs = {"past": pav.Past(1, shape=(1,))}  # noqa: RUF012

    def declare(self, states):
        self.mean = PyroSample(dist.Normal(0.0, 1.0))

    def model(self, observed, state, past):
        return pyro.sample("observed", dist.Normal(self.mean * past[:, 0], 1.0).to_event(1), obs=observed)


class Drifting(pav.Stream):
    def declare(self, states):
        self.mean, self.drift = PyroSample(dist.Normal(0.0, 1.0)), pav.LinearGaussian(1)

    def model(self, observed, state, drift):
        return pyro.sample("observed", dist.Normal(self.mean + drift, 1.0).to_event(1), obs=observed)


@pytest.mark.parametrize(
    ("stream", "frames", "reason"),
    [
        (pav.Features(1, weight=0.5), 30, "weight of x"),
        (Autoregressive(), 30, "x takes observations as inputs"),
        (Drifting(), 30, "only bounded"),
        (pav.Features(1), 3000, "only a sample"),
    ],
)
def test_inexact_terms_are_an_obstacle(stream, frames, reason):
    model = with_prior(stream)
    [found] = leave_one_out.obstacles(model.infer(CLIP), ["x.mean"], model.trainable, frames)
    assert reason in found
