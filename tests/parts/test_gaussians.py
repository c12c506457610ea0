"""Continuous dynamics, and latent variables above the frame, against dense Gaussians."""

import itertools

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro.distributions import constraints
from pyro.nn import PyroParam, PyroSample
from toys import scrambled

import pyroav as pav
from pyroav.parts.coupled import seeded
from pyroav.tasks.checkpoints import Checkpoint

SIZE, OUTPUTS = 2, 3


class Linear(pav.Stream):
    def __init__(self, latent):
        super().__init__()
        self.latent = latent

    def declare(self, states):
        self.loadings = PyroParam(torch.ones(OUTPUTS, SIZE).tril())
        self.mean = PyroParam(torch.linspace(-1, 1, states)[:, None].repeat(1, OUTPUTS))
        self.scale = PyroParam(torch.full((OUTPUTS,), 0.5), constraints.positive)

    def model(self, observed, state, latent):
        mean = latent @ self.loadings.T + self.mean[state]
        return pyro.sample("observed", dist.Normal(mean, self.scale).to_event(1), obs=observed)


def build(latent, states=1, seed=0):
    return scrambled(pav.Coupled(pav.Markov(states), rows=Linear(latent)), seed, 0.2)


def dense_chain(chain, regimes):
    """The mean and covariance of a whole path."""
    frames = len(regimes)
    links = torch.block_diag(0 * chain.dynamics[0], *chain.dynamics[regimes[1:]]).roll(-SIZE, 1)
    spread = (torch.eye(frames * SIZE) - links).inverse()
    noise = torch.block_diag(torch.eye(SIZE).double(), *chain.noise[regimes[1:]])
    return spread @ torch.cat([0 * chain.drift[0], *chain.drift[regimes[1:]]]), spread @ noise @ spread.T


def conditioned(stream, mean, covariance, rows, states):
    """The log evidence, and the latent's posterior mean and covariance, from the rows that are there."""
    seen = ~rows.isnan().flatten()
    loadings = torch.block_diag(*[stream.loadings] * len(rows))[seen]
    total = loadings @ covariance @ loadings.T + stream.scale.square().repeat(len(rows))[seen].diag()
    error = (rows - stream.mean[states]).flatten()[seen] - loadings @ mean
    gain = covariance @ loadings.T @ total.inverse()
    evidence = dist.MultivariateNormal(0 * error, total).log_prob(error)
    return evidence, mean + gain @ error, covariance - gain @ loadings @ covariance


@given(st.integers(0, 99), st.lists(st.integers(1, 9), min_size=1, max_size=3))
@torch.no_grad()
def test_smoothing_is_the_dense_gaussian_s(seed, lengths):
    model = build(pav.LinearGaussian(SIZE), seed=seed)
    clips = [model.simulate(length, seed + length) for length in lengths]
    clips[0]["rows"][2:4] = torch.nan
    posterior, expected = model.infer(clips), []
    for clip in clips:
        zeros = torch.zeros(len(clip["rows"]), dtype=torch.long)
        expected.append(conditioned(model.rows, *dense_chain(model.rows.latent, zeros), clip["rows"], zeros))
    evidence, means, covariances = zip(*expected, strict=True)
    assert posterior.bound * sum(lengths) == pytest.approx(float(sum(evidence)))
    torch.testing.assert_close(posterior.moments["latent"].mean.flatten(), torch.cat(means))
    torch.testing.assert_close(posterior.moments["latent"].variance.flatten(), torch.block_diag(*covariances).diag())


@given(st.integers(0, 9))
@torch.no_grad()
def test_the_switching_bound_is_under_the_evidence_and_exact_once_the_states_are_plain(seed):
    model = build(pav.LinearGaussian(SIZE, switching=True), 2, seed)
    for apart, gap in ((1, np.inf), (40, 1e-6)):
        model.rows.mean = apart * model.rows.mean
        rows, terms = model.simulate(5, seed)["rows"], []
        for path in torch.tensor(list(itertools.product((0, 1), repeat=5))):
            evidence = conditioned(model.rows, *dense_chain(model.rows.latent, path), rows, path)[0]
            terms.append(evidence + model.state.paths([5]).log_prob(path))
        shortfall = torch.stack(terms).logsumexp(0) / 5 - model.infer({"rows": rows}).refined(20).bound
        assert -1e-9 < shortfall < gap


@given(st.integers(0, 99), st.sampled_from(["clip", "talker"]))
@torch.no_grad()
def test_a_shared_vector_s_posterior_is_the_dense_gaussian_s(seed, per):
    model = build(pav.Gaussian(SIZE, per), seed=seed)
    clips = [model.simulate(length, seed + length) for length in (3, 1, 4)]
    labelled = [clip | {"talker": name} for clip, name in zip(clips, ["anna", "ben", "anna"], strict=True)]
    posterior, total = model.infer(labelled if per == "talker" else clips), 0
    for group in ([0, 2], [1]) if per == "talker" else ([0], [1], [2]):
        rows = torch.cat([clips[number]["rows"] for number in group])
        prior = model.rows.latent.variance * torch.eye(SIZE).double().repeat(len(rows), len(rows))
        evidence, mean, _ = conditioned(model.rows, 0 * prior[0], prior, rows, [0] * len(rows))
        torch.testing.assert_close(posterior.moments["latent"].mean[[0, 3, 4][group[0]]], mean[:SIZE])
        total += evidence
    assert posterior.bound * 8 == pytest.approx(float(total))


LATENTS = {
    "chain": lambda: pav.LinearGaussian(SIZE),
    "switching": lambda: pav.LinearGaussian(SIZE, switching=True),
    "clip": lambda: pav.Gaussian(SIZE),
}


@pytest.mark.parametrize("kind", LATENTS)
def test_the_check_passes_with_every_m_step_tested(kind):
    model = build(LATENTS[kind](), 2)
    report = pav.check(model)
    assert report, report
    assert {finding.subject for finding in report.findings if finding.status == "passed"} >= set(model.trainable)


def test_the_check_catches_a_smoother_that_forgets_its_uncertainty():
    class Certain(pav.LinearGaussian):
        def statistics(self, belief):
            means = belief.pair_means[~belief.first]
            return {"pairs": (means.T @ means)[None]}

    assert "M-step" in {finding.check for finding in pav.check(build(Certain(SIZE), 2)).failures}


@pytest.mark.parametrize("kind", LATENTS)
@pytest.mark.parametrize("method", ["em", "stepwise", "svi", "hybrid"])
def test_every_engine_raises_the_bound(kind, method):
    truth = build(LATENTS[kind](), 2)
    clips = [truth.simulate(40, seed) for seed in range(4)]
    model = pav.Coupled(pav.Markov(2), rows=Linear(LATENTS[kind]()))
    if (kind, method) == ("clip", "stepwise"):
        with pytest.raises(pav.InputError, match="stepwise EM cannot"):
            pav.fit(model, clips, method)
        return
    options = {"by_gradient": "rows.latent"} if method == "hybrid" else {}
    fit = pav.fit(model, clips, method, passes=8, initialise=False, **options)
    bounds = [step.bound for step in fit.history]
    assert bounds[-1] > bounds[0]
    assert method != "em" or np.diff(bounds).min() > -1e-5
    assert fit.to_arviz(draws=2).posterior["latent"].shape == (1, 2, 160, SIZE)


def test_the_loadings_on_a_clip_s_vector_do_not_start_at_zero():
    truth = build(pav.Gaussian(SIZE, scale=3))
    clips = [truth.simulate(20, seed) for seed in range(12)]
    fit = pav.fit(pav.Coupled(pav.Markov(1), rows=Linear(pav.Gaussian(SIZE))), clips, passes=15)
    assert fit.model.infer(clips).bound > truth.infer(clips).bound - 0.1


def test_inference_settles_with_one_state_and_two_variables():
    class Twice(Linear):
        def model(self, observed, state, latent, other):
            return super().model(observed, state, latent + other)

    (stream := Twice(pav.LinearGaussian(SIZE))).other = pav.Gaussian(SIZE, scale=3)
    posterior = (model := pav.Coupled(pav.Independent(1), rows=stream)).infer(model.simulate(30, 0))
    assert posterior.refined(50).bound - posterior.bound < 0.1


@pytest.mark.parametrize("how", ["ignored", "missing"])
def test_switching_dynamics_that_nothing_observes_say_nothing_of_the_state(how):
    model = pav.Coupled(pav.Markov(2), rows=Linear(LATENTS["switching"]()), level=pav.Features(1))
    model.rows.latent.noise = torch.tensor([0.01, 1])[:, None, None] * torch.eye(SIZE)
    clip = model.simulate(40, 0)
    if how == "ignored":
        model.rows.weight = 0
    else:
        clip["rows"][1:] = torch.nan
    torch.testing.assert_close(
        model.infer(clip).probs["state"][1:],
        model.infer({"level": clip["level"]}).probs["state"][1:],
        atol=1e-3,
        rtol=0,
    )


def test_a_checkpoint_holds_no_evidence_about_a_chain_and_resumes(tmp_path):
    sizes, truth = [], build(pav.LinearGaussian(SIZE))
    for frames in (50, 500):
        store, clip = Checkpoint(tmp_path / f"{frames}.checkpoint", seconds=0), truth.simulate(frames, 0)
        first, again = (pav.fit(build(pav.LinearGaussian(SIZE)), clip, passes=3, checkpoint=store) for _ in range(2))
        assert again.bound == first.bound
        sizes.append((tmp_path / f"{frames}.checkpoint").stat().st_size)
    assert sizes[1] < sizes[0] + 200


def test_compare_leaves_out_the_engine_that_cannot_fit_it():
    model = build(pav.Gaussian(SIZE), 2)
    assert list(pav.compare(model, model.simulate(60, 0), passes=1, progress=False).fits) == ["em", "svi", "hybrid"]


def test_dynamics_that_grow_survive_a_long_gap():
    model = build(pav.LinearGaussian(SIZE)).float()
    rows = torch.cat([model.simulate(5, 0)["rows"], torch.full((2000, OUTPUTS), torch.nan)])
    model.rows.latent.dynamics = 1.05 * torch.eye(SIZE)
    assert np.isfinite(model.infer({"rows": rows}).bound)


def test_the_dynamics_are_recovered():
    truth = build(pav.LinearGaussian(SIZE))
    truth.rows.latent.dynamics = 0.95 * torch.tensor([[0.8, -0.6], [0.6, 0.8]])
    model = pav.Coupled(pav.Independent(1), rows=Linear(pav.LinearGaussian(SIZE)))
    pav.fit(model, truth.simulate(1500, 0), passes=30, tolerance=0)
    pole = torch.linalg.eigvals(model.rows.latent.dynamics[0].detach())[0]
    assert (pole.real, pole.imag.abs()) == pytest.approx((0.76, 0.57), abs=0.03)


class Coloured(pav.Stream):
    def declare(self, states):
        self.colour = pav.Gaussian(80, "talker", diagonal=True)
        self.power = PyroParam(torch.logspace(0, 3, states)[:, None].repeat(1, 80), constraints.positive)

    def model(self, observed, state, colour):
        return pyro.sample("observed", pav.ComplexNormal(0, self.power[state] * colour.exp()).to_event(1), obs=observed)


def test_a_talker_s_colour_is_found_through_a_nonlinear_program():
    model = pav.Coupled(pav.Markov(2), audio=Coloured())
    with seeded(0), torch.no_grad():
        drawn = model.model(300)
        found = model.infer({"audio": drawn["audio"]}).moments["colour"]
    errors = (found.mean[0] - drawn["colour"][0]) / found.variance[0].sqrt()
    assert 0.7 < errors.square().mean() < 1.5
    report = pav.check(model)
    assert report, report


class Pooled(pav.Stream):
    def declare(self, states):
        self.spread = PyroSample(dist.LogNormal(0.0, 2.0))
        self.means = PyroSample(lambda self: dist.Normal(torch.zeros(30), self.spread).to_event(1))

    def model(self, observed, state):
        return pyro.sample("observed", dist.Normal(self.means, 0.5).to_event(1), obs=observed)


def test_a_global_site_is_drawn_once_and_its_prior_follows_its_scale():
    with seeded(0):
        model, means = pav.Coupled(pav.Independent(1), rows=Pooled()), 3 * torch.randn(30)
        fit = pav.fit(model, {"rows": means + 0.5 * torch.randn(100, 30)}, batch_size=25, passes=60)
    assert fit.draws["rows.spread"].mean() == pytest.approx(means.std().item(), rel=0.15)
    assert fit.draws["rows.means"].std(1).mean() == pytest.approx(0.05, rel=0.3)
    report = pav.check(model)
    assert report, report


def test_a_prior_follows_a_parameter_or_is_refused():
    model = build(pav.Gaussian(SIZE), 2)
    with pytest.raises(pav.InputError, match="would not follow it"):
        model.set_prior("rows.mean", dist.Normal(0.0, model.rows.scale))
    model.set_prior("rows.mean", lambda rows: dist.Normal(0.0, rows.scale))
    before, model.rows.scale = model.log_prior() - dist.Normal(0.0, model.rows.scale).log_prob(model.rows.mean).sum(), 7
    assert (model.log_prior() - before).item() == pytest.approx(
        dist.Normal(0.0, 7.0).log_prob(model.rows.mean).sum().item()
    )
    with pytest.raises(pav.InputError, match="prior"):
        pav.fit(model, model.simulate(9, 0), "em", frozen="rows.mean")
