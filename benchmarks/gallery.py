"""Every model in models/, fitted to real recordings: python benchmarks/gallery.py DATA [NAME...]

See material.py for what DATA holds. Each model is fitted to each talker's first enrolment take, and scored on their
other takes, clean and with each noise at 0 dB.
"""

import argparse
import runpy
import time
from pathlib import Path

import numpy as np
import torch
from material import RATE, heading, load, mixtures, row, voice

import pyroav as pav
from pyroav.datasets import si_sdr_gain

MODELS = Path(__file__).parents[1] / "models"


def enrolments(data):
    return {talker: load(min(talker.glob("enrol-*.mkv"))) for talker in sorted(data.glob("talkers/*"))}


def one_talker_at_a_time(file, data, takes):
    """`many_talkers` learns one model from all of them."""
    clips, cases, fits = enrolments(data), list(mixtures(data, "noises", 0, takes)), {}
    together = file.stem == "many_talkers" and pav.fit(pav.build_model(file), list(clips.values()), progress=False)
    for talker in {case.talker for case in cases}:
        fits[talker] = together or pav.fit(pav.build_model(file), clips[talker], progress=False)
    torch.manual_seed(0)
    bounds = [fits[take.parent].model.infer(load(take)).bound for take in sorted(data.glob(f"talkers/*/{takes}.mkv"))]
    hears = "audio" in (fit := next(iter(fits.values()))).model.streams
    gains = [case.gains(voice(case, fits[case.talker].model))[0] for case in cases if hears]
    seconds = np.mean([one.seconds for one in fits.values()])
    return np.mean(bounds), f"{np.mean(gains):+.1f} ({min(gains):+.1f})" if hears else "", fit.method, seconds


def both_at_once(file, data, takes):
    """The first two talkers' takes, added at equal power. The gain is each voice's."""
    began, clips = time.perf_counter(), dict(list(enrolments(data).items())[:2])
    model = runpy.run_path(str(file))["enrol"](*clips.values())
    seconds, gains, bounds = time.perf_counter() - began, [], []
    for pair in zip(*(sorted(talker.glob(f"{takes}.mkv")) for talker in clips), strict=True):
        said = [load(take).waveform for take in pair]
        said = [0.03 * one[: min(map(len, said))] / one.std() for one in said]
        enhanced = pav.enhance(model, pav.Recording(pav.Sound(sum(said), RATE)), progress=False)
        found = [enhanced.sources[name].samples[0] for name in ("first", "second")]
        gains.append([si_sdr_gain(one, sum(said), own) for one, own in zip(found, said, strict=True)])
        (adapted := enhanced.posterior.model).audio.weight = 1
        bounds.append(adapted.infer(enhanced.posterior.data).bound)
    return np.mean(bounds), " and ".join(f"{gain:+.1f}" for gain in np.mean(gains, 0)), "em", seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=sorted(file.stem for file in MODELS.glob("*.py")))
    parser.add_argument("--takes", default="test-*", help="the takes to score; enrol-02 while developing")
    options = parser.parse_args()
    heading("Model", "Held-out bound", "SI-SDR gained (worst)", "Engine", "Seconds")
    for name in options.names:
        measure = both_at_once if name == "two_talkers" else one_talker_at_a_time
        bound, gained, engine, seconds = measure(MODELS / f"{name}.py", options.data.resolve(), options.takes)
        row(f"`{name}`", f"{bound:.0f}", gained, engine, f"{seconds:.0f}")


if __name__ == "__main__":
    main()
