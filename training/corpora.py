"""The openly licensed sound that the network learns from. docs/network.md gives the sources and licences.

Each source is read from a git directory, CLONES/OWNER+NAME/repo, at a fixed commit.
"""

import io
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile
import soxr

RATE = 16_000
# Scored by the benchmarks, or under a licence other than CC BY, CC0 or the public domain.
LEFT_OUT = ("Chainsaw", "1-40730-A", "2-96460-A", "sounds/rain.ogg", "pink-noise", "white-noise")
LEFT_OUT += ("data/resources/sounds/stream.ogg",)  # not in the copy that the shipped weights learned from
NOISES = (
    ("karolpiczak+ESC-10", "553c8f1"),
    ("rafaelmardojai+blanket", "8b1c27a"),
    ("Muges+ambientsounds", "7ef9aef"),
)
LIBRISPEECH = ("resemble-ai+Resemblyzer", "15d828e")
SPEECHOCEAN = ("jimbozhang+speechocean762", "613968e")
CLEAN_DB = 33  # of speech over its pauses
ADULT_YEARS = 15


class Repository:
    def __init__(self, clones: Path, name: str, commit: str):
        self.git, self.commit = ["git", "--git-dir", str(clones / name / "repo")], commit

    def paths(self, prefix, suffix):
        listed = subprocess.check_output([*self.git, "ls-tree", "-rz", "--name-only", self.commit], text=True)
        return [path for path in listed.split("\0") if path.startswith(prefix) and path.lower().endswith(suffix)]

    def read(self, path):
        return subprocess.check_output([*self.git, "show", f"{self.commit}:{path}"])

    def sound(self, path):
        samples, rate = soundfile.read(io.BytesIO(self.read(path)), dtype="float32", always_2d=True)
        return soxr.resample(samples[:, 0], rate, RATE)


def frame_levels(samples):
    frames = samples[: len(samples) // 320 * 320].reshape(-1, 320)
    return 10 * np.log10(frames.var(1) + 1e-12)


def trimmed(samples, range_db):
    """Without the silence at either end, at unit power."""
    levels = frame_levels(samples)
    loud = np.flatnonzero(levels > levels.max() - range_db)
    kept = samples[max(loud[0] - 5, 0) * 320 : (loud[-1] + 6) * 320]
    return (kept / (kept.std() + 1e-9)).astype(np.float16)


def librispeech(clones):
    source = Repository(clones, *LIBRISPEECH)
    paths = source.paths("audio_data/librispeech_train-clean-100", ".flac")
    return [trimmed(source.sound(path), 35) for path in paths]


def speechocean(clones):
    """Each talker's clean sentences, joined: the adults, then the children."""
    source = Repository(clones, *SPEECHOCEAN)
    rows = (source.read("train/spk2age") + source.read("test/spk2age")).decode().splitlines()
    ages = {int(talker): int(age) for talker, age in map(str.split, rows)}
    sentences = defaultdict(list)
    for path in source.paths("WAVE/", ".wav"):
        samples = source.sound(path)
        pauses, speech = np.percentile(frame_levels(samples), [10, 90])
        if speech - pauses > CLEAN_DB:
            sentences[int(path.split("/")[1].removeprefix("SPEAKER"))].append(trimmed(samples, 25))
    talkers = {name: np.concatenate(said) for name, said in sentences.items() if len(said) >= 5 and name in ages}
    return (
        [samples for name, samples in talkers.items() if ages[name] >= ADULT_YEARS],
        [samples for name, samples in talkers.items() if ages[name] < ADULT_YEARS],
    )


def noises(clones, name, commit):
    source = Repository(clones, name, commit)
    paths = [path for path in source.paths("", ".ogg") if not any(part in path for part in LEFT_OUT)]
    return [trimmed(source.sound(path), 60) for path in paths]


def read(clones):
    """Lists of recordings by kind. A recording of speech is one talker."""
    adults, children = speechocean(clones)
    events, *ambiences = (noises(clones, *source) for source in NOISES)
    return {
        "readers": librispeech(clones),
        "adults": adults,
        "children": children,
        "events": events,
        "ambiences": [sound for source in ambiences for sound in source],
    }
