"""The figures of docs/benchmarks.md for the default enhancer: python benchmarks/quality.py DATA [TABLE...]

See material.py for what DATA holds. Each row takes about 12 s per recording.
"""

import argparse
from pathlib import Path

import material
import numpy as np
import peers
from material import RATE, enrolled, heading, mixtures, row

import pyroav as pav
from pyroav.datasets import covered, read_words, si_sdr


def voice(mixture, model, **options):
    return pav.enhance(model, mixture.recording, progress=False, **options).sound.samples[0]


def default(mixture, **options):
    return voice(mixture, enrolled(mixture.talker), **options)


def unenrolled(mixture):
    return voice(mixture, None)


def gained(cases, enhancer):
    """Mean SI-SDR and ESTOI gained, and the worst recording's SI-SDR."""
    gains = np.array([case.gains(enhancer(case)) for case in cases])
    return f"{gains[:, 0].mean():+.1f} ({gains[:, 1].mean():+.2f}; {gains[:, 0].min():+.1f})"


def quality(data, takes):
    heading("Interference", "n", "Enrolled", "No enrolment", "RNNoise", "noisereduce")
    enhancers = default, unenrolled, lambda m: peers.by_rnnoise(m.noisy), lambda m: peers.by_noisereduce(m.noisy)
    for kind, snr_db in [("voices", 0), ("own-voice", 0), ("noises", 0), ("noises", 15)]:
        cases = list(mixtures(data, kind, snr_db, takes))
        cells = ("" if snr_db and enhancer is unenrolled else gained(cases, enhancer) for enhancer in enhancers)
        row(f"{kind}, {snr_db} dB", len(cases), *cells)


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


def ablation(data, takes):
    heading("Built up", "Talker", "Noise")
    for name, options in {
        "One Gaussian for the noise, no lips": {"recipe": pav.Recipe(1, 0, rounds=0), "use": "audio"},
        "+ lips": {"recipe": pav.Recipe(1, 0, rounds=0)},
        "+ 32 noise states, from the pauses": {"recipe": pav.Recipe(32, 0, rounds=0)},
        "+ EM on the recording": {"recipe": pav.Recipe(rounds=0)},
        "+ refiner, a third of its training": {"recipe": pav.Recipe(steps=pav.Recipe().steps // 3)},
        "+ the rest of it (the default)": {},
    }.items():
        row(name, *(gained(cases, lambda case, o=options: default(case, **o)) for cases in few(data, takes)))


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
