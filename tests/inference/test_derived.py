"""Closed forms that are derived from a program, and the automatic guide."""

import copy
import pickle

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.distributions import constraints
from pyro.nn import PyroParam
from sklearn.mixture import GaussianMixture
from torch import nn

import pyroav as pav
from pyroav.parts.coupled import seeded

STATES = 3


def stream(distribution, inputs=None, **parameters):
    """Each parameter is a shape, in which "S" stands for the states, and then perhaps a constraint."""

    def declare(self, states):
        for name, shape in parameters.items():
            *shape, constraint = shape if shape and not isinstance(shape[-1], int | str) else (*shape, constraints.real)
            free = torch.randn([states if size == "S" else size for size in shape])
            free = free * 0.3 if constraint is not constraints.real else free
            setattr(self, name, PyroParam(torch.distributions.transform_to(constraint)(free), constraint))

    def model(self, observed, state, **given):
        return pyro.sample("observed", distribution(self, state, **given), obs=observed)

    return type("Mine", (pav.Stream,), {"declare": declare, "model": model, "inputs": inputs or {}})()


POSITIVE, X = constraints.positive, {"x": pav.Given((2,))}
SOLVED = {
    "shared scale": lambda: stream(lambda p, s: dist.Normal(p.mean[s], p.scale), mean=("S",), scale=(POSITIVE,)),
    "variances": lambda: stream(
        lambda p, s: dist.Normal(p.mean[s], p.variance.sqrt()[s]).to_event(1),
        mean=("S", 2),
        variance=("S", 2, POSITIVE),
    ),
    "log scale": lambda: stream(
        lambda p, s: dist.Normal(p.mean, p.log_scale[s, None].exp()).to_event(1), mean=(2,), log_scale=("S",)
    ),
    "covariances": lambda: stream(
        lambda p, s: dist.MultivariateNormal(p.mean[s], p.covariance[s]),
        mean=("S", 2),
        covariance=("S", 2, 2, constraints.positive_definite),
    ),
    "shared regression": lambda: stream(
        lambda p, s, x: dist.Normal(x @ p.weights + p.mean[s], p.scale[s]).to_event(1),
        X,
        weights=(2, 3),
        mean=("S", 3),
        scale=("S", 3, POSITIVE),
    ),
    "correlated regression": lambda: stream(
        lambda p, s, x: dist.MultivariateNormal(x @ p.weights + p.mean[s], scale_tril=p.root[s]),
        X,
        weights=(2, 2),
        mean=("S", 2),
        root=("S", 2, 2, constraints.lower_cholesky),
    ),
    "elementwise regression": lambda: stream(
        lambda p, s, x: dist.Normal(p.slope[s] * x + p.mean, p.scale).to_event(1),
        X,
        slope=("S", 2),
        mean=(2,),
        scale=(2, POSITIVE),
    ),
    "complex": lambda: stream(lambda p, s: pav.ComplexNormal(0, p.power[s]).to_event(1), power=("S", 3, POSITIVE)),
    "categorical": lambda: stream(lambda p, s: dist.Categorical(p.probs[s]), probs=("S", 3, constraints.simplex)),
    "categorical logits": lambda: stream(
        lambda p, s: dist.Categorical(logits=p.logits[s]).to_event(1), logits=("S", 2, 3)
    ),
    "bernoulli": lambda: stream(lambda p, s: dist.Bernoulli(logits=p.logits[s]).to_event(1), logits=("S", 4)),
    "poisson": lambda: stream(lambda p, s: dist.Poisson(p.rate[s]).to_event(1), rate=("S", 2, POSITIVE)),
    "gamma": lambda: stream(lambda p, s: dist.Gamma(p.a[s], p.b[s]), a=("S", POSITIVE), b=("S", POSITIVE)),
    "gamma of one shape": lambda: stream(lambda p, s: dist.Gamma(p.a, p.b[s]), a=(POSITIVE,), b=("S", POSITIVE)),
    "gamma of one rate": lambda: stream(lambda p, s: dist.Gamma(p.a[s], p.b), a=("S", POSITIVE), b=(POSITIVE,)),
}


def built(make, seed=0):
    with seeded(seed):
        model = pav.Coupled(pav.Markov(STATES), mine=make())
        return model, model.simulate(300, inputs={"x": 3 + torch.randn(300, 2)} if model.mine.inputs else None)


@pytest.mark.parametrize("name", SOLVED)
def test_a_standard_family_trains_by_em_and_its_forms_agree_with_autograd(name):
    model, clip = built(SOLVED[name])
    report = pav.check(model, clip)
    assert report, report
    passed = {(finding.check, finding.subject) for finding in report.findings if finding.status == "passed"}
    assert passed >= {("evidence", "mine"), *(("M-step", parameter) for parameter in model.names("mine"))}
    fit = pav.fit(model, clip, passes=4)
    assert fit.method == "em"
    assert np.diff([step.bound for step in fit.history]).min() > -1e-5


def test_an_iteration_is_scikit_learn_s():
    with seeded(0):
        model = pav.Coupled(pav.Independent(STATES), mine=SOLVED["covariances"]()).double()
    rows, mine = model.simulate(400, seed=1)["mine"], model.mine
    with torch.no_grad():
        start = {
            "weights_init": model.state.probs,
            "means_init": mine.mean,
            "precisions_init": mine.covariance.inverse(),
        }
        peer = GaussianMixture(
            STATES, reg_covar=0, max_iter=1, tol=1e9, **{k: v.numpy().copy() for k, v in start.items()}
        )
    with pytest.warns(match="did not converge"):
        peer.fit(rows.numpy())
    pav.fit(model, {"mine": rows}, passes=1, initialise=False)
    np.testing.assert_allclose(mine.mean.detach(), peer.means_, atol=1e-9)
    np.testing.assert_allclose(mine.covariance.detach(), peer.covariances_, atol=1e-9)


@pytest.mark.parametrize(
    ("make", "unsolved"),
    [
        (lambda: stream(lambda p, s: dist.Normal(p.a[s] * p.b, p.scale), a=("S",), b=(), scale=(POSITIVE,)), "a b"),
        (lambda: stream(lambda p, s: dist.Normal(p.a[s], p.a[s].exp()), a=("S",)), "a"),
        (lambda: stream(lambda p, s: dist.Normal(p.a[s], 0.1 + p.scale), a=("S",), scale=(POSITIVE,)), "scale"),
        (lambda: stream(lambda p, s: dist.Poisson(p.a[s] + p.b), a=("S", POSITIVE), b=(POSITIVE,)), "a b"),
        (lambda: stream(lambda p, s, x: dist.Normal(p.a[s] + x.clamp(max=3000).sum(-1), 1.0), X, a=("S",)), "a"),
        (lambda: stream(lambda p, s: dist.StudentT(3.0, p.a[s]), a=("S",)), "a"),
    ],
)
def test_what_only_looks_standard_learns_by_gradient(make, unsolved):
    model, clip = built(make)
    lacking = pav.inference.em.without_closed_form(model, model.frames(clip))
    assert set(lacking) == {f"mine.{name}" for name in unsolved.split()}
    report = pav.check(model, clip)
    assert report, report


class TwoSites(pav.Stream):
    inputs = X

    def declare(self, states):
        self.linear, self.rate = nn.Linear(2, 1), PyroParam(torch.arange(1.0, states + 1), POSITIVE)

    def model(self, observed, state, x):
        level, count = (None, None) if observed is None else observed.unbind(1)
        level = pyro.sample("level", dist.Normal(self.linear(x)[:, 0], 1.0), obs=level)
        return torch.stack([level, pyro.sample("count", dist.Poisson(self.rate[state]), obs=count)], -1)


def test_several_sites_and_a_linear_layer_are_solved_and_survive_pickling():
    model, clip = built(TwoSites)
    assert pav.fit(model, clip, passes=1).method == "em"
    expected = np.linalg.lstsq(np.c_[clip["x"], np.ones(300)], clip["mine"][:, 0].numpy(), rcond=None)[0]
    np.testing.assert_allclose(
        np.r_[model.mine.linear.weight.detach()[0], model.mine.linear.bias.detach()], expected, atol=1e-4
    )
    assert pickle.loads(pickle.dumps(model)).infer(clip).bound == model.infer(clip).bound


@pytest.mark.parametrize(("name", "value"), [("poisson", -1), ("categorical", 3), ("categorical", 1.5), ("gamma", 0)])
def test_one_impossible_frame_is_named(name, value):
    model, clip = built(SOLVED[name])
    clip["mine"] = clip["mine"].float()
    clip["mine"][50] = value
    with pytest.raises(pav.InputError, match=r"^mine.*(frame 50|support)"):
        pav.fit(model, clip)


def test_a_masked_site_is_traced():
    def masked(self, observed, state):
        with pyro.poutine.mask(mask=True if observed is None else observed > -900):
            return pyro.sample("observed", dist.Normal(self.mean[state], self.scale), obs=observed)

    model, clip = built(SOLVED["shared scale"])
    type(model.mine).model = masked
    assert pav.fit(model, clip, passes=0).method == "hybrid"


def test_a_hand_written_form_wins():
    model, clip = built(SOLVED["shared scale"])
    type(model.mine).evidence = lambda self, observed: torch.full((len(observed), STATES), -7.0)
    assert model.infer(clip).bound == pytest.approx(-7)


def test_a_state_of_one_frame_cannot_collapse_and_is_reported_dead():
    model, clip = built(SOLVED["variances"])
    clip["mine"][5] = 100
    fit = pav.fit(model, clip, passes=5)
    assert len(fit.dead_states) == 1
    assert fit.floors_hit == {"mine.variance": 2}


class Factors(pav.Stream):
    def declare(self, states):
        self.mean, self.loadings = PyroParam(torch.randn(states, 2)), PyroParam(torch.randn(2, 4))

    def model(self, observed, state):
        factors = pyro.sample("factors", dist.Normal(self.mean[state], 1.0).to_event(1))
        return pyro.sample("observed", dist.Normal(factors @ self.loadings, 0.3).to_event(1), obs=observed)

    def exact(self, rows):
        covariance = self.loadings.T @ self.loadings + 0.09 * torch.eye(4)
        return dist.MultivariateNormal(self.mean @ self.loadings, covariance).log_prob(rows[:, None])


class Outliers(pav.Stream):
    def declare(self, states):
        self.mean = PyroParam(torch.randn(states))

    def model(self, observed, state):
        wild = pyro.sample("wild", dist.Bernoulli(0.25))
        return pyro.sample("observed", dist.Normal(self.mean[state], 1 + 4 * wild), obs=observed)

    def exact(self, rows):
        return sum(p * dist.Normal(self.mean, s).log_prob(rows[:, None]).exp() for p, s in ((0.75, 1), (0.25, 5))).log()


class Overdispersed(pav.Stream):
    def declare(self, states):
        self.rate = PyroParam(torch.linspace(10, 100, states), POSITIVE)

    def model(self, observed, state):
        gain = pyro.sample("gain", dist.Gamma(5.0, 5.0))
        return pyro.sample("observed", dist.Poisson(self.rate[state] * gain), obs=observed)

    def exact(self, rows):
        return dist.GammaPoisson(5.0, 5 / self.rate).log_prob(rows[:, None])


class Unguided(pav.Speech):
    def __init__(self):
        super().__init__(40)

    model, guide = pav.Speech.model, pav.Stream.guide

    def exact(self, rows):
        return pav.Speech.evidence(self, self.summarise(rows))


@pytest.mark.parametrize(("make", "gap"), [(Factors, 1e-5), (Outliers, 1e-5), (Unguided, 1e-4), (Overdispersed, 0.03)])
def test_the_automatic_guide_reaches_the_exact_evidence(make, gap):
    model, clip = built(make)
    with seeded(0), torch.no_grad():
        posterior = model.double().infer(clip)
        shortfall = model.mine.exact(posterior.data.values["mine"]) - posterior.evidence("mine", "state")
    assert shortfall.mean().abs() < gap
    report = pav.check(model)
    assert report, report


def test_a_stream_with_no_guide_trains():
    truth, clip = built(Factors)
    model = copy.deepcopy(truth)
    model.mine.loadings = 0.5 * truth.mine.loadings
    fit = pav.fit(model, clip, passes=12, initialise=False)
    assert fit.history[0].bound + 0.5 < fit.bound > truth.infer(clip).bound - 0.5
