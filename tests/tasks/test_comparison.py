import copy
import json
import re

import arviz as az
import numpy as np
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import toy

import pyroav as pav
from pyroav.cli import run
from pyroav.experiments.folds import held_out, runs
from pyroav.plots.report import save_report
from pyroav.tasks.holding_out import NoisyTest
from pyroav.tasks.matching import distances

ENGINES = ["em", "stepwise", "svi", "hybrid"]


def unfitted():
    return pav.Coupled(pav.Markov(3), audio=pav.Speech(bins=4), video=pav.Lips(factors=2, size=(2, 3), max_shift=1))


@pytest.fixture(scope="module")
def clip():
    return toy(state=pav.Markov, noise=0.05).simulate(100, seed=0)


@pytest.fixture(scope="module")
def comparison(clip):
    model = unfitted()
    result = pav.compare(model, clip, passes=3, progress=False)
    assert not model.started
    return result


def test_engines_share_a_start_and_go_their_own_ways(comparison):
    assert list(comparison.fits) == list(comparison.to_arviz(draws=2)) == ENGINES
    assert len({fit.history[0].bound for fit in comparison.fits.values()}) == 1
    assert len({fit.bound for fit in comparison.fits.values()}) == 4
    assert comparison.results["hybrid"]["by_gradient"] == "audio"
    assert "gradients for audio" in repr(comparison)


def test_held_out_frames_are_scored_and_never_trained_on(comparison, clip):
    blocks = [{name: values[at : at + 10] for name, values in clip.items()} for at in (20, 70)]
    expected = comparison.fits["em"].model.infer(blocks, sweeps=3).bound
    assert comparison.results["em"]["held_out_bound"] == pytest.approx(expected)
    spoilt = {name: values.clone() for name, values in clip.items()}
    spoilt["audio"][held_out(100)] *= 10
    again = pav.compare(unfitted(), spoilt, engines="em", passes=3, progress=False).results["em"]
    assert again["bound"] == comparison.results["em"]["bound"]
    assert again["held_out_bound"] < expected - 10


@given(st.lists(st.integers(1, 700), min_size=1, max_size=4).filter(lambda lengths: sum(lengths) >= 10))
def test_the_split_keeps_every_frame_once_in_runs_within_clips(lengths):
    data = pav.Frames.join([{"x": torch.arange(length) + 1000.0 * number} for number, length in enumerate(lengths)])
    held = held_out(len(data))
    halves = runs(data, held), runs(data, ~held)
    assert 0.1 < len(halves[0]) / len(data) < 0.3
    assert torch.cat([half.values["x"] for half in halves]).sort().values.equal(data.values["x"])
    assert all((run.diff() == 1).all() for half in halves for run in half.values["x"].split(half.lengths))


def test_distances_ignore_what_is_not_identified_and_measure_the_rest():
    model = toy(noise=0.05)
    data, other, order = model.simulate(60, seed=0), copy.deepcopy(model), [2, 0, 1]
    audio, video = other.audio, other.video
    other.state.probs = other.state.probs[order]
    audio.gain, audio.variance = 2 * audio.gain, audio.variance[order] / 4
    video.factor_mean, video.factor_variance = -2 * video.factor_mean[order], 4 * video.factor_variance[order]
    video.loadings = video.loadings / -2
    assert max(distances(model.infer(data), other.infer(data)).values()) < 1e-8
    audio.variance, audio.noise_variance = 1.1 * audio.variance, 1.1 * audio.noise_variance
    assert distances(model.infer(data), other.infer(data))["audio spectrum (dB)"] == pytest.approx(10 * np.log10(1.1))


def test_only_the_engines_that_a_model_allows_run(clip):
    model = unfitted()
    model.set_prior("audio.variance", dist.LogNormal(0.0, 3.0))
    assert list(pav.compare(model, clip, passes=1, progress=False).results) == ["svi", "hybrid"]
    with pytest.raises(pav.InputError, match=r"svi, hybrid, because audio\.variance has a prior"):
        pav.compare(model, clip, engines=["em"])


def test_the_report_stands_alone_and_escapes_text(comparison, tmp_path):
    noted = copy.copy(comparison)
    noted.notes = ["<script>.wav"]
    save_report(noted, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;.wav" in page
    assert re.findall(r'(?:src|href)="([^,]*)', page) == ["data:image/png;base64"] * 2
    assert f"{comparison.results['svi']['held_out_bound']:.2f}" in page


def test_enhancement_is_scored_on_the_held_out_samples_alone():
    clean = pav.Recording.from_arrays(pav.SyntheticTalker().speak(4).sound.samples)
    test = NoisyTest.build([clean], held_out(clean.frames), None, seed=0)
    assert test.interference == "a synthetic voice"
    edges = np.flatnonzero(np.diff(test.scored[0])) / len(clean.waveform)
    np.testing.assert_allclose(edges, [0.2, 0.3, 0.7, 0.8], atol=0.01)
    assert pav.datasets.snr(test.mixtures[0].waveform, clean.waveform) == pytest.approx(0, abs=1e-3)


def test_the_command_writes_its_folder(tmp_path, capsys):
    speech, noise, code, out = (tmp_path / name for name in ("speech.wav", "hiss.wav", "model.py", "new/out"))
    pav.SyntheticTalker().speak(4).sound.save(speech)
    pav.Sound(np.random.default_rng(0).normal(0, 0.1, 16_000).astype("float32"), 16_000).save(noise)
    code.write_text(
        "import pyroav as pav\ndef build():\n    return pav.Coupled(pav.Independent(4), audio=pav.Speech())"
    )
    arguments = ["compare", str(speech), "--model", str(code), "--passes", "2", "--noise", str(noise), "-o"]
    assert run([*arguments, str(out)]) == 0
    assert {path.name for path in out.iterdir()} == {"report.html", "results.json", *(f"{e}.nc" for e in ENGINES)}
    results = json.loads((out / "results.json").read_text())
    assert list(results) == ENGINES
    for result in results.values():
        assert result["seconds"] > 0
        assert np.isfinite(result["held_out_bound"])
        assert result["si_sdr_improvement"] > 3
        assert "hiss" in result["interference"]
    bound = float(az.from_netcdf(str(out / "em.nc")).constant_data["bound"].mean())
    assert bound == pytest.approx(results["em"]["bound"])
    assert run([*arguments, str(speech)]) == 1
    assert "cannot be used as a folder" in capsys.readouterr().err
