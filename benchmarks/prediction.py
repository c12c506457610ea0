"""The figures of docs/prediction.md: python benchmarks/prediction.py DATA [--develop]

DATA holds talkers/*/enrol-*.mkv and talkers/*/test-*.mkv. --develop scores s1's last two enrolment takes instead.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import torch

import pyroav as pav
from pyroav.parts.sprite import centre, principal_components
from pyroav.parts.tracing import as_level
from pyroav.tasks.prediction_gaps import bridge, without_lips, without_sound
from pyroav.tasks.prediction_states import Moments

CONTEXTS = [(0,), (-4, -2, 0, 2, 4), (-24, -16, -12, -8, -6, -4, -2, 0, 2, 4, 6, 8, 12, 16, 24)]
COMPONENTS, PENALTIES, FOLDS = (8, 16, 32), (0.003, 0.01, 0.03, 0.1, 0.3, 1, 3), 5
GAP_SECONDS, GAP_EVERY = 0.3, 1.7


def lips(take):
    return centre(take.lips, take.front_end.mouth_size).flatten(1)


def decibels(model, take):
    return as_level(model.observe(take.with_mouths(None))["audio"])


class Ridge:
    """Linear regression on principal components in context. Cross-validation in blocks of time chooses the number of
    components, the context and the penalty."""

    def __init__(self, inputs, targets):
        rows, target = torch.cat(inputs), torch.cat(targets)
        torch.manual_seed(0)
        loadings = principal_components(rows, max(COMPONENTS))[1]
        spread = loadings.norm(dim=0)
        self.centre, self.basis = rows.mean(0), loadings / spread / (spread * spread[0]).sqrt()
        self.mean = target.mean(0)
        scores, shapes = principal_components(target, 48)  # tuning on these is quick, and they hold what is predictable
        trials = {}
        for self.count, self.lags in itertools.product(COMPONENTS, CONTEXTS):
            design = torch.cat([self.design(rows) for rows in inputs])
            folds = list(zip(design.chunk(FOLDS), (scores * shapes.norm(dim=0)).chunk(FOLDS), strict=True))
            grams, crosses = [x.T @ x for x, _ in folds], [x.T @ y for x, y in folds]
            for penalty in PENALTIES:
                gram = sum(grams) + penalty * len(design) * torch.eye(design.shape[1])
                trials[self.count, self.lags, penalty] = sum(
                    (x @ torch.linalg.solve(gram - own, sum(crosses) - cross) - y).square().sum()
                    for (x, y), own, cross in zip(folds, grams, crosses, strict=True)
                )
        self.count, self.lags, penalty = min(trials, key=trials.get)
        design = torch.cat([self.design(rows) for rows in inputs])
        gram = design.T @ design + penalty * len(design) * torch.eye(design.shape[1])
        self.weights = torch.linalg.solve(gram, design.T @ (target - self.mean))

    def design(self, rows):
        around = (torch.arange(len(rows))[:, None] + torch.tensor(self.lags)).clamp(0, len(rows) - 1)
        return ((rows - self.centre) @ self.basis[:, : self.count])[around].flatten(1)

    def __call__(self, rows):
        return self.design(rows) @ self.weights + self.mean


def interpolated(values, missing):
    frames = np.arange(len(values))
    return torch.tensor(
        np.stack([np.interp(frames, frames[~missing], column[~missing]) for column in values.numpy().T], 1)
    )


def report(title, cases):
    """Each case is the truth, a prediction, the mean of the enrolment, and the other methods' answers."""
    rows = []
    for truth, prediction, mean, *others in cases:
        ours, deviation = (torch.from_numpy(array).flatten(1) for array in (prediction.mean, prediction.deviation))
        rows.append(
            torch.stack([deviation, *(answer - truth for answer in (ours, mean, *others))])[:, prediction.predicted]
        )
    deviation, ours, base, *others = torch.cat(rows, 1)
    explained = [f"{1 - errors.square().mean() / base.square().mean():.1%}" for errors in (ours, *others)]
    covered = [f"{(ours.abs() <= width * deviation).float().mean():.0%}" for width in (1, 2)]
    print("|", " | ".join([title, *explained, *covered]), "|", flush=True)


def score(title, enrolment, takes):
    models = {name: pav.preset(name) for name in ("default", "paper")}
    for model in models.values():
        pav.fit(model, enrolment, progress=False)

    def sound(take):
        return decibels(models["default"], take)

    to_lips = Ridge([sound(take) for take in enrolment], [lips(take) for take in enrolment])
    for name, model in models.items():
        to_spectra = Ridge([lips(take) for take in enrolment], [decibels(model, take) for take in enrolment])
        tasks = {
            "video": (lips, sound, to_lips, pav.animate, without_lips),
            "audio": (lambda take, m=model: decibels(m, take), lips, to_spectra, pav.predict_spectra, without_sound),
        }
        for stream, (target, source, ridge, predict, hide) in tasks.items():
            whole, gapped = [], []
            for take in takes:
                linear = ridge(source(take))
                whole.append((target(take), predict(model, take), ridge.mean, linear))
                gaps = [(start, start + GAP_SECONDS) for start in np.arange(1, take.duration - 1, GAP_EVERY)]
                hidden, missing = hide(take, gaps)
                left, filled = target(hidden), pav.fill(model, take, stream, gaps)
                # Hiding frames changes how the rest are normalised, so the truth is put on that scale.
                truth = target(take) + (left - target(take))[~missing].mean(0)
                bridged = bridge(Moments(linear, torch.ones_like(linear)), left, missing).mean
                gapped.append((truth, filled, left[~missing].mean(0), bridged, interpolated(left, missing.numpy())))
            report(f"{stream} | {title} | {name}", whole)
            report(f"gaps in {stream} | {title} | {name}", gapped)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--develop", action="store_true")
    arguments = parser.parse_args()
    print("Predicted | enrolment | model | squared error removed: by it, by regression, by interpolation | in 1, 2 sd")
    for talker, counts in {"s1": (1,)}.items() if arguments.develop else {"s1": (1, 4), "s4": (1,)}.items():
        folder = arguments.data / "talkers" / talker
        known = sorted(folder.glob("enrol-*.mkv"))
        enrolment = [pav.load(path) for path in known[: max(counts)]]
        takes = [pav.load(path) for path in (known[-2:] if arguments.develop else sorted(folder.glob("test-*.mkv")))]
        for count in counts:
            score(f"{talker}, {30 * count} s", enrolment[:count], takes)


if __name__ == "__main__":
    main()
