"""MAP, variational Bayes and NUTS against a conjugate posterior, and one computed on a grid."""

import arviz as az
import numpy as np
import pyro.distributions as dist
import pytest
import torch
from scipy import special, stats

import pyroav as pav

SHAPE, RATE, FRAMES = 3.0, 2.0, 30


def one_state(rate=RATE, shape=SHAPE):
    """With no noise and one state, an inverse gamma prior on the variance is conjugate."""
    model = pav.Coupled(pav.Independent(1), audio=pav.Speech(bins=2)).double()
    model.audio.variance, model.audio.noise_variance = torch.tensor([[0.5, 3.0]]), 1e-6
    model.started.fill_(1)
    model.freeze(model.environment)
    model.set_prior("audio.variance", dist.InverseGamma(shape, rate))
    return model


CLIP = one_state().simulate(FRAMES, seed=0)
POWER = CLIP["audio"].abs().square().numpy()
EXACT = stats.invgamma(SHAPE + FRAMES, scale=RATE + POWER.sum(0))


def variational(model, clip=CLIP, method="svi", passes=300, **options):
    return pav.fit(model, clip, method, variational=True, passes=passes, learning_rate=0.05, progress=False, **options)


@pytest.fixture(scope="module")
def sampled():
    return pav.sample_parameters(one_state(), CLIP, draws=150, warmup=50, chains=2, progress=False)


def test_svi_finds_the_posterior_mode():
    model = one_state()
    model.audio.variance = torch.ones(1, 2)
    pav.fit(model, CLIP, "svi", passes=150, learning_rate=0.05, progress=False)
    np.testing.assert_allclose(
        model.audio.variance[0].detach(), (RATE + POWER.sum(0)) / (SHAPE + FRAMES + 1), rtol=0.01
    )


def test_variational_bayes_finds_the_conjugate_posterior_from_minibatches():
    draws = variational(one_state(), passes=200, batch_size=15, block=1).draws["audio.variance"][0, :, 0]
    np.testing.assert_allclose(draws.mean(0), EXACT.mean(), rtol=0.06)
    np.testing.assert_allclose(draws.std(0), EXACT.std(), rtol=0.25)


def test_nuts_finds_the_conjugate_posterior(sampled):
    summary = az.summary(sampled.to_arviz(), var_names=["audio.variance"], round_to=4)
    np.testing.assert_allclose(summary["mean"].astype(float), EXACT.mean(), rtol=0.04)
    np.testing.assert_allclose(summary["sd"].astype(float), EXACT.std(), rtol=0.2)
    assert summary["r_hat"].astype(float).max() < 1.1


def test_loo_matches_the_exact_answer_and_prefers_the_better_prior(sampled):
    shape, rate = SHAPE + FRAMES - 1, RATE + POWER.sum(0) - POWER
    exact = (stats.lomax.logpdf(POWER, shape, scale=rate) - np.log(np.pi)).sum()
    right, wrong = sampled.to_arviz(), variational(one_state(1000.0, 100.0), passes=80).to_arviz()
    loo = az.loo(right, pointwise=True)
    assert float((loo.loo_i if az.__version__.startswith("0.") else loo.elpd_i).sum()) == pytest.approx(exact, abs=0.5)
    assert list(az.compare({"wrong": wrong, "right": right}).index) == ["right", "wrong"]


def test_the_samplers_statistics_belong_to_their_draws(sampled):
    variance, found = sampled.draws["audio.variance"][:, :, 0].numpy(), sampled.sample_stats
    likelihood = (stats.expon.logpdf(POWER[:, None, None], scale=variance + 1e-6) - np.log(np.pi)).sum(0)
    prior = stats.invgamma.logpdf(variance, SHAPE, scale=RATE) + np.log(variance)  # NUTS moves the logarithm
    np.testing.assert_allclose(found["lp"], (likelihood + prior).sum(-1), rtol=1e-5)
    kinetic = found["energy"][:, 1:] + found["lp"][:, :-1]  # of a fresh momentum in two dimensions
    assert stats.kstest(kinetic.flatten(), "expon").pvalue > 1e-3
    assert found["diverging"].float().mean() < 0.05
    moved, accepted = np.diff(variance[..., 0]) != 0, found["acceptance_rate"][:, 1:].numpy()
    assert accepted[~moved].mean() < 0.3 < accepted[moved].mean()
    assert (found["n_steps"] < 2 ** found["tree_depth"]).all()


def test_divergences_are_recorded():
    model = one_state(rate=1e6)  # so far from the start that the first step size does not last
    found = pav.sample_parameters(model, CLIP, draws=10, warmup=2, chains=1, progress=False).sample_stats
    assert found["diverging"].any()


def mixture():
    model = pav.Coupled(pav.Independent(2), audio=pav.Speech(bins=2)).double()
    model.audio.noise_variance = 0.3
    model.started.fill_(1)
    model.set_prior("audio.gain", dist.LogNormal(0.0, 0.5))
    return model


def test_nuts_sums_out_the_state_as_a_grid_does():
    model, truth = mixture(), mixture()
    truth.audio.gain = 2.0
    clip, gains = truth.simulate(FRAMES, seed=0), np.linspace(0.5, 5, 500)
    variance = gains[:, None, None, None] ** 2 * model.audio.variance.detach().numpy() + 0.3
    by_state = stats.expon.logpdf(clip["audio"].abs().square()[:, None], scale=variance).sum(-1)
    weights = special.softmax(special.logsumexp(by_state, -1).sum(-1) + stats.lognorm.logpdf(gains, 0.5))
    draws = pav.sample_parameters(model, clip, draws=200, warmup=50, chains=1, progress=False).draws["audio.gain"]
    assert float(draws.mean()) == pytest.approx(weights @ gains, abs=0.06)
    assert float(draws.std()) == pytest.approx((weights @ gains**2 - (weights @ gains) ** 2) ** 0.5, rel=0.25)
    assert model.audio.gain.item() == pytest.approx(float(draws.mean()))


def test_hybrids_closed_forms_follow_the_variational_posterior():
    truth = mixture()
    truth.audio.gain = 4.0
    clip, options = truth.simulate(100, seed=0), {"frozen": ["audio.variance", "state"], "clean": False, "passes": 120}
    point, spread = mixture(), mixture()
    for model in (point, spread):  # it pulls the gain from 1 to 4, and the noise must then shrink
        model.set_prior("audio.gain", dist.LogNormal(np.log(4), 0.02))
    pav.fit(point, clip, "hybrid", learning_rate=0.05, progress=False, **options)
    variational(spread, clip, "hybrid", **options)
    torch.testing.assert_close(spread.audio.noise_variance, point.audio.noise_variance, rtol=0.3, atol=0)


def test_sampling_needs_a_prior_and_exact_evidence():
    model = pav.Coupled(pav.Independent(2), video=pav.Lips(factors=1, size=(2, 2), max_shift=1))
    with pytest.raises(pav.InputError, match="no trainable parameter has a prior"):
        pav.sample_parameters(model, model.simulate(5, seed=0))
    model.set_prior("video.mean", dist.Normal(0.0, 1.0))
    with pytest.raises(pav.InputError, match="exact evidence"):
        pav.sample_parameters(model, model.simulate(5, seed=0))
