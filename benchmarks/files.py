"""Does a recording enhance as well in any form as it does in a plain file?

    python benchmarks/files.py DATA [--recipe default|fast|first-pass] [--forms 'fps-*' 4k] [--seconds 10]

One enrolment take is mixed with an interference at 0 dB and written in each form. A model of another take enhances the
file into one of the same kind. That is read back, placed by its timestamps against its own picture, and scored.
"""

import argparse
import fnmatch
import tempfile
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import soxr
from file_forms import FORMS
from file_writer import FPS, RATE
from material import Mixture, enrolled
from scipy.signal import butter, sosfilt

import pyroav as pav
from pyroav.datasets import si_sdr_gain
from pyroav.enhancer.recipe import Recipe
from pyroav.tasks.listening import read_speaker

RECIPES = {"default": Recipe(), "fast": Recipe.fast(), "first-pass": Recipe(rounds=0)}
ROUNDING_SECONDS = 0.001  # of Matroska's timestamps; a larger error in sync ruins the score, as it should
AUDIBLE_FROM = 50  # Hz; the takes hold a rumble below it, which Opus removes


class Result(NamedTuple):
    """The loudest channel of each signal, on the take's timeline."""

    speech: np.ndarray
    noisy: np.ndarray
    enhanced: np.ndarray
    rate: int
    faults: list[str]

    def gain(self, share):
        part = slice(*(round(edge * len(self.speech)) for edge in share))
        audible = butter(4, AUDIBLE_FROM, "high", fs=self.rate, output="sos")
        speech, noisy, enhanced = (sosfilt(audible, samples)[part] for samples in self[:3])
        return si_sdr_gain(enhanced, noisy, speech)

    def treble_kept(self):
        """How much of the voice is left from 8 to 12 kHz, against the octave below, in decibels."""
        speech, enhanced = np.fft.rfft(self.speech), np.fft.rfft(self.enhanced)
        octave = np.fft.rfftfreq(len(self.speech), 1 / self.rate) // 4000
        kept = [
            np.vdot(speech[at], enhanced[at]) / np.vdot(speech[at], speech[at]) for at in (octave == 2, octave == 1)
        ]
        return 20 * np.log10(kept[0].real / kept[1].real)


def placed(samples, start, speech, rate):
    """`samples`, which begin at `start` seconds give or take rounding, on the timeline of `speech`."""
    first, reach = round(start * rate), round(ROUNDING_SECONDS * rate)
    padded = np.pad(samples, len(speech))
    shifted = (padded[len(speech) - at : 2 * len(speech) - at] for at in range(first - reach, first + reach + 1))
    return max(shifted, key=lambda candidate: candidate @ speech)


def picture(path):
    """The first frame's time and display matrix, and every packet's size; None if there is no moving picture."""
    with av.open(f"file:{path}") as container:
        moving = [one for one in container.streams.video if not one.disposition & av.stream.Disposition.attached_pic]
        if not moving:
            return None
        index = moving[0].index
        frame, origin = next(container.decode(moving[0])), max(container.start_time or 0, 0) / av.time_base
    with av.open(f"file:{path}") as container:
        sizes = [packet.size for packet in container.demux(container.streams[index]) if packet.size]
    return frame.time - origin, bytes(frame.side_data.get("DISPLAYMATRIX") or b""), sizes


def count_streams(path):
    with av.open(f"file:{path}") as container:
        return len(container.streams)


def measure(form, mixture, greys, model, recipe, folder):
    length = len(greys) * RATE // FPS
    speech, noisy, interference = (
        samples[:length] for samples in (mixture.speech, mixture.noisy, mixture.interference)
    )
    source = form.write(folder, greys, noisy, interference)
    writable = source.suffix.lower() in pav.media.AUDIO_SUFFIXES + pav.media.VIDEO_SUFFIXES
    output = folder / f"enhanced {source.stem}{source.suffix if writable else '.mkv'}"
    audio, track = form.sound_file and folder / form.sound_file, form.other_tracks + 1 if form.other_tracks else None
    recording = read_speaker(model, source, audio=audio, track=track)
    pav.enhance(model, recording, recipe=recipe, progress=False).save(output)

    result, before, after = pav.load(output, video=False), picture(source), picture(output)
    checks = {
        "rate": result.sound.rate == form.rate,
        "channels": len(result.sound.samples) == len(recording.sound.samples),
        "length": abs(result.duration - recording.duration) < 0.05,
        "clipping": np.abs(result.sound.samples).max() <= 1,
        "rotation": not before or before[1] == after[1],
        "packets": not before or before[2] == after[2],
        "streams": not before or count_streams(output) == count_streams(source) + bool(audio),
    }
    start = result.start + (form.times(len(greys))[0] - after[0] if after else 0)
    clean = form.heard(speech)
    loudest = np.square(clean).sum(1).argmax()
    enhanced = soxr.resample(result.sound.samples[loudest], result.sound.rate, form.rate)
    enhanced = placed(enhanced, start, clean[loudest], form.rate)
    faults = [name for name, passed in checks.items() if not passed]
    return Result(clean[loudest], form.heard(noisy)[loudest], enhanced, form.rate, faults)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--recipe", choices=RECIPES, default="default")
    parser.add_argument("--forms", nargs="+", default=["*"], help=f"names or patterns, of: {', '.join(FORMS)}")
    parser.add_argument("--take", default="talkers/s1/enrol-02.mkv", help="the model learns enrol-01.mkv beside it")
    parser.add_argument("--interference", default="voices/male.flac")
    parser.add_argument("--seconds", type=float, help="use only so much of the take")
    options = parser.parse_args()
    names = [name for name in FORMS if any(fnmatch.fnmatch(name, pattern) for pattern in ["plain", *options.forms])]

    mixture = Mixture.of(options.data / options.take, options.data / options.interference, 0)
    with av.open(options.data / options.take) as container:
        greys = [frame.to_ndarray(format="gray") for frame in container.decode(video=0)]
    greys = greys[: round(min(options.seconds or np.inf, len(mixture.speech) / RATE) * FPS)]
    print("| Form | SI-SDR gained, dB | Less the plain file's | Notes |\n|---|---|---|---|")
    for name in names:
        form = FORMS[name]
        with tempfile.TemporaryDirectory() as folder:
            result = measure(form, mixture, greys, enrolled(mixture.talker), RECIPES[options.recipe], Path(folder))
        if name == "plain":
            plain = result
        difference = result.gain(form.scored) - plain.gain(form.scored)
        notes = [f"WRONG {fault}" for fault in result.faults]
        notes += ["holds less information"] if not form.comparable else ["MISSES"] * int(difference < -1)
        notes += [f"treble {result.treble_kept():+.1f} dB"] if name == "treble" else []
        print(f"| {name} | {result.gain(form.scored):.1f} | {difference:+.1f} | {', '.join(notes)} |", flush=True)


if __name__ == "__main__":
    main()
