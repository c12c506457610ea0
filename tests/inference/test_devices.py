import copy

import pyro.distributions as dist
import pytest
import torch
from pretend_device import on_each_device
from toys import ragged, scrambled, toy

import pyroav as pav
from pyroav.cli import run
from pyroav.enhancer.talker import holder
from pyroav.tasks.checkpoints import Checkpoint
from pyroav.tasks.devices import resolve_device


def assert_on(device, fit):
    tensors = [
        *holder(fit.model).coupled.state_dict().values(),
        *fit.posterior.probs.values(),
        *fit.posterior.data.values.values(),
    ]
    assert {tensor.device.type for tensor in tensors} == {device}


def assert_alike(device, fit, on_cpu, drew):
    """A real GPU has its own random numbers, so after a draw it can only be near."""
    assert_on(device, fit)
    if drew and device == "cuda":
        assert fit.bound == pytest.approx(on_cpu.bound, rel=0.05)
    else:
        found, expected = fit.model.state_dict(), on_cpu.model.state_dict()
        torch.testing.assert_close(found, expected, check_device=False, rtol=1e-4, atol=1e-4)


@on_each_device
def test_the_device_refuses_what_it_should(device):
    there = torch.ones(3, device=resolve_device(device))
    for mistake in (lambda: there + torch.ones(3), lambda: torch.ones(3)[there > 0], there.numpy):
        with pytest.raises((RuntimeError, TypeError)):
            mistake()
    assert (there[torch.tensor([0, 1])] + torch.tensor(1.0)).cpu().tolist() == [2, 2]


@pytest.mark.parametrize(("name", "message"), [("gpu", "no device called"), ("cuda:99", "not available")])
def test_a_missing_device_is_named(name, message):
    with pytest.raises(pav.InputError, match=message):
        resolve_device(name)


@on_each_device
@pytest.mark.parametrize(
    ("state", "method", "options"),
    [
        (pav.Independent, "em", {}),
        (pav.Markov, "em", {"initialise": True}),
        (pav.Markov, "stepwise", {}),
        (pav.Independent, "svi", {}),
        (pav.Markov, "svi", {"guide": "free"}),
        (pav.Markov, "hybrid", {"by_gradient": "audio"}),
    ],
    ids=str,
)
def test_every_engine_matches_the_cpu(device, state, method, options):
    clips = [toy(seed=1).simulate(length, seed=0) for length in (12, 9)]
    clips[0]["video"][3] = torch.nan
    fits = [pav.fit(toy(state=state).to(where), clips, method, passes=2, **options) for where in (device, "cpu")]
    assert_alike(device, *fits, drew=method != "em" or bool(options))
    assert "21 frames" in str(fits[0])


@on_each_device
def test_noise_mixtures_and_priors_match_the_cpu(device):
    model = scrambled(pav.Coupled(pav.Independent(3), audio=pav.SpeechInNoise(pav.Independent(2), 4)))
    model.set_prior("audio.variance", dist.LogNormal(0.0, 1.0))
    clip, options = model.simulate(16, seed=0), {"passes": 2, "clean": False, "variational": True}
    assert_alike(device, *(pav.fit(copy.deepcopy(model).to(at), clip, **options) for at in (device, "cpu")), True)


@on_each_device
def test_a_long_fit_resumes_on_the_device(device, cramped, tmp_path, caplog):
    data, checkpoint = toy().simulate(140, seed=0), Checkpoint(tmp_path / "fit.checkpoint", seconds=0)
    first, again = (pav.fit(toy().to(device), data, passes=2, checkpoint=checkpoint) for _ in range(2))
    assert "Resuming" in caplog.text
    assert_alike(device, first, pav.fit(toy(), data, passes=2), drew=False)
    assert_alike(device, again, first, drew=False)


@on_each_device
def test_frames_made_on_the_cpu_follow_the_model(device):
    assert_on(device, pav.fit(toy().to(device), ragged(toy()), passes=1))


@on_each_device
def test_the_default_model_fits_saves_loads_and_carries_on(device, tmp_path):
    clip = pav.SyntheticTalker().speak(2.5, seed=1)
    clip.save(tmp_path / "clean.mkv")
    fit, on_cpu = (pav.fit(pav.Talker(8).to(where), tmp_path / "clean.mkv") for where in (device, "cpu"))
    assert_alike(device, fit, on_cpu, drew=True)
    pav.save_model(fit.model, saved := tmp_path / "me.safetensors")
    torch.testing.assert_close(pav.load_model(saved).state_dict(), fit.model.cpu().state_dict(), check_dtype=False)
    arguments = [tmp_path / "clean.mkv", "-m", saved, "-o", tmp_path / "more.safetensors", "--device", device]
    assert run(["fit", *map(str, arguments)]) == 0
