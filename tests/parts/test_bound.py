"""Pyro's ELBO, the closed-form bound and a dense evidence, in double precision."""

import copy
import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyro.infer import Trace_ELBO
from torch.distributions import MultivariateNormal, Normal
from toys import elbo, ragged, total_bound, toy

import pyroav as pav
from pyroav.inference import em
from pyroav.parts.coupled import seeded

STATES = [pav.Independent, pav.Markov]


@settings(max_examples=6)
@given(st.integers(0, 1000), st.sampled_from([1.0, 0.03, 0.0]), st.sampled_from([1.0, 2.5]))
@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("kind", ["audio", "video", "coupled"])
def test_the_enumerated_elbo_equals_the_bound(kind, state, seed, first_weight, second_weight):
    """The continuous guides are optimal given the discrete beliefs, so every draw gives the same value."""
    model = toy(kind, state, max_shift=seed % 2, seed=seed, noise=3)
    for stream, weight in zip(model.streams.values(), (first_weight, second_weight), strict=False):
        stream.weight = weight
    data = ragged(model, seed)
    assert elbo(model, data) == pytest.approx(total_bound(model, data), abs=1e-8, rel=0)


@pytest.mark.parametrize("state", STATES)
@pytest.mark.filterwarnings("ignore:.*Found sample sites configured for enumeration")
def test_the_sampled_elbo_equals_the_bound_on_average(state):
    model = toy(state=state, noise=3)
    model.video.weight = 0.4
    data = ragged(model)
    assert model.infer(data).probs["shift"].amax(1).median() < 0.9  # or the draws would hardly vary
    with seeded(0):
        draws = torch.tensor([-Trace_ELBO().loss(model.model, model.guide, data) for _ in range(150)])
    error = draws.std() / 150**0.5
    assert 1e-3 < error < 0.3
    assert abs(draws.mean() - total_bound(model, data)) < 4 * error


def dense_image_likelihood(lips, images):
    """log p(image | state, shift), from the whole image's covariance matrix: [frames, states, shifts]."""
    (height, width), side = lips.image_size, 2 * lips.max_shift + 1
    table = []
    for state, (top, left) in itertools.product(range(3), itertools.product(range(side), repeat=2)):
        inside = torch.arange(height * width).view(height, width)[top : top + 2, left : left + 3].flatten()
        mean = lips.background.repeat(height * width)
        covariance = lips.background_variance * torch.eye(height * width).double()
        mean[inside] = lips.loadings @ lips.factor_mean[state] + lips.mean
        own = (lips.template_variance + lips.pixel_variance).diag()
        covariance[inside[:, None], inside] = lips.loadings @ lips.factor_variance[state].diag() @ lips.loadings.T + own
        table.append(MultivariateNormal(mean, covariance).log_prob(images.flatten(1)))
    return torch.stack(table, 1).view(len(images), 3, -1)


@torch.no_grad()
def dense_evidence(model, clip):
    spread = ((model.audio.gain**2 * model.audio.variance + model.audio.noise_variance) / 2).sqrt()
    audio = Normal(0, spread[..., None]).log_prob(torch.view_as_real(clip["audio"])[:, None]).sum((2, 3))
    video = dense_image_likelihood(model.video, clip["video"])
    return float((model.state.probs.log() + audio + video.logsumexp(2) - math.log(video.shape[2])).logsumexp(1).sum())


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_the_bound_is_under_the_dense_evidence_and_meets_it_when_the_shift_is_known(seed):
    for max_shift, noise, least_gap, most_gap in [(0, 1, -1e-8, 1e-8), (1, 1, 1e-3, 30), (1, 1e-3, -1e-7, 1e-2)]:
        model = toy(max_shift=max_shift, seed=seed, noise=noise)
        clip = model.simulate(10, seed)
        assert least_gap < dense_evidence(model, clip) - total_bound(model, model.frames(clip)) < most_gap


@settings(max_examples=5)
@given(st.integers(0, 1000))
@pytest.mark.parametrize("state", STATES)
def test_the_bound_never_falls(state, seed):
    model = toy(state=state, seed=seed)
    model.audio.weight = 0.3
    data = ragged(toy(seed=seed + 1), seed, lengths=(40, 25))
    bounds = torch.tensor(
        [step.bound for step in pav.fit(model, data, passes=15, tolerance=0, clean=False).history], dtype=torch.float64
    )
    assert bounds.diff().min() > -1e-10
    assert bounds[-1] > bounds[0] + 1


def expected_log_joint(model, posterior):
    """E_q[log p] under `model`, with q written out from the printed equations and `posterior.model`'s parameters."""
    old, data, states = posterior.model, posterior.data, posterior.probs["state"]
    total = (states * model.state.probs.log()).sum()

    def normal(squares, variance):
        return -0.5 * (squares / variance + (2 * math.pi * variance).log())

    was, now, heard = old.audio, model.audio, data.values["audio"][:, None]
    precision = was.gain**2 / was.noise_variance + 1 / was.variance
    clean = was.gain / was.noise_variance * heard / precision
    errors = (heard - now.gain * clean).abs() ** 2 + now.gain**2 / precision
    audio = normal(clean.abs() ** 2 + 1 / precision, now.variance) + normal(errors, now.noise_variance)
    total = total + 2 * (data.present["audio"][:, None] * states * audio.sum(2)).sum()

    was, now = old.video, model.video
    for image, belief, shifts, seen in zip(
        data.values["video"], states, posterior.probs["shift"], data.present["video"], strict=True
    ):
        cuts = torch.stack([image[top : top + 2, left : left + 3].flatten() for top in range(3) for left in range(3)])
        outside = (image - now.background).square().sum() - shifts @ (cuts - now.background).square().sum(1)
        total = total + seen * 14 * normal(outside / 14, now.background_variance)
        link = torch.cat([-was.loadings, torch.eye(6).double()], 1)  # template - loadings @ factors
        for state in range(3):
            own = torch.cat([1 / was.factor_variance[state], (1 / was.pixel_variance).repeat(6)])
            covariance = (own.diag() + link.T @ (link / was.template_variance[:, None])).inverse()
            pull = own * torch.cat([was.factor_mean[state], shifts @ cuts]) + link.T @ (
                was.mean / was.template_variance
            )
            mean, new_link = covariance @ pull, torch.cat([-now.loadings, torch.eye(6).double()], 1)
            terms = (
                normal((mean[:2] - now.factor_mean[state]) ** 2 + covariance.diag()[:2], now.factor_variance[state]),
                normal(
                    (new_link @ mean - now.mean) ** 2 + (new_link @ covariance @ new_link.T).diag(),
                    now.template_variance,
                ),
                normal(shifts @ (cuts - mean[2:]) ** 2 + covariance.diag()[2:], now.pixel_variance),
            )
            total = total + seen * belief[state] * sum(term.sum() for term in terms)
    return total


NAMES = list(toy().named_values())


@pytest.mark.parametrize(
    "free", [[name] for name in NAMES] + [[name for name in NAMES if name != "audio.gain"]], ids=str
)
def test_each_update_zeroes_its_autograd_gradient(free):
    """The gain is updated at the old noise and the noise at the new gain, so those two are not stationary together."""
    old = toy()
    posterior, new = old.infer(ragged(toy(seed=1), lengths=(12, 6))), copy.deepcopy(old)
    statistics = em.statistics(posterior)
    old.requires_grad_(False)

    def gradients():
        return torch.autograd.grad(expected_log_joint(new, posterior), [new.named_values()[n].stored for n in free])

    assert all(gradient.abs().max() > 1e-2 for gradient in gradients())
    with new.frozen(set(NAMES) - set(free)):
        em.update(new, statistics)
    assert all(gradient.abs().max() < 1e-9 for gradient in gradients())


def test_estimates_are_the_dense_posterior_means():
    model = toy(max_shift=0)
    clip = model.simulate(6, seed=0)
    posterior, audio, lips = model.infer(clip), model.audio, model.video
    states = posterior.probs["state"]
    speech = audio.gain**2 * audio.variance
    torch.testing.assert_close(
        posterior.estimate("audio"), states @ (speech / (speech + audio.noise_variance)) * clip["audio"]
    )
    prior = lips.loadings @ lips.factor_variance.diag_embed() @ lips.loadings.T + lips.template_variance.diag()
    means = lips.factor_mean @ lips.loadings.T + lips.mean
    gain = prior @ (prior + lips.pixel_variance * torch.eye(6)).inverse()
    by_state = means + torch.einsum("sij,tsj->tsi", gain, clip["video"].flatten(1)[:, None] - means)
    torch.testing.assert_close(posterior.estimate("video").flatten(1), torch.einsum("ts,tsi->ti", states, by_state))
