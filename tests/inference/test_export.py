import itertools

import arviz as az
import numpy as np
import pytest
import torch
from scipy import special, stats
from toys import ragged, toy

import pyroav as pav
from pyroav.inference import export
from pyroav.inference.survey import Census


def to_arviz(posterior, drawn, draws=None, seed=0, **options):
    """Of a fit with these draws, whose other parameters are known."""
    census = Census(len(posterior.data), 1, {}, None)
    fit = pav.Fit(posterior.model, "nuts", posterior, census, [], None, drawn, posterior.model.trainable)
    return fit.to_arviz(draws, seed, **options)


def test_every_group_is_labelled_and_survives_a_file(tmp_path):
    model = toy(state=pav.Markov)
    data = ragged(model)
    pav.fit(model, data, passes=0, progress=False).to_arviz(draws=5).to_netcdf(
        str(tmp_path / "fit.nc"), engine="h5netcdf"
    )
    read = az.from_netcdf(str(tmp_path / "fit.nc"))
    assert {name: values.dims[2:] for name, values in read.posterior.data_vars.items()} == {
        "state": ("frame",),
        "shift": ("frame",),
        "audio.clean": ("frame", "audio_bins", "part"),
        "video.factors": ("frame", "video_factors"),
        "video.template": ("frame", "video_pixels"),
    }
    assert read.posterior_predictive["video"].dims == ("chain", "draw", "frame", "video_row", "video_column")
    assert read.posterior_predictive["audio"].shape == (1, 5, 11, 4, 2)
    assert read.constant_data["clip"].values.tolist() == [0] * 7 + [1] * 4
    assert float(read.constant_data["bound"].mean()) == pytest.approx(model.infer(data).bound)
    assert not hasattr(read, "log_likelihood")
    assert read.posterior.attrs["why_no_loo"] == "every parameter is a point estimate"

    present, audio = data.present["audio"].numpy(), read.observed_data["audio"].values
    np.testing.assert_array_equal(audio[present], torch.view_as_real(data.values["audio"])[present])
    assert np.isnan(audio[~present]).all()
    assert np.isnan(read.posterior["audio.clean"].values[:, :, ~present]).all()
    assert np.isfinite(read.posterior_predictive["audio"]).all()


def test_markov_draws_are_whole_paths():
    model = toy("audio", pav.Markov, noise=30)
    model.state.transitions = torch.tensor([[0.5, 0.5, 0], [0, 0.5, 0.5], [0.5, 0, 0.5]])
    posterior = model.infer(model.simulate(12, seed=0))
    paths = to_arviz(posterior, {}, draws=300).posterior["state"].values[0]
    assert set(np.unique(np.diff(paths) % 3)) == {0, 1}
    np.testing.assert_allclose(np.eye(3)[paths].mean(0), posterior.probs["state"], atol=0.1)


def test_predictions_have_the_power_of_the_drawn_states():
    model = toy("audio")
    found = to_arviz(model.infer(model.simulate(50, seed=0)), {}, draws=40)
    variance = (model.audio.gain**2 * model.audio.variance + model.audio.noise_variance).detach().numpy()
    ratio = (found.posterior_predictive["audio"] ** 2).sum("part").values / variance[found.posterior["state"].values]
    assert stats.kstest(ratio.ravel(), "expon").pvalue > 1e-3


def test_the_log_likelihood_follows_each_parameter_draw():
    model = toy("audio")
    spectrum = model.simulate(6, seed=0)["audio"]
    variances = model.audio.variance.detach() * torch.linspace(0.5, 2, 6).view(2, 3, 1, 1)
    found = to_arviz(model.infer({"audio": spectrum}), {"audio.variance": variances}, draws=1)
    assert found.posterior["audio.variance"].dims == ("chain", "draw", "state_value", "audio_bins")
    assert found.posterior_predictive["audio"].shape[:2] == (2, 1)
    for chain, draw in itertools.product(range(2), range(3)):
        heard = (model.audio.gain**2 * variances[chain, draw] + model.audio.noise_variance).detach().numpy()
        by_state = stats.norm.logpdf(torch.view_as_real(spectrum)[:, None], scale=np.sqrt(heard / 2)[..., None])
        exact = special.logsumexp(by_state.sum((2, 3)), 1, model.state.probs.detach().numpy())
        np.testing.assert_allclose(found.log_likelihood["frames"][chain, draw], exact)


def test_large_arrays_are_thinned_or_left_out(monkeypatch):
    monkeypatch.setattr(export, "_BYTES_FOR_A_LATENT", 2000)
    monkeypatch.setattr(export, "_BYTES_FOR_PREDICTIONS", 5000)
    model = toy()
    found = to_arviz(model.infer(model.simulate(10, seed=0)), {}, draws=10)
    assert set(found.posterior.data_vars) == {"state", "shift", "video.factors"}
    assert found.posterior_predictive["draw"].values.tolist() == [0, 5]


def test_the_seed_fixes_the_draws():
    model = toy()
    posterior = model.infer(model.simulate(5, seed=0))
    first, again, other = (to_arviz(posterior, {}, 2, seed).posterior["audio.clean"] for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)
    with pytest.raises(pav.InputError, match="at least 1"):
        to_arviz(posterior, {}, 0)


def test_without_data_only_small_variables_are_left():
    model = toy()
    found = to_arviz(model.infer(model.simulate(10, seed=0)), {}, data=False)
    assert not any(hasattr(found, group) for group in ("observed_data", "posterior_predictive"))
    assert set(found.posterior.data_vars) == {"state", "shift"}


def repeated(model, name, count):
    value = model.named_values()[name].value.detach()
    return {name: value.expand(1, count, *value.shape)}


@pytest.mark.parametrize("noise", [1.0, 1e-3])
@pytest.mark.parametrize(
    "state", [pav.Independent, pav.Markov, pav.SemiMarkov, lambda _: pav.Factorial(a=pav.Markov(2), b=pav.Markov(2))]
)
def test_a_frames_term_is_what_the_evidence_loses_without_it(state, noise):
    model = toy("audio", state, noise=noise)
    clips = [model.simulate(length, seed=length) for length in (5, 3)]
    found = to_arviz(model.infer(clips), repeated(model, "audio.gain", 1)).log_likelihood["frames"].values[0, 0]
    for term, (clip, frame) in zip(found, [(c, f) for c in clips for f in range(len(c["audio"]))], strict=True):
        without = {"audio": clip["audio"].index_fill(0, torch.tensor(frame), torch.nan)}
        assert term == pytest.approx((model.infer(clip).bound - model.infer(without).bound) * len(clip["audio"]))


def test_with_a_log_likelihood_a_prediction_has_seen_every_frame_but_its_own():
    model = pav.Coupled(pav.Markov(2), x=pav.Features(1))
    model.x.mean, model.x.variance = torch.tensor([[0.0], [1.0]]), 1e-4
    model.state.transitions = torch.tensor([[0.7, 0.3], [0.3, 0.7]])
    found = to_arviz(model.infer({"x": torch.tensor([[0.0], [1], [0]])}), repeated(model, "x.mean", 200))
    assert found.log_likelihood["x"].dims == found.posterior_predictive["x"].dims
    means = found.posterior_predictive["x"].values.mean((0, 1, 3))
    np.testing.assert_allclose(means, [0.7, 0.3**2 / (0.3**2 + 0.7**2), 0.7], atol=0.08)


def test_streams_too_large_for_every_draw_give_way_to_their_level(monkeypatch):
    monkeypatch.setattr(export, "_BYTES_FOR_PREDICTIONS", 2000)
    model = toy("audio")
    clip, drawn = model.simulate(10, seed=0), repeated(model, "audio.gain", 30)
    found = to_arviz(model.infer(clip), drawn)
    assert {name: values.shape for name, values in found.posterior_predictive.items()} == {"frames": (1, 30, 10)}
    np.testing.assert_allclose(found.observed_data["frames"], 10 * clip["audio"].abs().square().mean(1).log10())
    assert to_arviz(model.infer(clip), drawn, draws=2).posterior_predictive["audio"].shape[:2] == (1, 2)
