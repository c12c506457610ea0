"""Exports under whichever ArviZ is installed. With PYROAV_EXPORTS it needs no torch: see `make arviz-test`."""

import os
import runpy
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

# By path, because importing the package would import torch.
module = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "pyroav" / "inference" / "arviz_data.py")))
OLD = az.__version__.startswith("0.")
SAMPLE = ("chain", "draw")
RNG = np.random.default_rng(0)
DATA = RNG.normal(1.0, 1.0, 40)
SPECTRUM = RNG.normal(size=(40, 3)) + 1j * RNG.normal(size=(40, 3))
SPECTRUM[5] = complex(np.nan, np.nan)


def exported(spread=1.0):
    """The exact posterior of a Gaussian's mean under a flat prior, laid out as `to_arviz` lays out a fit."""
    mean = np.random.default_rng(1).normal(DATA.mean(), spread / len(DATA) ** 0.5, (2, 500))
    pointwise = stats.norm.logpdf(DATA, mean[..., None], spread)
    by_frame, labelled, dataset = (*SAMPLE, "frame"), module.Labelled, module.dataset
    predicted = labelled((*by_frame, "audio_bins"), np.broadcast_to(SPECTRUM, (2, 2, 40, 3)))
    return module.container(
        {
            "posterior": dataset(
                {"audio.mean": labelled(SAMPLE, mean), "state": labelled(by_frame, pointwise.argsort())}
            ),
            "posterior_predictive": dataset({"audio": predicted}, draw=np.array([0, 250])),
            "log_likelihood": dataset({"frames": labelled(by_frame, pointwise)}),
            "observed_data": dataset({"audio": labelled(("frame", "audio_bins"), SPECTRUM)}),
            "constant_data": dataset({"clip": labelled(("frame",), np.zeros(40, int))}),
        }
    )


def test_summary_reads_the_draws():
    row = az.summary(exported(), var_names=["audio.mean"], round_to=4).loc["audio.mean"]
    assert float(row["mean"]) == pytest.approx(DATA.mean(), abs=0.02)
    assert float(row["sd"]) == pytest.approx(40**-0.5, rel=0.1)


def test_loo_matches_the_exact_answer_and_ranks_models():
    others = (DATA.sum() - DATA) / 39
    exact = stats.norm.logpdf(DATA, others, (1 + 1 / 39) ** 0.5).sum()
    loo = az.loo(exported(), pointwise=True)
    assert float((loo.loo_i if OLD else loo.elpd_i).sum()) == pytest.approx(exact, abs=0.15)
    assert list(az.compare({"wide": exported(3.0), "right": exported()}).index) == ["right", "wide"]


def test_a_file_keeps_groups_labels_complex_values_and_gaps(tmp_path):
    exported().to_netcdf(str(tmp_path / "fit.nc"), engine="h5netcdf")
    read = az.from_netcdf(str(tmp_path / "fit.nc"))
    audio = read.observed_data["audio"]
    assert audio.dims == ("frame", "audio_bins", "part")
    np.testing.assert_array_equal(audio.sel(part="real") + 1j * audio.sel(part="imaginary"), SPECTRUM)
    assert read.posterior_predictive["draw"].values.tolist() == [0, 250]
    assert read.posterior["state"].shape == (2, 500, 40)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Exports of real fits: those in PYROAV_EXPORTS, or new ones."""
    if given := os.environ.get("PYROAV_EXPORTS"):
        return Path(given)
    runpy.run_path(str(Path(__file__).with_name("exports.py")))["write"](made := tmp_path_factory.mktemp("exports"))
    return made


@pytest.fixture(scope="module")
def real(folder):
    return {path.stem: az.from_netcdf(str(path)) for path in folder.glob("*.nc")}


def loo_pit(export, name):
    return np.ravel(az.loo_pit(export, y=name) if OLD else az.loo_pit(export, var_names=name)[name])


def test_loo_finds_the_true_number_of_states_and_counts_its_parameters(real):
    table = az.compare({name: real[name] for name in ("one", "two")})
    assert list(table.index) == ["two", "one"]
    assert table["p_loo" if OLD else "p"]["two"] == pytest.approx(2, abs=1)


def test_loo_refuses_a_point_estimate(real):
    with pytest.raises(TypeError, match="log likelihood not found"):
        az.loo(real["point"])


def test_loo_leaves_out_only_frames_that_were_seen(real):
    loo = az.loo(real["gaps"], pointwise=True)
    assert loo.n_data_points == 58
    assert np.isfinite(loo.pareto_k).all()


def test_loo_pit_is_uniform_only_for_a_true_model(real):
    assert stats.kstest(loo_pit(real["two"], "level"), "uniform").pvalue > 0.01
    assert stats.kstest(loo_pit(real["gaps"], "frames"), "uniform").pvalue > 0.01
    assert stats.kstest(loo_pit(real["one"], "level"), "uniform").pvalue < 1e-6


def test_bfmi_of_a_gaussian_posterior_is_near_one(real):
    found = az.bfmi(real["two"])
    np.testing.assert_allclose(np.log2(found if OLD else found["energy"]), [0, 0], atol=1)


def test_the_plots_draw_the_exports(real):
    plt.switch_backend("agg")
    predictive = az.plot_ppc if OLD else partial(az.plot_ppc_dist, num_samples=5)
    few = {"num_pp_samples": 5} if OLD else {}
    plots = [
        partial(predictive, real["point"], **few),
        partial(predictive, real["two"], **few),
        partial(predictive, real["gaps"], var_names=["audio"], **few),
        partial(az.plot_loo_pit, real["two"], **({"y": "level"} if OLD else {})),
        partial(az.plot_energy, real["two"]),
    ]
    for plot in plots:
        plot()
        lines = [line.get_ydata() for ax in plt.gcf().axes for line in ax.lines]
        plt.close("all")
        assert any(len(line) > 10 and np.isfinite(line).all() for line in lines), plot


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_compare_takes_cross_validated_scores_too_large_to_exponentiate(folder):
    scores = dict(np.load(folder / "scores.npz"))
    assert abs(scores["2"]).min() > 1000
    table = az.compare(module.k_fold_results(scores, 5), **({} if OLD else {"round_to": "none"}))
    gaps = scores["2"] - scores["8"]
    assert table.index[0] == "2"
    assert table["weight"]["2"] == pytest.approx(1, abs=0.01)
    assert table["elpd_loo" if OLD else "elpd"]["8"] == pytest.approx(scores["8"].sum())
    assert abs(table["elpd_diff"]["8"]) == pytest.approx(gaps.sum())
    assert table["dse"]["8"] == pytest.approx(len(gaps) ** 0.5 * gaps.std())
