import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from matplotlib import pyplot
from matplotlib.figure import Figure

import pyroav as pav
from pyroav import plots
from pyroav.datasets import mix
from pyroav.experiments.evaluation.results import Evaluation, Trial

AWKWARD_NAME = r"_a$\nonsense{$.mp4"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def clean():
    return pav.SyntheticTalker().speak(3).recording()


@pytest.fixture(scope="module")
def fitted(clean):
    return pav.fit(pav.Coupled(pav.Markov(5), audio=pav.Speech(), video=pav.Lips(3)), clean, passes=2)


@pytest.fixture(scope="module")
def noisy(clean):
    sound = pav.Sound(mix(clean.waveform, np.random.default_rng(0).normal(size=50_000), 0), 16_000)
    return pav.Recording(sound, clean.mouths, name=AWKWARD_NAME, start=0.0)


def draw(axes):
    np.ravel(axes)[0].figure.draw_without_rendering()


def test_importing_changes_no_setting():
    code = (
        "import matplotlib as m; before = dict(dict.items(m.rcParams)); import pyroav.plots;"
        "assert dict(dict.items(m.rcParams)) == before and m.get_backend() == 'svg'"
    )
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"MPLBACKEND": "svg"})


@pytest.mark.parametrize("against", ["passes", "seconds"])
def test_bound_draws_each_history_under_its_name(fitted, against):
    ax = Figure().subplots()
    assert plots.bound({AWKWARD_NAME: fitted, "other": fitted}, against, ax) is ax
    assert ax.lines[0].get_xydata().tolist() == [[getattr(step, against), step.bound] for step in fitted.history]
    assert len(ax.get_legend().get_texts()) == 2
    draw(ax)
    assert not pyplot.get_fignums()


def test_spectrograms_share_one_scale(fitted, noisy, clean):
    enhanced = pav.enhance(fitted.model, noisy)
    posterior, *panels = plots.spectrograms(enhanced, clean.sound)
    before, after, truth = (ax.images[0] for ax in panels)
    assert before.get_clim() == after.get_clim() == truth.get_clim()
    gain = 10 ** ((after.get_array() - before.get_array()) / 20)
    np.testing.assert_allclose(gain, enhanced.gain.T, atol=1e-4)
    np.testing.assert_allclose(posterior.images[0].get_array().sum(0), 1, atol=1e-4)
    draw(posterior)
    assert len(plots.spectrograms(enhanced, axes=Figure().subplots(3))) == 3
    with pytest.raises(pav.InputError, match="needs 4 axes, not 3"):
        plots.spectrograms(enhanced, clean, Figure().subplots(3))
    with pytest.raises(pav.InputError, match=r"lasts 1\.00 s"):
        plots.spectrograms(enhanced, clean.excerpt(0, 1))


def test_many_states_share_rows_that_can_be_seen(clean, noisy):
    model = pav.fit(pav.Coupled(pav.Independent(70), audio=pav.Speech()), clean, passes=1).model
    rows = plots.spectrograms(pav.enhance(model, noisy))[0].images[0].get_array()
    assert rows.shape == (32, noisy.frames)
    np.testing.assert_allclose(rows.sum(0), 1, atol=1e-4)


def test_states_pair_each_spectrum_with_its_own_lips(fitted):
    model = fitted.model
    for spectrum, lips in plots.states(model, Figure().subplots(5, 2)):
        state = int(spectrum.get_title("left").split()[1].rstrip(":"))
        with torch.no_grad():
            level = 10 * model.audio.variance[state].log10()
            image = model.video.loadings @ model.video.factor_mean[state] + model.video.mean
        np.testing.assert_allclose(spectrum.lines[0].get_ydata(), level, atol=1e-3)
        np.testing.assert_allclose(lips.images[0].get_array().ravel(), image, atol=1e-4)


@pytest.mark.parametrize("stream", [{"audio": pav.Speech}, {"video": pav.Lips}])
def test_states_of_a_large_model_with_one_stream_are_the_likeliest(stream):
    model = pav.Coupled(pav.Independent(300), **{name: kind() for name, kind in stream.items()})
    model.state.probs = torch.arange(1.0, 301) / 45_150
    axes = plots.states(model, most=5)
    assert {ax.get_title("left")[:9] for (ax,) in axes} == {f"State {state}" for state in range(295, 300)}
    assert len(axes[0, 0].figure.axes) == 5


def test_lip_figures_show_the_parameters(fitted):
    lips = fitted.model.video
    basis = plots.lip_basis(fitted.model)
    assert len(basis) == 4
    assert np.corrcoef(basis[2].images[0].get_array().ravel(), lips.loadings[:, 1].detach())[0, 1] > 0.999
    ax = plots.state_ellipses(fitted.model, (2, 0))
    drawn = sorted((*patch.center, patch.width / 2, patch.height / 2) for patch in ax.patches)
    expected = torch.cat([lips.factor_mean[:, [2, 0]], lips.factor_variance[:, [2, 0]].sqrt()], 1)
    np.testing.assert_allclose(drawn, sorted(expected.tolist()), rtol=1e-5)
    draw(ax)


def test_transitions_run_from_rows_to_columns(fitted):
    ax = plots.transitions(fitted.model)
    np.testing.assert_allclose(ax.images[0].get_array(), fitted.model.state.transitions.detach())
    assert ax.get_ylabel() == "From state"


def test_track_leaves_gaps_where_the_mouth_is_not_seen(fitted, noisy):
    track = pav.track(fitted.model, noisy)
    track.position[10:20] = np.nan
    ax = plots.track(track)
    assert np.isnan(ax.lines[0].get_ydata()).sum() == 10
    np.testing.assert_allclose(np.diff(ax.lines[1].get_ydata()), np.diff(track.position[:, 1]), atol=1e-9)
    draw(ax)


@pytest.mark.parametrize(("extra", "panels"), [((), 3), (("still", "moved", "moved-no-shift"), 4)])
def test_evaluation_has_a_panel_for_each_experiment(extra, panels):
    trials = [Trial(name, 0.0, 0, 0, 0, 2.0, 3.0, 80.0) for name in ("noisy", "model", *extra)]
    axes = plots.evaluation(Evaluation(trials, [], ["clip"], ["noise"], 1, {}, []))
    assert len(axes) == panels
    assert [ax.containers[0].lines[0].get_ydata()[0] for ax in axes[:3]] == [2, 3, 80]
    draw(axes)


def test_what_a_plot_cannot_show_is_refused(fitted):
    deaf = pav.Coupled(pav.Independent(2), audio=pav.Speech())
    refusals = {
        "needs a Lips stream": lambda: plots.lip_basis(deaf),
        "the model has audio": lambda: plots.state_ellipses(deaf),
        "need a Markov state": lambda: plots.transitions(deaf),
        "from 0 to 2": lambda: plots.state_ellipses(fitted.model, (0, 3)),
        "expected a model": lambda: plots.states(fitted),
        "passes or seconds": lambda: plots.bound(fitted, "epochs"),
        "what fit": lambda: plots.bound({}),
    }
    for message, call in refusals.items():
        with pytest.raises(pav.InputError, match=message):
            call()
    assert not pyplot.get_fignums()


def test_a_failed_save_keeps_the_old_file(tmp_path):
    ax, path = Figure().subplots(), tmp_path / "figure.PNG"
    plots.save_figure(ax.figure, path)
    saved = path.read_bytes()
    assert saved.startswith(b"\x89PNG")
    ax.set_title(r"$\nonsense{$")
    with pytest.raises(ValueError, match="nonsense"):
        plots.save_figure(ax, path)
    with pytest.raises(pav.InputError, match="unknown extension"):
        plots.save_figure(ax, tmp_path / "figure.doc")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [saved]
