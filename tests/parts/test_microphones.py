import pyro
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pyroav as pav
from pyroav.parts.coupled import seeded


def small():
    return pav.Coupled(pav.Delay(9), microphones=pav.Microphones(9, step=0.5), mouth=pav.Bearing())


def test_the_parts_pass_check():
    report = pav.check(small())
    assert report, report


@given(st.integers(0, 1000), st.integers(0, 8), st.booleans())
def test_evidence_and_estimate_equal_those_of_full_covariance_matrices(seed, state, diffuse):
    model = small().double()
    part = model.microphones
    with seeded(seed), torch.no_grad():
        part.speech_gain, part.noise_gain = torch.randn(2, 9, 2)
        part.noise_gain = part.noise_gain * (not diffuse)
        part.speech_spread, part.noise_spread = torch.rand(2, 9) + 0.01
        observed = model.simulate(3, seed)["microphones"]
        powers, heard = part.split(observed)[2:], observed[:, :2].mT[..., None]
        delay = torch.exp(-2j * torch.pi * torch.fft.rfftfreq(16, dtype=torch.float64) * (state - 4) / 2)
        gains, spreads = (part.gain("speech") * delay, part.gain("noise")), (part.speech_spread, part.noise_spread)
        speech, noise = (
            power[..., None, None] * torch.stack([g**0, g.conj(), g, g.abs() ** 2 + spread], 1).view(9, 2, 2)
            for power, g, spread in zip(powers, gains, spreads, strict=True)
        )
        whitened = torch.linalg.solve(speech + noise, heard)
        density = -(heard.mH @ whitened)[..., 0, 0].real - torch.linalg.det(torch.pi * (speech + noise)).real.log()
        density += sum(torch.distributions.LogNormal(0, 1).log_prob(power) for power in powers)
        torch.testing.assert_close(part.evidence(observed)[:, state], density.sum(1))
        certain = torch.eye(9).double()[[state] * 3]
        torch.testing.assert_close(part.estimate(observed, certain), (speech @ whitened)[..., 0].mT)


def test_em_recovers_the_calibration_and_the_noise_s_covariance():
    truth, model = small(), small()
    truth.mouth.slope, truth.mouth.intercept, truth.mouth.variance = -12.0, 300.0, 4.0
    truth.microphones.noise_gain, truth.microphones.noise_spread = torch.tensor([0.0, 0.8]), 0.2
    with seeded(0), torch.no_grad(), pyro.poutine.block():
        drawn = truth.model(600)
    model.started.fill_(1)
    model.mouth.intercept, model.mouth.slope, model.mouth.variance = drawn["mouth"].mean(), 0.0, drawn["mouth"].var()
    pav.fit(model, {name: drawn[name] for name in model.streams}, passes=10, progress=False)
    assert model.mouth.slope.item() == pytest.approx(-12, abs=0.5)
    assert model.mouth.intercept.item() == pytest.approx(300, abs=2)
    assert (model.microphones.gain("noise") - 0.8j).abs().max() < 0.15


def test_observations_of_the_wrong_form_are_refused():
    for observed in (torch.ones(4, 3, 9), torch.ones(4, 2, 9) + 1j, torch.ones(4, 3, 9) + 0j):
        with pytest.raises(pav.InputError):
            small().infer({"microphones": observed})
