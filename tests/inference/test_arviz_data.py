"""The container under whichever ArviZ is installed. It needs no torch: run it with `pytest --noconftest`."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import arviz as az
import numpy as np
import pytest
from scipy import stats

# By path, because importing the package would import torch.
module = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "pyroav" / "inference" / "arviz_data.py")))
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
    assert float((loo.loo_i if az.__version__.startswith("0.") else loo.elpd_i).sum()) == pytest.approx(exact, abs=0.15)
    assert list(az.compare({"wide": exported(3.0), "right": exported()}).index) == ["right", "wide"]


def test_a_file_keeps_groups_labels_complex_values_and_gaps(tmp_path):
    exported().to_netcdf(str(tmp_path / "fit.nc"), engine="h5netcdf")
    read = az.from_netcdf(str(tmp_path / "fit.nc"))
    audio = read.observed_data["audio"]
    assert audio.dims == ("frame", "audio_bins", "part")
    np.testing.assert_array_equal(audio.sel(part="real") + 1j * audio.sel(part="imaginary"), SPECTRUM)
    assert read.posterior_predictive["draw"].values.tolist() == [0, 250]
    assert read.posterior["state"].shape == (2, 500, 40)
