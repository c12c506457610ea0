"""The figures of docs/benchmarks.md for the default enhancer: python benchmarks/quality.py DATA [TABLE...]

See material.py for what DATA holds. Each row takes about 2 s per recording.
"""

import argparse
from pathlib import Path

import material
import numpy as np
import peers
from material import RATE, enrolled, gained, heading, mixtures, row, voice

import pyroav as pav
from pyroav.datasets import covered, read_words, si_sdr
from pyroav.enhancer.filterbank import fine
from pyroav.enhancer.separator import Mixture


def default(mixture, **options):
    return voice(mixture, enrolled(mixture.talker), **options)


def unenrolled(mixture):
    return voice(mixture, None)


def quality(data, takes):
    heading("Interference", "n", "Enrolled", "No enrolment")
    enhancers = default, unenrolled
    for kind, snr_db in [("voices", 0), ("own-voice", 0), ("noises", 0), ("noises", 15)]:
        cases = list(mixtures(data, kind, snr_db, takes))
        row(f"{kind}, {snr_db} dB", len(cases), *(gained(cases, enhancer) for enhancer in enhancers))


def detection(data, takes):
    def accuracy(case, labels):
        times = np.arange(0, case.picture.duration, 0.01)
        return 100 * np.mean(covered(labels, times) == covered(read_words(case.picture.source), times))

    heading("Detector", "Time right against a talker, %")
    for name, detector in {
        "Enrolled": lambda case: pav.detect(enrolled(case.talker), case.recording, progress=False).labels,
        "No enrolment": lambda case: pav.detect(None, case.recording, progress=False).labels,
        "Silero VAD": lambda case: peers.silero_labels(case.noisy),
    }.items():
        row(name, f"{np.mean([accuracy(case, detector(case)) for case in mixtures(data, 'voices', 0, takes)]):.1f}")


def few(data, takes):
    """Each talker's first take with one voice and with one noise, taking those in turn."""
    first = min(data.glob(f"talkers/*/{takes}.mkv")).stem
    return [
        list(mixtures(data, kind, 0, first))[:: len(list(data.glob(f"{kind}/*.flac"))) + 1]
        for kind in ("voices", "noises")
    ]


def network_alone(case):
    """Blind separation: each voice, and both."""
    spectrum = case.recording.spectrum
    masks = pav.Separator()(Mixture.of(spectrum)).movedim(-1, 0)[:2] @ fine().spread
    return [case.recording.filtered(mask).samples[0] for mask in (*masks, masks.sum(0))]


def ablation(data, takes):
    """On every talker who can be enrolled, with one voice and one noise each."""

    def model_alone():
        talker = pav.Talker()
        talker.separator = talker.mask_network = None
        return talker

    def readme_model():
        return pav.Coupled(pav.Markov(32), audio=pav.SpeechInNoise(pav.Independent(16)), video=pav.Lips(factors=16))

    def readme_enhancer():
        return pav.Enhancer(readme_model())

    def best_output(case):
        return max(network_alone(case), key=lambda output: si_sdr(output, case.speech))

    columns = [
        [case for case in mixtures(data, kind, 0, takes, each=1) if any(case.talker.glob("enrol-*.mkv"))]
        for kind in ("voices", "noises")
    ]
    heading("Enhancer", "Talker", "Noise")
    for name, enhancer in {
        "The network alone: its best output, chosen with the reference": best_output,
        "The model alone": lambda case: voice(case, enrolled(case.talker, build=model_alone)),
        "The model, started from the separator": lambda case: default(case, recipe=pav.Recipe(rounds=0)),
        "Both (the default)": default,
        "Both, `--fast`": lambda case: default(case, recipe=pav.Recipe.fast()),
        "The README's model, bare": lambda case: voice(case, enrolled(case.talker, build=readme_model)),
        "The README's model, in an `Enhancer`": lambda case: voice(case, enrolled(case.talker, build=readme_enhancer)),
    }.items():
        row(name, *(gained(cases, enhancer) for cases in columns))


def robustness(data, takes):
    def stranger(case):
        return voice(case, enrolled(next(other for other in data.glob("talkers/*") if other != case.talker)))

    heading("Condition", "Talker", "Noise")
    for name, change, enhancer in [
        ("Sound alone (--use audio)", None, lambda case: default(case, use="audio")),
        ("Shuffled video", material.shuffled, default),
        ("Face hidden half the time", material.half_hidden, default),
        ("Tilting head", material.tilting, default),
        ("Room echo", material.echo, default),
        ("Automatic gain control", material.automatic_gain, default),
        ("AAC at 32 kbit/s", material.aac, default),
        ("Telephone band", material.telephone, default),
        ("Rain 20 dB under the enrolment", None, lambda m: voice(m, enrolled(m.talker, 1, data / "noises/rain.flac"))),
        ("Model of the wrong person", None, stranger),
    ]:
        row(name, *(gained([change(c) if change else c for c in cases], enhancer) for cases in few(data, takes)))


def harm(data, takes):
    heading("Clean speech in", "Worst SI-SDR, dB", "Largest change of level, dB")
    silence = np.zeros(RATE)
    clean = [material.load(path) for path in sorted(data.glob(f"talkers/*/{takes}.mkv"))]
    cases = [material.Mixture(take, take.waveform, 0 * take.waveform, silence) for take in clean]
    for name, enhancer in {"Enrolled": default, "No enrolment": unenrolled}.items():
        pairs = [(enhancer(case), case.speech) for case in cases]
        level = max(abs(20 * np.log10(np.std(out) / np.std(given))) for out, given in pairs)
        row(name, f"{min(si_sdr(*pair) for pair in pairs):.1f}", f"{level:.2f}")


def main():
    tables = {table.__name__: table for table in (quality, detection, ablation, robustness, harm)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    parser.add_argument("--takes", default="test-*", help="the takes to mix; enrol-02 while developing")
    arguments = parser.parse_args()
    for name in arguments.tables:
        tables[name](arguments.data.resolve(), arguments.takes)


if __name__ == "__main__":
    main()
