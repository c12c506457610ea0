from itertools import product

import numpy as np
import pytest
import torch
from pyro import poutine
from scipy.linalg import block_diag
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from pyroav.envelopes import BayesianFusion, SigmaPi
from pyroav.envelopes.cepstra import squared_error
from pyroav.envelopes.fusion import SNRS, WEIGHTS, TunedWeight, blend, noise_sweep
from pyroav.parts.coupled import seeded


@pytest.fixture(scope="module")
def pairs():
    rng = np.random.default_rng(0)
    vowels = rng.integers(3, size=300)
    clean = rng.uniform(0.4, 0.6, (3, 32))[vowels] + rng.normal(0, 0.03, (300, 4)) @ rng.normal(size=(4, 32))
    return vowels, clean, 0.7 * clean + 0.15 + rng.normal(0, 0.1, clean.shape)


@pytest.fixture(scope="module")
def bayes(pairs):
    return BayesianFusion(*pairs)


def simulate(bayes, tokens):
    with seeded(0):
        return bayes.model(tokens=tokens)


def test_the_posterior_agrees_with_one_dense_gaussian_for_each_discrete_case(bayes):
    drawn = simulate(bayes, 5)
    observed = torch.cat([drawn["heard"], drawn["seen"]], 1).numpy()
    spread, logs, means = bayes.spread.numpy(), [], []
    for lapse, vowel, noise in product(range(2), range(3), bayes.noise.numpy()):
        mixing, typical = np.vstack([np.eye(32), bayes.slope[lapse]]), bayes.typical[vowel].numpy()
        mean = mixing @ typical + np.r_[np.zeros(32), bayes.offset[lapse, vowel]]
        covariance = mixing @ spread @ mixing.T + block_diag(noise**2 * np.eye(32), bayes.blur[lapse].numpy())
        prior = float(bayes.lapses[lapse] * bayes.frequencies[vowel]) / len(bayes.noise)
        logs.append(np.log(prior) + multivariate_normal(mean, covariance).logpdf(observed))
        means.append(typical + np.linalg.solve(covariance, (observed - mean).T).T @ mixing @ spread)
    evidence = logsumexp(logs, 0)
    assert bayes.infer(drawn["heard"], drawn["seen"]).log_evidence.numpy() == pytest.approx(evidence)
    expected = (np.exp(logs - evidence)[..., None] * means).sum(0)
    assert bayes(observed[:, :32], observed[:, 32:]).clean == pytest.approx(expected)


def test_the_guide_is_exact_so_any_draw_s_elbo_is_the_log_evidence(bayes):
    drawn = simulate(bayes, 30)
    data = drawn["heard"], drawn["seen"]
    with seeded(1):
        guide = poutine.trace(bayes.guide).get_trace(*data)
    model = poutine.trace(poutine.replay(bayes.model, guide)).get_trace(*data)
    elbo = model.log_prob_sum() - guide.log_prob_sum()
    assert float(elbo) == pytest.approx(float(bayes.infer(*data).log_evidence.sum()))


def test_the_noise_level_is_inferred(bayes, pairs):
    _, clean, seen = pairs
    heard = noise_sweep(clean, np.random.default_rng(1))[:9, 0]
    true = np.sqrt(np.mean((heard - clean) ** 2, (1, 2)))
    assert bayes(heard, seen).noise.mean(1) == pytest.approx(true, rel=0.1)


def test_clear_sound_overrules_lips_that_are_sure_and_wrong():
    rng = np.random.default_rng(0)
    vowels, shapes = np.arange(200) % 2, rng.uniform(0.3, 0.7, (2, 32))
    clean, seen = (shapes[vowels] + rng.normal(0, spread, (200, 32)) for spread in (0.1, 0.01))
    assert BayesianFusion(vowels, clean, seen)(clean[0], seen[1]).typical == pytest.approx(shapes[0], abs=0.05)


def test_the_learned_fusions_beat_the_best_weight_on_new_tokens(pairs):
    vowels, clean, seen = pairs
    heard = noise_sweep(clean, np.random.default_rng(1))[:, :1]
    train, test = slice(200), slice(200, None)
    errors = [((blend(heard, seen, w) - clean)[:, :, test] ** 2).mean((1, 2, 3)) for w in WEIGHTS]
    sigma_pi = SigmaPi(heard[:, :, train], seen[train], clean[train])
    bayes = BayesianFusion(vowels[train], clean[train], seen[train])
    for fused in sigma_pi(heard[:, :, test], seen[test]), bayes(heard[:, :, test], seen[test]).clean:
        assert squared_error(fused, clean[test]) < np.min(errors, 0).mean()


def test_the_paper_s_line_is_recovered_from_accuracies_that_peak_on_it():
    line = np.interp(SNRS, [-12, 24], [0.8, 0])
    tuned = TunedWeight.from_accuracy(1 - (WEIGHTS - line[:, None]) ** 2)
    assert tuned.line == pytest.approx(line)
    assert tuned.best == pytest.approx(line, abs=0.026)
