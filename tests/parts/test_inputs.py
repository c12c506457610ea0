"""Covariates: given, from another stream, and from the past."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.nn import PyroParam
from torch.utils.data import DataLoader

import pyroav as pav
from pyroav.inference import corpus
from pyroav.parts.coupled import seeded


class Oscillator(pav.Stream):
    def declare(self, states):
        self.inputs = {"past": pav.Past(2)}
        self.weights = PyroParam(torch.tensor([1.2, -0.7]))
        self.scale = PyroParam(torch.tensor(0.5), dist.constraints.positive)

    def model(self, observed, state, past):
        return pyro.sample("observed", dist.Normal(past @ self.weights, self.scale), obs=observed)


class Echo(pav.Stream):
    def declare(self, states):
        self.inputs = {"now": pav.Observed("wave"), "before": pav.Past(1, of="wave"), "who": pav.Given(categories=3)}
        self.levels = PyroParam(torch.tensor([0.0, 10.0, 20.0]))

    def model(self, observed, state, now, before, who):
        return pyro.sample("observed", dist.Normal(now - before[:, 0] + self.levels[who], 0.01), obs=observed)


def oscillator(**more):
    return pav.Coupled(pav.Independent(1), wave=Oscillator(), **more)


def test_an_autoregression_simulates_its_own_dynamics_and_em_is_least_squares():
    wave = oscillator().simulate(600, 0)["wave"].double()
    expected = np.linalg.lstsq(np.c_[wave[1:-1], wave[:-2]], wave[2:], rcond=None)[0]
    np.testing.assert_allclose(expected, [1.2, -0.7], atol=0.08)
    fit = pav.fit(oscillator().double(), {"wave": wave})
    np.testing.assert_allclose(fit.model.wave.weights.detach(), expected, atol=1e-9)
    assert (fit.method, fit.census.seen) == ("em", {"wave": 598})


def test_its_simulation_is_an_ordinary_trace():
    trace = pyro.poutine.trace(oscillator().model).get_trace(9)
    site, wave = trace.nodes["wave.observed"], trace.nodes["_RETURN"]["value"]["wave"]
    torch.testing.assert_close(site["value"], wave)
    torch.testing.assert_close(site["fn"].mean[2:], 1.2 * wave[1:-1] - 0.7 * wave[:-2])


def test_neither_minibatches_nor_chunks_cut_a_lag_and_clips_do(monkeypatch):
    model = oscillator()
    clips = [model.simulate(length, length) for length in (40, 23)]
    data = model.frames(clips)
    assert (~data.present["wave"]).nonzero()[:, 0].tolist() == [0, 1, 40, 41]
    whole = model.infer(data).pointwise_bound
    for batch in data.batches(8, block=1):
        torch.testing.assert_close(model.infer(batch).pointwise_bound, whole[batch.index])
    at_once = pav.fit(oscillator(), clips).bound
    monkeypatch.setattr(corpus, "LARGEST_WHOLE", 2000)
    assert pav.fit(oscillator(), clips).bound == pytest.approx(at_once, abs=1e-5)


def test_another_stream_and_a_clip_s_talker_are_inputs():
    model = oscillator(echo=Echo())
    clip = model.simulate(30, 0, inputs={"who": 2})
    torch.testing.assert_close(clip["echo"][1:], clip["wave"].diff() + 20, atol=0.05, rtol=0)
    assert model.infer(clip).bound > model.infer(clip | {"who": 1}).bound + 1000
    report = pav.check(model)
    assert report, report


def test_observe_may_return_inputs_and_a_recording_may_carry_them():
    class Level(pav.Stream):
        def declare(self, states):
            self.inputs, self.slope = {"time": pav.Given(), "take": pav.Given()}, PyroParam(torch.zeros(2))

        def observe(self, recording):
            return {"observed": 3 * torch.tensor(recording.times) + 10, "time": recording.times}

        def model(self, observed, state, time, take):
            return pyro.sample("observed", dist.Normal(torch.stack([time, take], 1) @ self.slope, 1.0), obs=observed)

    recording = pav.Recording.from_arrays(np.ones(48_000, "f")).with_inputs(take=5)
    model = pav.fit(pav.Coupled(pav.Independent(1), level=Level()), recording).model
    times = recording.with_inputs(time=recording.times).excerpt(1, 2)
    np.testing.assert_allclose(times.inputs["time"], times.times)
    assert model.level.slope.tolist() == pytest.approx([3, 2], abs=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"who": None}, "needs the input 'who'"),
        ({"who": 3}, "from 0 to 2"),
        ({"who": torch.zeros(9, 2)}, r"frames of shape \[\]"),
        ({"who": torch.zeros(4)}, "differ in their numbers of frames"),
        ({"wave": None}, "needs 'wave'"),
        ({"wave": torch.zeros(9, 3)}, r"Past\(2, shape=\(3,\)\)"),
    ],
)
def test_a_wrong_input_is_named(change, message):
    model = oscillator(echo=Echo())
    with pytest.raises(pav.InputError, match=message):
        model.infer(model.simulate(9, 0, {"who": 0}) | change)


def test_a_stream_cannot_be_simulated_before_its_input():
    with pytest.raises(pav.InputError, match="'wave', which comes later"):
        pav.Coupled(pav.Independent(1), echo=Echo(), wave=Oscillator()).simulate(5, inputs={"who": 0})


@pytest.mark.parametrize("batch_size", [None, 1, 2])
def test_a_data_loader_gives_the_fit_of_its_clips(batch_size):
    clips = [oscillator().simulate(20, seed) for seed in range(3)]
    assert pav.fit(oscillator(), DataLoader(clips, batch_size)).bound == pav.fit(oscillator(), clips).bound


def test_each_simulation_differs_unless_it_is_seeded():
    model = oscillator()
    with seeded(0):
        assert not torch.equal(model.simulate(5)["wave"], model.simulate(5)["wave"])
    assert torch.equal(model.simulate(5, 1)["wave"], model.simulate(5, 1)["wave"])
