import copy
import math
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
import soxr
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import pyroav as pav
from pyroav.cli import run
from pyroav.parts.sprite import centre
from pyroav.parts.tracing import as_level
from pyroav.tasks.prediction_gaps import bridge
from pyroav.tasks.prediction_states import Moments, state_moments

MODELS = Path(__file__).parents[2] / "models"


@pytest.fixture(scope="module")
def enrolment(scene):
    return pav.load(scene.folder / "clean.mkv")


@pytest.fixture(scope="module")
def take(scene):
    return scene.noisy.with_sound(pav.Sound(scene.clean, 16_000))


@pytest.fixture(scope="module")
def talker(enrolment):
    return pav.fit(pav.Talker(32), enrolment, progress=False).model


@pytest.fixture(params=["paper", "default"])
def model(request, scene, talker):
    return scene.model if request.param == "paper" else talker


def lips(recording):
    return centre(recording.lips, (26, 38)).numpy()


def decibels(model, recording):
    return as_level(model.observe(recording)["audio"]).numpy()


def error(guess, truth):
    return np.square(guess - truth).mean()


def covered(prediction, truth):
    return (np.abs(prediction.mean - truth) <= 2 * prediction.deviation)[prediction.predicted].mean()


def test_lips_from_sound_beat_the_mean_image_with_honest_error_bars(model, take, enrolment):
    predicted, truth = pav.animate(model, take.with_mouths(None)), lips(take)
    assert error(predicted.mean, truth) < 0.9 * error(lips(enrolment).mean(0), truth)
    assert 0.85 < covered(predicted, truth) < 0.995


def test_spectra_from_lips_beat_the_mean_spectrum_and_ignore_the_sound(model, take, enrolment, scene):
    predicted, truth = pav.predict_spectra(model, take), decibels(model, take)
    assert error(predicted.mean, truth) < 0.8 * error(decibels(model, enrolment).mean(0), truth)
    assert 0.7 < covered(predicted, truth) < 0.995  # a few states cannot span the depths of synthetic pauses
    assert np.array_equal(pav.predict_spectra(model, scene.noisy).mean, predicted.mean)
    assert np.allclose(pav.predict_spectra(model, take.with_sound(None)).mean[:250], predicted.mean[:250], atol=0.1)


@pytest.mark.parametrize(("gain", "rate", "tolerance"), [(1e-4, 16_000, 1e-3), (30, 44_100, 0.05), (1, 8000, 0.3)])
def test_the_level_and_sample_rate_hardly_change_the_lips(model, take, gain, rate, tolerance):
    usual = pav.animate(model, take).mean
    other = pav.Recording(pav.Sound(gain * soxr.resample(take.waveform, 16_000, rate), rate))
    assert error(pav.animate(model, other).mean, usual) < tolerance * usual.var(0).mean()


@pytest.mark.parametrize("stream", ["audio", "video"])
def test_a_gap_is_filled_without_a_look_inside_and_the_rest_is_kept(model, take, stream):
    gaps = [(1.0, 1.3), (2.5, 2.8), (4.0, 4.3)]
    filled, truth = pav.fill(model, take, stream, gaps), decibels(model, take) if stream == "audio" else lips(take)
    inside = filled.predicted
    assert inside[52:63].all()
    assert not filled.deviation[~inside].any()
    assert filled.deviation[inside].all()
    assert np.corrcoef(filled.mean[~inside].ravel(), truth[~inside].ravel())[0, 1] > 0.99
    assert error(filled.mean[inside], truth[inside]) < error(truth[~inside].mean(0), truth[inside])
    spoilt = copy.deepcopy(take.with_mouths(take.mouths))
    if stream == "audio":
        spoilt.sound.samples[:, 16_010:20_790] = 0.9
    else:
        spoilt.mouths.crops[26:32] = 255
    assert np.array_equal(pav.fill(model, spoilt, stream, gaps).mean, filled.mean)


def test_digital_silence_is_a_gap_already(scene, take):
    samples = scene.clean + 1e-4
    samples[16_000:19_200] = 0
    filled = pav.fill(scene.model, take.with_sound(pav.Sound(samples, 16_000)), "audio")
    assert filled.predicted[50:60].all()
    assert 10 <= filled.predicted.sum() <= 15


def test_picture_beyond_the_sound_is_predicted_too(scene, take):
    partly = replace(take, sound=pav.Sound(scene.clean[16_000:48_000] + 1e-4, 16_000), start=1.0)
    assert np.array_equal(pav.predict_spectra(scene.model, partly).mean, pav.predict_spectra(scene.model, take).mean)
    filled = pav.fill(scene.model, partly, "audio")
    np.testing.assert_allclose(filled.recording.times, take.times)
    assert take.times[~filled.predicted][[0, -1]] == pytest.approx([1, 3], abs=0.06)


def test_a_stretch_past_the_end_of_the_sound_is_predicted(scene, tmp_path):
    scene.said.save(video := tmp_path / "short.mkv", pav.Sound(scene.clean[:32_000], 16_000))
    model, out = scene.folder / "paper.safetensors", tmp_path / "out.npz"
    assert run(["predict-spectra", str(video), "-m", str(model), "--start", "4", "-o", str(out)]) == 0
    with np.load(out) as saved:
        assert saved["times"][[0, -1]] == pytest.approx([4, 6], abs=0.05)


def test_the_lips_survive_fitting_again_with_the_video_frozen(talker, take):
    again = pav.fit(copy.deepcopy(talker), take, frozen=["video"], passes=1, progress=False).model
    np.testing.assert_allclose(pav.animate(again, take).mean, pav.animate(talker, take).mean, atol=1e-4)


def test_the_bridge_is_the_gaussian_conditional_of_an_autoregression():
    decay, generator = 0.9, torch.Generator().manual_seed(0)
    series = torch.randn(600, 300, generator=generator)
    for t in range(1, 600):
        series[t] = decay * series[t - 1] + math.sqrt(1 - decay**2) * series[t]
    missing = torch.arange(600) // 9 == 30
    filled = bridge(Moments(torch.zeros_like(series), torch.ones_like(series)), 5 + 2 * series, missing)
    reach = decay**5  # the middle frame is five from each edge
    expected = 5 + 2 * reach / (1 + reach**2) * (series[269] + series[279])
    assert (filled.mean[274] - expected).std() < 0.2
    assert float(filled.variance[274].mean()) == pytest.approx(4 * (1 - reach**2) / (1 + reach**2), rel=0.12)


@given(st.integers(0, 1000))
def test_mixed_moments_are_those_of_torch_s_mixture(seed):
    mean, logits, scale = torch.randn(3, 4, generator=torch.Generator().manual_seed(seed))
    normals = torch.distributions.Normal(mean, scale.exp())
    mixture = torch.distributions.MixtureSameFamily(torch.distributions.Categorical(logits=logits), normals)
    mixed = Moments(mean, normals.variance).mixed(logits.softmax(0)[None])
    assert torch.allclose(torch.cat(mixed), torch.stack([mixture.mean, mixture.variance]), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("fault", [lambda mean, variance: (mean + 2.5, variance), lambda mean, v: (mean, v.sqrt())])
def test_check_catches_a_wrong_predictive(fault):
    class Wrong(pav.Speech):
        def predictive(self, states):
            return fault(*super().predictive(states))

    report = pav.check(pav.Coupled(pav.Independent(2), audio=Wrong(6)))
    assert [finding.check for finding in report.failures] == ["predictive"]


def test_a_stream_with_its_own_program_is_predicted_from_its_draws():
    class Louder(pav.Speech):
        def model(self, observed, state):
            return 10 * super().model(observed, state)

    with torch.no_grad(), pav.parts.coupled.seeded(0):
        plain, louder = (
            state_moments(pav.Coupled(pav.Independent(3), audio=kind(8)), "audio") for kind in (pav.Speech, Louder)
        )
    assert torch.allclose(louder.mean, plain.mean + 20, atol=1.2)


def test_a_gallery_model_with_its_own_lips_animates(enrolment, take):
    model = pav.build_model(MODELS / "neural_lips.py")
    pav.fit(model, enrolment.excerpt(0, 2.5), passes=1, progress=False)
    predicted = pav.animate(model, take)
    assert predicted.mean.shape == (take.frames, 26, 38)
    assert (predicted.deviation > 0).all()


def test_the_plot_shows_the_mean_that_was_predicted(scene, take):
    for predicted in (pav.animate(scene.model, take), pav.predict_spectra(scene.model, take)):
        axes = pav.plots.prediction(predicted, Figure().subplots(3))
        line = axes[2].lines[-1].get_ydata()
        assert (predicted.mean.reshape(len(line), -1) == line[:, None]).all(0).any()
    with pytest.raises(pav.InputError, match="animate"):
        pav.plots.prediction(take)


@pytest.fixture
def pyroav(scene, take, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(scene.folder / "noisy.mkv", "in.mkv")
    pav.Sound(np.tile(soxr.resample(scene.clean[:24_000], 16_000, 48_000), (2, 1)), 48_000).save("said.wav")
    pav.Sound(np.zeros(16_000), 16_000).save("silent.wav")
    return lambda line: run([*shlex.split(line), "-m", str(scene.folder / "paper.safetensors")])


def test_the_commands_write_a_video_with_its_sound_and_arrays(pyroav):
    assert pyroav("animate said.wav -o lips.mp4") == 0
    with av.open("lips.mp4") as container:
        pictures = np.stack([frame.to_ndarray(format="gray") for frame in container.decode(video=0)])
    assert pictures.shape == (76, 312, 456)
    assert pictures[:, ::8, ::8].std(0).max() > 5
    sound = pav.load("lips.mp4", video=False).sound
    assert (sound.rate, len(sound.samples), round(sound.duration, 1)) == (48_000, 2, 1.5)
    assert pyroav("predict-spectra in.mkv --end 1 -o spectra.npz") == 0
    assert np.load("spectra.npz")["frequencies"][-1] == 8000
    assert pyroav("fill in.mkv --end 2 --stream video --gap 0.4-0.8 -o filled.npz") == 0
    assert np.load("filled.npz")["predicted"].sum() == 20


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("animate silent.wav -o out.mp4", "is silent"),
        ("animate in.mkv -o in.mkv", "also an input"),
        ("animate said.wav -o out.gif", "unknown extension"),
        ("predict-spectra said.wav -o out.npz", "has no picture"),
        ("fill in.mkv --stream audio -o out.mp4", "unknown extension"),
        ("fill in.mkv --stream audio --gap soon -o out.npz", "START-END"),
        ("fill in.mkv --end 1 --stream audio --gap 7-8 -o out.npz", "7 to 8 does not"),
        ("fill in.mkv --end 1 --stream video --gap 0-9 -o out.npz", "outside the gaps"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(pyroav, capsys, line, cause):
    assert pyroav(line) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert sorted(path.name for path in Path().iterdir()) == ["in.mkv", "said.wav", "silent.wav"]
