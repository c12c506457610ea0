"""The figures of docs/locate.md: python benchmarks/locate.py DATA [--takes enrol] [--enhance]

DATA holds talkers/*/test-*.mkv with their .words.txt, and noises/babble.flac. Two takes are encoded side by side, and
the sound cuts from one to the other at fixed times, even in the middle of a word.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import av
import numpy as np

import pyroav as pav
from pyroav.cli import run
from pyroav.datasets import covered, mix, read_labels, si_sdr
from pyroav.media import save_video

RATE, FPS = 16_000, 25


class Take:
    def __init__(self, path):
        with av.open(path) as container:
            self.video = np.stack([frame.to_ndarray(format="gray") for frame in container.decode(video=0)])
        samples = pav.load(path, video=False).waveform
        self.samples = 0.05 * samples / samples.std()
        self.words = read_labels(path.with_suffix(".words.txt"))

    def listening(self, frames):
        """The middle of the longest pause, played forwards and backwards."""
        gaps = [(after.start - word.end, word.end) for word, after in zip(self.words, self.words[1:], strict=False)]
        length, start = max(gaps)
        pause = np.arange(round((start + 0.15) * FPS), round((start + length / 2) * FPS))
        return self.video[np.resize(np.concatenate([pause, pause[::-1]]), frames)]


def whose_turn(times, turn):
    return (times // turn % 2).astype(int)


def side_by_side(pair, path, still_outside=None, sound=None):
    """With `still_outside`, a face keeps still outside its turns of that many seconds."""
    frames = min(len(take.video) for take in pair)
    halves = [take.video[:frames] for take in pair]
    if still_outside:
        turn = whose_turn(np.arange(frames) / FPS, still_outside)[:, None, None]
        halves = [np.where(turn == side, halves[side], take.listening(frames)) for side, take in enumerate(pair)]
    save_video(path, np.concatenate(halves, axis=2), FPS, sound)


def taking_turns(pair, turn):
    length = min(len(take.samples) for take in pair)
    return np.choose(whose_turn(np.arange(length) / RATE, turn), [take.samples[:length] for take in pair])


def score(found, pair, turn):
    """From the rows that `locate` writes: the shares of speech with the right face and the wrong one, and of pauses."""
    times = found.faces[0].times
    side, middle = whose_turn(times, turn), pair[0].video.shape[2]
    speech = np.choose(side, [covered(take.words, times) for take in pair])
    named = np.full(len(times), -1)
    for row in found.turns:
        named[(row.start <= times) & (times < row.end)] = row.x + row.width / 2 > middle
    return (named == side)[speech].mean(), (named == 1 - side)[speech].mean(), (named >= 0)[~speech].mean()


def pairs(data, takes):
    """Two talkers, each way round, then the first talker twice."""
    first, second = (sorted(talker.glob(f"{takes}-*.mkv")) for talker in sorted(data.glob("talkers/*"))[:2])
    return [(first[0], second[0]), (second[-1], first[1]), (first[0], first[1])]


def both_at_once(paths, folder):
    """The SI-SDR of each voice from `enhance --face`, with no enrolment and then with 30 s of it."""
    pair = [Take(path) for path in paths]
    voices = [take.samples[: min(len(one.samples) for one in pair)] for take in pair]
    scene, model, output = (str(folder / name) for name in ("scene.mkv", "model.safetensors", "voice.wav"))
    side_by_side(pair, scene, sound=pav.Sound(sum(voices), RATE))
    print("| Face | Mixture | Without enrolment | With enrolment |")
    for face, (path, voice) in enumerate(zip(paths, voices, strict=True), 1):
        succeed("fit", str(path.with_name("enrol-01.mkv")), "-o", model)
        scores = [si_sdr(sum(voices), voice)]
        for options in ([], ["-m", model]):
            succeed("enhance", scene, "-o", output, f"--face={face}", *options)
            scores.append(si_sdr(pav.load(output).waveform, voice))
        print(f"| {face}: {path.parent.name} |", " | ".join(f"{score:.1f} dB" for score in scores), "|", flush=True)


def succeed(*arguments):
    if status := run(list(arguments)):
        raise SystemExit(status)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--takes", default="test", help="test, or enrol while developing")
    parser.add_argument(
        "--enhance", action="store_true", help="measure `enhance --face` on two talkers at once instead"
    )
    arguments, scores = parser.parse_args(), defaultdict(list)
    babble = pav.load(arguments.data / "noises/babble.flac").waveform
    with tempfile.TemporaryDirectory() as folder:
        if arguments.enhance:
            for paths in pairs(arguments.data, arguments.takes)[:2]:
                both_at_once(paths, Path(folder))
            return
        for paths in pairs(arguments.data, arguments.takes):
            pair, scene = [Take(path) for path in paths], Path(folder) / "scene.mkv"
            for listener, still_outside, turns in (
                ("keeps still", 5, [5]),
                ("mouths other words", None, [np.inf, 7, 5, 3]),
            ):
                side_by_side(pair, scene, still_outside)
                faces = pav.load_faces(scene)
                for turn in turns:
                    clean = taking_turns(pair, turn)
                    for name, samples in (("clean", clean), ("babble at 0 dB", mix(clean, babble, 0))):
                        found = pav.locate([face.with_sound(pav.Sound(samples, RATE)) for face in faces])
                        scores[name, listener, turn].append(score(found, pair, turn))
    print("| Sound | The listener | Turns | Right face | Worst pair | Wrong face | Pauses marked |")
    print("|---|---|---|---|---|---|---|")
    for (name, listener, turn), values in sorted(scores.items(), key=lambda item: item[0][0] != "clean"):
        (right, wrong, marked), worst = np.mean(values, axis=0), np.min(values, axis=0)[0]
        turns = "none" if turn == np.inf else f"{turn} s"
        print(f"| {name} | {listener} | {turns} | {right:.0%} | {worst:.0%} | {wrong:.0%} | {marked:.0%} |")


if __name__ == "__main__":
    main()
