"""Whole commands against RNNoise, and at every length: python benchmarks/speed.py DATA WORK [TABLE...]

See material.py for what DATA holds. WORK keeps the inputs, about 3 GB, which are made once. Run it on an idle machine.
"""

import argparse
import os
import subprocess
import sys
import time
from itertools import cycle
from pathlib import Path

import av
import numpy as np
import soxr
from material import RATE, heading, load, row

import pyroav as pav
from pyroav.datasets import mix, si_sdr_gain

LENGTHS = {"3 s": 3, "30 s": 30, "10 min": 600, "1 h": 3600}
FPS = 25
PYROAV = sys.executable, "-m", "pyroav"
RNNOISE = sys.executable, Path(__file__).with_name("peers.py")
DECODE = """import av, sys
with av.open(sys.argv[1]) as file:
    file.streams.video[0].thread_type = "AUTO"
    for frame in file.decode(video=0): pass"""
# A child's peak memory starts from its parent's, so a small process stands between.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def timed(*command):
    """Seconds and peak gigabytes."""
    command += ("--overwrite",) * (command[:3] == PYROAV)
    began = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-S", "-c", MEASURE, *map(str, command)])
    return time.perf_counter() - began, int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e9


class Inputs:
    """The takes of the talker who has most, end to end. The first is left for enrolment."""

    def __init__(self, data, work):
        self.work = work
        self.enrolment, *self.takes = max((sorted(t.glob("enrol-*.mkv")) for t in data.glob("talkers/*")), key=len)
        self.sources = sorted([*data.glob("voices/*.flac"), *data.glob("noises/*.flac")])
        work.mkdir(parents=True, exist_ok=True)

    def model(self, preset="default"):
        timed(*PYROAV, "fit", self.enrolment, "--preset", preset, "-o", path := self.work / f"{preset}.safetensors")
        return path

    def stretches(self, seconds):
        """Each take with its speech and its mixture at 0 dB. The interference changes every two minutes."""
        left = seconds * RATE
        for number, take in enumerate(cycle(self.takes)):
            length = len(load(take).mouths.times) * RATE // FPS
            speech = 0.2 * np.pad(load(take).waveform, (0, RATE))[: min(length, left)]
            yield take, speech, mix(speech, load(self.sources[number // 4 % len(self.sources)]).waveform, 0, number)
            if (left := left - length) <= 0:
                return

    def video(self, seconds, noisy=True, large=False, phone=False):
        """With the takes' own packets, or at 1080p. A phone's sound is 48 kHz stereo, with the channels apart."""
        path = self.work / f"{seconds}{'-clean' * (not noisy)}{'-1080p' * large}{'-phone' * phone}.mkv"
        if not path.exists():
            with av.open(partial := path.with_suffix(".part"), "w", "matroska") as file:
                self._write(file, self.stretches(seconds), noisy, self._large if large else Path, phone)
            partial.rename(path)
        return path

    def _write(self, file, stretches, noisy, picture_of, phone):
        rate, layout = (48_000, "stereo") if phone else (RATE, "mono")
        with av.open(picture_of(self.takes[0])) as first:
            picture = file.add_stream_from_template(first.streams.video[0])
        sound, start = file.add_stream("aac" if phone else "flac", rate=rate, layout=layout), 0
        for take, speech, mixture in stretches:
            with av.open(picture_of(take)) as source:
                for packet in source.demux(video=0):
                    if packet.size and packet.pts * packet.time_base < len(speech) / RATE:
                        packet.pts += round(start / RATE / packet.time_base)
                        packet.dts, packet.stream = None, picture
                        file.mux(packet)
            samples = (mixture if noisy else speech)[None]
            if phone:
                samples = soxr.resample(np.stack([mixture, speech + np.roll(mixture - speech, 3)], 1), RATE, rate).T
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples, np.float32), "fltp", layout)
            frame.sample_rate, frame.pts = rate, start * rate // RATE
            file.mux(sound.encode(frame))
            start += len(speech)
        file.mux(sound.encode(None))

    def _large(self, take):
        if not (path := self.work / f"1080p-{take.name}").exists():
            with av.open(take) as source, av.open(path, "w") as file:
                stream = file.add_stream("libx264", FPS, {"preset": "veryfast", "crf": "20"}, width=1920, height=1080)
                for frame in source.decode(video=0):
                    wide = np.pad(frame.to_ndarray(format="rgb24"), ((0, 0), (76, 76), (0, 0)), "edge")
                    file.mux(stream.encode(av.VideoFrame.from_ndarray(wide).reformat(1920, 1080, "yuv420p")))
                file.mux(stream.encode(None))
        return path

    def gained(self, seconds, output):
        """The mean SI-SDR gained over the takes."""
        voice, gains = pav.load(output).waveform, []
        for _, speech, mixture in self.stretches(seconds):
            gains.append(si_sdr_gain(voice[: len(speech)], mixture, speech))
            voice = voice[len(speech) :]
        return np.mean(gains)


def peers(inputs):
    heading("Ten minutes", "Seconds", "Times as fast as RNNoise", "SI-SDR gained, dB")
    small, large, out = inputs.video(600), inputs.video(600, large=True), inputs.work / "out.wav"
    enhance, bare = (*PYROAV, "enhance", "-o", out, "-m", inputs.model()), (*PYROAV, "enhance", "-o", out)
    commands = {
        "RNNoise, sound only": (*RNNOISE, small, out),
        "`enhance`": (*enhance, small),
        "`enhance --fast`": (*enhance, small, "--fast"),
        "`enhance`, no enrolment": (*bare, small),
        "`enhance --fast`, no enrolment": (*bare, small, "--fast"),
        "`enhance --fast --cache`, again": (*enhance, small, "--fast", "--cache", inputs.work / "cache"),
        "`enhance`, 1080p": (*enhance, large),
    }
    seconds = {}
    for name, command in commands.items():
        seconds[name] = np.median([timed(*command)[0] for _ in range(1 if large in command else 3)])
        ratio = seconds["RNNoise, sound only"] / seconds[name]
        row(name, f"{seconds[name]:.1f}", f"{ratio:.2f}", f"{inputs.gained(600, out):+.1f}")
    row("Decoding the 1080p picture alone", f"{timed(sys.executable, '-c', DECODE, large)[0]:.1f}", "", "")


def _by_length(inputs, commands, lengths):
    heading("Seconds (peak GB)", *lengths)
    for name, (options, *arguments) in commands.items():
        runs = (timed(*PYROAV, *arguments, inputs.video(LENGTHS[length], **options)) for length in lengths)
        row(name, *(f"{seconds:.1f} ({peak:.2f})" for seconds, peak in runs))


def lengths(inputs):
    model, out = ("-m", inputs.model()), inputs.work / "out"
    commands = {
        "`fit`": ({"noisy": False}, "fit", "-o", f"{out}.safetensors"),
        "`enhance`": ({}, "enhance", *model, "-o", f"{out}.wav"),
        "`enhance`, 48 kHz stereo, to .mp4": ({"phone": True}, "enhance", *model, "-o", f"{out}.mp4"),
        "`detect`": ({}, "detect", *model, "-o", f"{out}.txt"),
    }
    _by_length(inputs, commands, LENGTHS)


def others(inputs):
    """With the crops cached, since reading them costs the same for every command."""
    os.environ["PYROAV_CACHE"] = str(inputs.work / "cache")
    for seconds in LENGTHS.values():
        for noisy in (True, False):
            timed(*PYROAV, "sync", inputs.video(seconds, noisy))
    model, paper, out = ("-m", inputs.model()), ("-m", inputs.model("paper")), inputs.work / "out"
    commands = {
        "`fit --preset paper --passes 5`": (
            {"noisy": False}, "fit", "--preset", "paper", "--passes", 5, "-o", f"{out}.safetensors"
        ),
        "`enhance`, paper model": ({}, "enhance", *paper, "-o", f"{out}.wav"),
        "`track`": ({}, "track", *model, "-o", f"{out}.csv"),
        "`sync`": ({}, "sync"),
        "`locate`": ({}, "locate", "-o", f"{out}.csv"),
    }  # fmt: skip
    _by_length(inputs, commands, LENGTHS)
    del os.environ["PYROAV_CACHE"]


def main():
    tables = {table.__name__: table for table in (peers, lengths, others)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    arguments = parser.parse_args()
    inputs = Inputs(arguments.data.resolve(), arguments.work.resolve())
    for name in arguments.tables:
        tables[name](inputs)


if __name__ == "__main__":
    main()
