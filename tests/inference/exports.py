"""Real exports as files, which carry them to an ArviZ that has no torch beside it: python exports.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import pyro.distributions as dist
import torch

import pyroav as pav


def levels(means):
    """Unit Gaussians in equal shares, of which only the means are unknown."""
    model = pav.Coupled(pav.Independent(len(means)), level=pav.Features(1))
    model.level.mean = torch.tensor(means)[:, None]
    model.set_prior("level.mean", dist.Normal(0.0, 5.0))
    model.freeze(["state", "level.variance"])
    return model


def spectra(states):
    return pav.Coupled(pav.Independent(states), audio=pav.Speech(bins=513))


def write(folder):
    folder.mkdir(parents=True, exist_ok=True)
    clip, options = levels([-6.0, 6.0]).simulate(120, seed=0), {"draws": 60, "warmup": 60, "progress": False}
    fits = {
        name: pav.sample_parameters(levels(means), clip, **options)
        for name, means in {"one": [0.0], "two": [-6.0, 6.0]}.items()
    }
    fits["point"] = pav.fit(pav.Coupled(pav.Independent(2), level=pav.Features(1)), clip, progress=False)

    mixture = pav.Coupled(pav.Independent(2), audio=pav.Speech(bins=3))
    mixture.set_prior("audio.gain", dist.LogNormal(0.0, 1.0))
    clip = mixture.simulate(60, seed=0)
    clip["audio"][[4, 5]] = torch.nan
    fits["gaps"] = pav.sample_parameters(mixture, clip, **options)
    for name, fit in fits.items():
        fit.to_arviz().to_netcdf(str(folder / f"{name}.nc"), engine="h5netcdf")

    models = {str(states): spectra(states) for states in (1, 2, 8)}
    result = pav.cross_validate(models, spectra(2).simulate(200, seed=0), passes=3, progress=False)
    np.savez(folder / "scores.npz", **result.scores)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
