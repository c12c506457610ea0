"""The figures of docs/conversations.md: python benchmarks/conversations.py NATURAL WORK [--takes enrol] [SCENE ...]

Scenes are edited from the natural takes, written to WORK as videos, and separated from those files. Each take's own
sound is the reference for its face.
"""

import argparse
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np
from material import RATE, heading, row
from scipy.ndimage import binary_closing, uniform_filter1d
from scipy.optimize import linear_sum_assignment

import pyroav as pav
from pyroav.datasets import mix, si_sdr
from pyroav.media import save_video

FPS, LONGEST_SIDE, LONGEST_SECONDS = 25, 640, 30
PER_PICTURE, HOP = RATE // FPS, 320
COLLAR_FRAMES = 25  # 0.25 s on either side of a boundary is not scored, as is usual


class Take:
    """Pictures at one rate, none larger than 640 pixels, with the sound at one level."""

    def __init__(self, path):
        self.name, recording = path.parent.name, pav.load_speaker(path)
        self.frames = min(int(recording.duration * FPS), LONGEST_SECONDS * FPS)
        samples = recording.waveform[: self.frames * PER_PICTURE]
        self.samples = 0.05 * samples / samples.std()
        with av.open(path) as container:
            stream = container.streams.video[0]
            scale = min(1, LONGEST_SIDE / max(stream.width, stream.height))
            size = {side: 2 * round(getattr(stream, side) * scale / 2) for side in ("width", "height")}
            shown = [(one.time, one.to_ndarray(format="rgb24", **size)) for one in container.decode(stream)]
        times = np.array([time for time, _ in shown])
        self.pictures = [shown[np.abs(times - frame / FPS).argmin()][1] for frame in range(self.frames)]

    def listening(self, frames, mouthing, start):
        """Other words with no sound, or else the quietest third of a second, played to and fro."""
        if mouthing:
            return [self.pictures[(start + frame) % self.frames] for frame in range(frames)]
        first = uniform_filter1d((self.samples.reshape(-1, PER_PICTURE) ** 2).sum(1), 14)[7:-7].argmin() + 2
        return [self.pictures[first + abs(frame % 14 - 7)] for frame in range(frames)]


take = cache(Take)


def centred(picture, height, width):
    rows, columns = (height - picture.shape[0]) // 2, (width - picture.shape[1]) // 2
    return cv2.copyMakeBorder(picture, rows, rows, columns, columns, cv2.BORDER_CONSTANT)


def at_once(takes, path, noise=None):
    """Side by side, all talking. Returns each face's voice."""
    frames = min(one.frames for one in takes)
    voices = [one.samples[: frames * PER_PICTURE] for one in takes]
    sound = sum(voices) if noise is None else mix(sum(voices), pav.load(noise).waveform, 10)
    height, shots = max(len(one.pictures[0]) for one in takes), zip(*(one.pictures for one in takes), strict=False)
    pictures = (np.hstack([centred(part, height, part.shape[1]) for part in parts]) for parts in shots)
    save_video(path, pictures, FPS, pav.Sound(sound, RATE))
    return voices


def interview(takes, path, seed):
    """Turns of 3 to 7 s in close-up. Most of the longer ones cut to the listener for 2 s."""
    rng, used, pictures, turns, who = np.random.default_rng(seed), [0, 0], [], [], 0
    while (frames := min(int(rng.uniform(3, 7) * FPS), takes[who].frames - used[who])) >= 2 * FPS:
        shot = takes[who].pictures[used[who] : used[who] + frames]
        if frames > 4 * FPS and rng.random() < 0.8:
            cut = int(rng.integers(FPS, frames - 2 * FPS - 10))
            shot[cut : cut + 2 * FPS] = takes[1 - who].listening(2 * FPS, seed % 2, used[1 - who] + 3 * FPS)
        pictures += shot
        turns.append((who, takes[who].samples[used[who] * PER_PICTURE :][: frames * PER_PICTURE]))
        used[who], who = used[who] + frames, 1 - who
    voices = [np.concatenate([samples * (who == face) for who, samples in turns]) for face in (0, 1)]
    size = np.max([one.pictures[0].shape[:2] for one in takes], 0)
    save_video(path, (centred(picture, *size) for picture in pictures), FPS, pav.Sound(sum(voices), RATE))
    return voices


def diarisation_error(talking, voices):
    """Missed, false and confused speech as a share of the speech, which is where a clean voice is loud."""
    truth = []
    for voice in voices:
        power = uniform_filter1d(np.add.reduceat(np.diff(voice, prepend=0) ** 2, np.arange(0, len(voice), HOP)), 3)
        truth.append(binary_closing(power > 0.01 * power[power > 1e-9].mean(), np.ones(15)))
    truth = np.stack(truth, 1)
    talking = talking[: len(truth)]
    scored = uniform_filter1d(np.diff(truth, axis=0, prepend=False).any(1).astype(float), COLLAR_FRAMES) < 1e-6
    right = (truth & talking[:, :2]).sum(1)
    return 100 * (np.maximum(truth.sum(1), talking.sum(1)) - right)[scored].sum() / truth[scored].sum()


def tracks_of(found, count):
    silence = np.zeros_like(found.tracks["background"].samples[0])
    names = [f"face-{face}" for face in range(1, count + 1)]
    return [found.tracks[name].samples[0] if name in found.tracks else silence for name in names]


def together(groups, work, kind, noises=()):
    heading(kind, "Faces found", "SI-SDR gained", "Swapped")
    every = []
    for number, group in enumerate(groups):
        takes, path = [take(one) for one in group], work / f"{kind}-{number}.mkv"
        voices = at_once(takes, path, noises[number % len(noises)] if noises else None)
        found = pav.separate(path, progress=False)
        scores = np.array([[si_sdr(track, voice) for voice in voices] for track in tracks_of(found, len(voices))])
        gains = scores.diagonal() - [si_sdr(found.recording.waveform, voice) for voice in voices]
        swapped = (scores.argmax(1) != np.arange(len(voices))).any()
        row(", ".join(one.name for one in takes), len(found.voices), ", ".join(f"{g:+.1f}" for g in gains), swapped)
        every += list(gains)
    row("Mean (worst)", "", f"{np.mean(every):+.1f} ({min(every):+.1f})", "")


def interviews(groups, work):
    heading("interview", "Faces found", "Diarisation error (%)", "Each track's SI-SDR", "That of enhance")
    every = []
    for number, group in enumerate(groups):
        takes, path = [take(one) for one in group], work / f"interview-{number}.mkv"
        voices, faces = interview(takes, path, number), pav.load_faces(path)
        found = pav.separate(faces, progress=False)
        # As is usual, the tracks are matched to the true speakers so as to share most time.
        every_track = [found.tracks[f"face-{face}"].samples[0] for face in found.voices]
        matched = linear_sum_assignment(np.array(voices) @ np.transpose(every_track), maximize=True)[1].tolist()
        order = [list(found.voices)[place] - 1 for place in dict.fromkeys([*matched, *range(len(every_track))])]
        talking = np.column_stack([found.speakers.talking[:, order], found.speakers.off_screen > 0.5])
        tracks = [every_track[place] for place in matched]
        each = [si_sdr(track, voice) for track, voice in zip(tracks, voices, strict=False)]
        passed = si_sdr(pav.enhance(None, faces, progress=False).sound.samples[0], sum(voices))
        every.append((diarisation_error(talking, voices), np.mean(each), passed))
        names, scores = ", ".join(one.name for one in takes), ", ".join(f"{score:.1f}" for score in each)
        row(names, len(found.voices), f"{every[-1][0]:.1f}", scores, f"{passed:.1f}")
    means, worst = np.mean(every, 0), [max(one[0] for one in every), *np.min(every, 0)[1:]]
    row("Mean (worst)", "", *(f"{mean:.1f} ({least:.1f})" for mean, least in zip(means, worst, strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("natural", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("scenes", nargs="*", default=["pair", "noisy", "three", "interview"])
    parser.add_argument("--takes", default="test", help="test, or enrol while developing")
    given = parser.parse_args()
    given.work.mkdir(exist_ok=True)
    paths = sorted(given.natural.glob(f"talkers/*/{given.takes}-01.mkv"))
    half, third = len(paths) // 2, len(paths) // 3
    pairs = list(zip(paths[:half], paths[half:], strict=False))
    if "pair" in given.scenes:
        together(pairs, given.work, "pair")
    if "noisy" in given.scenes:
        together(pairs, given.work, "noisy", sorted(given.natural.glob("noises/*.flac")))
    if "three" in given.scenes:
        together([paths[first::third][:3] for first in range(third)], given.work, "three")
    if "interview" in given.scenes:
        interviews(pairs, given.work)


if __name__ == "__main__":
    main()
