"""Adapting by gradient, and respecting what a user set or learned for themselves."""

import copy
import io
import pickle

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.nn import PyroParam
from toys import toy

import pyroav as pav
from pyroav.inference import adapt, stretches
from pyroav.parts.coupled import seeded


class Marginal(pav.Speech):
    def model(self, observed, state):
        heard = pav.ComplexNormal(0, self.gain**2 * self.variance[state] + self.noise_variance)
        return pyro.sample("observed", heard.to_event(1), obs=observed)


class Named(pav.Speech):
    def model(self, observed, state):
        heard = pav.Superposition(speech=self.gain**2 * self.variance[state], noise=self.noise_variance)
        return pyro.sample("observed", heard.to_event(1), obs=observed)


def like(model, kind):
    twin = pav.Coupled(pav.Independent(model.state.size), audio=kind(model.audio.bins)).to(model.started.dtype)
    twin.load_state_dict(model.state_dict(), strict=False)
    return twin


@pytest.mark.parametrize("kind", [Marginal, Named])
def test_a_stream_that_observes_the_marginal_enhances_as_speech_does(scene, kind):
    found, expected = (pav.enhance(like(scene.model, one), scene.noisy).gain for one in (kind, pav.Speech))
    torch.testing.assert_close(found, expected, atol=5e-3, rtol=0)


def test_a_marginal_that_does_not_say_what_is_speech_is_refused(scene):
    class Power(pav.Stream):
        observe = pav.Speech.observe

        def declare(self, states):
            self.power = PyroParam(torch.ones(states, 513), dist.constraints.positive)

        def model(self, observed, state):
            return pyro.sample("observed", pav.ComplexNormal(0, self.power[state]).to_event(1), obs=observed)

    with pytest.raises(pav.InputError, match="Superposition"):
        pav.enhance(pav.fit(pav.Coupled(pav.Independent(2), audio=Power()), scene.noisy).model, scene.noisy)


def test_gradients_find_the_environment_that_em_finds():
    truth = toy("audio")
    clip, closed = truth.simulate(500, 0), copy.deepcopy(truth)
    closed.audio.gain, closed.audio.noise_variance = 0.5, 3.0
    traced = like(closed, Marginal)
    with seeded(0):
        found, expected = (adapt(m, m.frames(clip), passes).bound for m, passes in ((traced, 15), (closed, 200)))
    assert found == pytest.approx(expected, abs=0.01)
    torch.testing.assert_close(traced.audio.variance, truth.audio.variance)


class Levels(pav.Stream):
    def declare(self, states):
        self.inputs = {"level": pav.PerFrame(torch.ones(1), dist.constraints.positive)}
        self.shape = PyroParam(torch.ones(50), dist.constraints.positive)

    def model(self, observed, state, level):
        return pyro.sample("observed", pav.ComplexNormal(0, level * self.shape).to_event(1), obs=observed)


def test_a_parameter_on_each_frame_reaches_its_maximum_likelihood_whole_and_in_pieces(monkeypatch):
    model = pav.Coupled(pav.Independent(1), audio=Levels())
    clip = {"audio": model.simulate(60, 0)["audio"] * torch.logspace(-0.4, 0.4, 60)[:, None]}
    expected = clip["audio"].abs().square().mean(1, keepdim=True)
    torch.testing.assert_close(adapt(model, clip, 10).data.inputs["audio.level"], expected, rtol=0.03, atol=0)
    monkeypatch.setattr(stretches, "PIECE_FRAMES", 30)
    monkeypatch.setattr(stretches, "_CONTEXT_FRAMES", 2)
    found = stretches.infer_in_pieces(model, clip, lambda posterior: posterior.data.inputs["audio.level"], passes=10)
    torch.testing.assert_close(found, expected, rtol=0.03, atol=0)
    with pytest.raises(pav.InputError, match="only adapting learns"):
        pav.fit(model, clip, clean=False)


def test_passes_with_nothing_to_adapt_are_refused():
    with pytest.raises(pav.InputError, match="nothing to adapt"):
        adapt(model := toy("video"), model.simulate(5, 0), 1)


@pytest.mark.parametrize("how", ["freeze", "requires_grad", "file", "staged"])
def test_a_rival_s_frozen_spectra_are_kept(scene, how, tmp_path):
    model = pav.Coupled(pav.Independent(32), audio=pav.SpeechInNoise(pav.Independent(3)))
    spectra = torch.rand(3, 513, generator=torch.Generator().manual_seed(0)) + 0.1
    model.audio.variance, model.audio.noise_variance = scene.model.audio.variance, spectra
    if how == "requires_grad":
        model.audio.unconstrained("noise_variance").requires_grad_(False)
    else:
        model.freeze("audio.noise_variance")
    if how == "file":
        pav.save_model(model, tmp_path / "m.safetensors")
        model = pav.load_model(tmp_path / "m.safetensors")
    adapted = pav.enhance(pav.Enhancer(model) if how == "staged" else model, scene.noisy).posterior.model
    torch.testing.assert_close(adapted.audio.noise_variance, spectra)
    with pytest.raises(pav.InputError, match="frozen"):
        pav.enhance(model, scene.noisy, recipe=pav.Recipe(noise_states=5))


def test_lips_that_miss_the_pauses_do_not_make_speech_into_noise():
    speech = pav.Coupled(pav.Independent(2), audio=pav.Speech(50)).audio
    speech.variance, speech.noise_variance = torch.tensor([[0.01], [100.0]]).expand(2, 50), 1.0
    loud = torch.arange(400) % 4 > 0
    with seeded(0):
        heard = speech.model(None, loud.long()).detach()
    speech.steady_from = 0
    speech.calibrate(heard, torch.eye(2)[(~loud).long()], None)
    assert speech.noise_variance.mean().item() == pytest.approx(1, abs=0.1)


def trained_by_stock_svi():
    model = pav.Coupled(pav.Markov(3), audio=pav.Speech(4))
    data = model.frames(toy("audio").simulate(50, 0))
    svi = pyro.infer.SVI(model.model, model.guide, pyro.optim.Adam({}), pyro.infer.TraceEnum_ELBO(max_plate_nesting=1))
    assert not model.is_fitted
    svi.step(data)
    return model, data


def test_fit_carries_on_from_a_loop_of_one_s_own():
    model, data = trained_by_stock_svi()
    before = model.audio.variance.detach()
    assert model.is_fitted
    torch.testing.assert_close(pav.fit(model, data, passes=0).model.audio.variance, before)


def test_a_model_pickles_after_svi():
    model, data = trained_by_stock_svi()
    torch.save(model, file := io.BytesIO())
    for copied in (pickle.loads(pickle.dumps(model)), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert copied.infer(data).bound == model.infer(data).bound
        assert np.isfinite(pav.fit(copied, data, "svi", passes=1).bound)


def test_what_was_set_by_hand_stays_and_labels_the_frames_for_the_rest():
    truth = pav.Coupled(pav.Independent(3), first=pav.Features(1), second=pav.Features(1))
    truth.first.mean, truth.second.mean = torch.tensor([[[20.0], [0], [10]], [[-10], [10], [0]]])
    model = pav.Coupled(pav.Independent(3), first=pav.Features(1), second=pav.Features(1)).double()
    model.first.variance = 2
    assert not model.is_fitted
    model.first.mean = truth.first.mean
    assert model.known_streams == ["first"]
    pav.fit(model, truth.simulate(300, 0), passes=0)
    assert (model.first.mean[:, 0].tolist(), model.first.variance.item()) == ([20, 0, 10], pytest.approx(2))
    assert model.second.mean[:, 0].tolist() == pytest.approx([-10, 10, 0], abs=0.3)
