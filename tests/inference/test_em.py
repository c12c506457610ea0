import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pretend_device import on_each_device
from pyro import poutine
from scipy.optimize import linear_sum_assignment
from torch.overrides import TorchFunctionMode
from toys import ragged, toy

import pyroav as pav
from pyroav.inference import em
from pyroav.parts.coupled import seeded


def small(state=pav.Independent, states=4):
    return pav.Coupled(state(states), audio=pav.Speech(24), video=pav.Lips(2, size=(6, 8), max_shift=2))


def values(model):
    return {name: parameter.value.detach().clone() for name, parameter in model.named_values().items()}


@pytest.mark.parametrize("state", [pav.Independent, pav.Markov])
def test_simulated_parameters_and_shifts_are_recovered(state):
    truth = small(state)
    truth.video.factor_mean, truth.audio.noise_variance = 0.5 * truth.video.factor_mean, 1e-6
    truth.video.mean = 1.5 * truth.video.mean
    table = 0.6 * torch.eye(4) + torch.tensor([0.04, 0.08, 0.12, 0.16])
    name, probabilities = ("probs", table.mean(0)) if state is pav.Independent else ("transitions", table)
    setattr(truth.state, name, probabilities)
    with seeded(0), torch.no_grad():
        drawn = truth.model(3000)
    clip = {stream: drawn[stream].numpy() for stream in truth.streams}
    # The start needs a mouth that is usually near the middle, as a camera gives.
    with seeded(1), torch.no_grad(), poutine.condition(data={"shift": torch.full((1500,), 12)}):
        still = truth.model(1500)
    model = small(state)
    fit = pav.fit(model, [clip, {stream: still[stream] for stream in truth.streams}])

    assert fit.converged
    true_states = torch.cat([drawn["state"], still["state"]])
    order = linear_sum_assignment(-torch.eye(4)[true_states].T @ fit.posterior.probs["state"])[1]
    torch.testing.assert_close(model.audio.variance[order], truth.audio.variance, rtol=0.2, atol=0)
    found = model.state.probs[order] if state is pav.Independent else model.state.transitions[order][:, order]
    torch.testing.assert_close(found, probabilities, rtol=0, atol=0.08)
    assert (fit.posterior.probs["shift"][:3000].argmax(1) == drawn["shift"]).float().mean() > 0.99

    def identified(lips, rows):
        covariance = lips.loadings @ lips.factor_variance[rows].diag_embed() @ lips.loadings.T
        own = lips.template_variance + lips.pixel_variance
        return lips.factor_mean[rows] @ lips.loadings.T + lips.mean, covariance + own.diag(), lips.background_variance

    for found, expected in zip(identified(model.video, order), identified(truth.video, range(4)), strict=True):
        torch.testing.assert_close(found, expected, rtol=0, atol=0.1)


def test_gain_and_noise_are_recovered_when_the_speech_is_known():
    truth = pav.Coupled(pav.Independent(4), audio=pav.Speech(24))
    model = copy.deepcopy(truth)
    truth.audio.gain, truth.audio.noise_variance = 2.0, torch.linspace(0.2, 1, 24)
    pav.fit(
        model,
        truth.simulate(6000, seed=0),
        frozen=["state", "audio.variance"],
        clean=False,
        tolerance=1e-6,
        initialise=False,
    )
    torch.testing.assert_close(model.audio.gain, truth.audio.gain, rtol=0.03, atol=0)
    torch.testing.assert_close(model.audio.noise_variance, truth.audio.noise_variance, rtol=0.1, atol=0)


@pytest.mark.parametrize("method", ["em", "stepwise", "svi", "hybrid"])
def test_frozen_groups_stay_and_the_rest_moves(method):
    model = toy()
    before, data = values(model), ragged(toy(seed=1), lengths=(30, 20))
    pav.fit(model, data, method, passes=2, frozen=["state", "video.mean"])
    still = {name for name, value in values(model).items() if torch.equal(value, before[name])}
    assert still == {"state.probs", "video.mean", "audio.gain", "audio.noise_variance"}
    assert len(model.trainable) == len(before)


def test_the_seed_fixes_the_fit_and_the_global_generator_is_untouched():
    clip, state = small().simulate(200, seed=0), torch.get_rng_state()
    first, again, other = (pav.fit(small(), clip, passes=3, seed=seed).bound for seed in (1, 1, 2))
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())


def test_a_warm_start_carries_on_where_the_fit_stopped():
    clip, whole, halves = toy(seed=1).simulate(80, seed=0), toy("audio"), toy("audio")
    del clip["video"]
    pav.fit(halves, clip, passes=3, tolerance=0)
    assert pav.fit(halves, clip, passes=3, tolerance=0).bound == pav.fit(whole, clip, passes=6, tolerance=0).bound


@settings(max_examples=8)
@given(st.integers(0, 1000))
def test_a_frame_missing_from_every_stream_teaches_the_streams_nothing(seed):
    model = toy(seed=seed)
    clip = model.simulate(9, seed)
    padded = {name: torch.cat([value, torch.nan * value[:3]]) for name, value in clip.items()}
    plain, gappy = (model.infer(data) for data in (clip, padded))
    assert plain.bound * 9 == pytest.approx(gappy.bound * 12)
    for name in model.streams:
        torch.testing.assert_close(em.statistics(plain)[name], em.statistics(gappy)[name])


def test_streams_may_come_from_different_clips():
    clip = small().simulate(300, seed=0)
    parts = [clip, {"audio": clip["audio"][:50]}, {"video": clip["video"][:70], "audio": None}]
    fit = pav.fit(small(pav.Markov), parts, passes=5)
    assert "420 frames in 3 clips; audio on 83%, video on 88%" in str(fit)
    assert fit.bound > fit.history[0].bound


@pytest.mark.parametrize("method", ["em", "stepwise", "svi"])
@pytest.mark.parametrize("state", [pav.Independent, pav.Markov])
@pytest.mark.parametrize("silent_from", [0, 20])
def test_digital_silence_frozen_video_and_dead_states_stay_finite(method, state, silent_from):
    clip = small().simulate(40, seed=0)
    clip["audio"][silent_from:], clip["video"][silent_from:] = 0, clip["video"][0].clone() * bool(silent_from)
    model = small(state, states=32)
    fit = pav.fit(model, clip, method, passes=6)
    assert all(value.isfinite().all() for value in values(model).values())
    assert np.isfinite(model.infer(small().simulate(20, seed=1)).bound)
    if silent_from and method == "em":
        assert fit.dead_states
        assert "audio.variance" in fit.floors_hit
        assert "audio.variance" in fit._repr_html_()


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_the_data_s_scale_does_not_matter(scale):
    clip = small().simulate(200, seed=0)
    plain, scaled = (pav.fit(small(), {n: k * v for n, v in clip.items()}, passes=4) for k in (1, scale))
    torch.testing.assert_close(plain.posterior.probs["state"], scaled.posterior.probs["state"], atol=0.01, rtol=0)


class Watch(TorchFunctionMode):
    largest = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.untyped_storage().nbytes() // result.element_size())
        return result


def test_em_builds_nothing_of_frames_by_states_by_bins_or_pixels():
    model = small(pav.Markov, states=32)
    data = model.frames(model.simulate(600, seed=0))
    with Watch() as watch:
        pav.fit(model, data, passes=2)
    assert 600 * 32 < watch.largest < 600 * 32 * 24 / 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_em_follows_the_model_s_precision(dtype):
    model = small(pav.Markov).to(dtype)
    fit = pav.fit(model, small().simulate(60, seed=0), passes=2)
    assert {value.dtype for value in (*values(model).values(), *fit.posterior.probs.values())} == {dtype}


@on_each_device
def test_the_e_step_and_statistics_stay_on_the_data_s_device(device):
    model = small()
    data = model.frames(model.simulate(20, seed=0))
    model.to(device)
    for name, stream in model.streams.items():
        summary = stream.summarise(data.values[name].to(device), shift=torch.ones(20, 25, device=device))
        statistics = stream.statistics(summary, stream.evidence(summary).softmax(1))
        assert {value.device.type for value in statistics.values()} == {device}


@pytest.mark.parametrize(
    ("clips", "message"),
    [
        ([], "no clips"),
        ({"sound": np.ones((50, 24), complex)}, "no stream 'sound'"),
        ({"audio": np.ones((50, 24))}, "complex spectrum"),
        ({"audio": np.ones((50, 9), complex)}, r"\[frames, 24\]"),
        ({"video": np.ones((50, 6, 8))}, r"\[frames, 10, 12\]"),
        ({"audio": np.ones((50, 24), complex), "video": np.ones((25, 10, 12))}, "numbers of frames"),
        ({"audio": np.ones((3, 24), complex)}, "too few"),
        ({"audio": np.ones((0, 24), complex)}, "no frames"),
        ({"video": np.full((50, 10, 12), np.nan)}, "nothing to observe"),
        ({"video": np.full((50, 10, 12), np.inf)}, "infinite"),
        (np.ones((50, 24)), "not ndarray"),
    ],
)
def test_bad_arrays_are_named(clips, message):
    with pytest.raises(pav.InputError, match=message):
        pav.fit(small(), clips)
