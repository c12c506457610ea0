"""The figures of docs/microphones.md: python benchmarks/microphones.py DATA [--takes enrol]

DATA holds talkers/*/{enrol,test}-*.mkv, voices/*.flac and noises/*.flac. It needs the `bench` extra.
"""

import argparse
import functools
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pyroomacoustics
from scipy.signal import oaconvolve

import pyroav as pav
from pyroav.datasets import si_sdr

RATE, FPS = 16_000, 25
ROOM, CENTRE, SPACING = (5.0, 4.0, 2.8), np.array([2.3, 1.4, 1.4]), 0.14
ANGLES, RIVAL_ANGLE = np.arange(-24, 25, 2.0), 55  # degrees from straight ahead
FOCAL_PIXELS, BORDER = 260, 120
SOUNDS = "noises/rain", "voices/male", "voices/female"


def walk(seconds):
    """The talker's angle: from side to side and back every 15 s."""
    return ANGLES[-1] * np.sin(2 * np.pi * seconds / 15)


def pan(seconds):
    return FOCAL_PIXELS * np.tan(np.radians(walk(seconds)))


@functools.cache
def responses(rt60):
    """By source and microphone: the talker 1 m away at each of ANGLES, then the rival 1.5 m away."""
    absorption, order = pyroomacoustics.inverse_sabine(rt60, ROOM) if rt60 else (1.0, 0)
    room = pyroomacoustics.ShoeBox(ROOM, RATE, materials=pyroomacoustics.Material(absorption), max_order=order)
    room.add_microphone_array((CENTRE + np.outer([-0.5, 0.5], [SPACING, 0, 0])).T)
    for angle, metres in [*((angle, 1.0) for angle in np.radians(ANGLES)), (np.radians(RIVAL_ANGLE), 1.5)]:
        room.add_source(CENTRE + np.array([metres * np.sin(angle), metres * np.cos(angle), 0.1]))
    room.compute_rir()
    return list(zip(*room.rir, strict=True))


def heard(samples, response):
    """Both microphones' sound, without the time that it takes to reach them."""
    late = pyroomacoustics.constants.get("frac_delay_length") // 2 + round(RATE / 343)
    return np.stack([oaconvolve(samples, one)[late : late + len(samples)] for one in response])


def walking(speech, rt60):
    angle = walk(np.arange(len(speech)) / RATE)
    fades = (np.maximum(1 - np.abs(angle - at) / (ANGLES[1] - ANGLES[0]), 0) for at in ANGLES)
    return sum(heard(speech * fade, place) for fade, place in zip(fades, responses(rt60)[:-1], strict=True))


def mixed(talker, other):
    """The other sound at 0 dB, and each microphone's own hiss at -40 dB."""
    hiss = np.random.default_rng(0).normal(0, 0.01 * talker.std(), talker.shape)
    return talker + other * talker.std() / other.std() + hiss


def scenes(speech, rival, rain):
    """By name: the talker at both microphones, and the mixture."""
    rival, rain = np.resize(rival, len(speech)), np.resize(rain, len(speech))
    dry, wet, seat = walking(speech, 0), walking(speech, 0.3), responses(0.3)[7]
    seated = heard(speech, seat)
    return {
        "Rival, no echo": (dry, mixed(dry, heard(rival, responses(0)[-1]))),
        "Rival, RT60 0.3 s": (wet, mixed(wet, heard(rival, responses(0.3)[-1]))),
        "Rival in the talker's seat": (seated, mixed(seated, heard(rival, seat))),
        "Rain, unrelated in each channel": (wet, mixed(wet, np.stack([rain, np.roll(rain, 3 * RATE)]))),
        "Clean": (wet, wet),
    }


def panned(path):
    """The take's grey pictures, moving across a wider frame as the talker walks."""
    with av.open(str(path)) as container:
        greys = [frame.to_ndarray(format="gray") for frame in container.decode(video=0)]
    offsets = np.round(pan(np.arange(len(greys)) / FPS)).astype(int)
    return np.stack(
        [np.pad(grey, ((0, 0), (BORDER + x, BORDER - x)), "edge") for grey, x in zip(greys, offsets, strict=True)]
    )


def scores(model, recording, talker):
    """SI-SDR at the first microphone: untouched, enhanced alone, and enhanced with the second. Then the CPU times."""
    first = recording.sound.samples[0]
    started = time.process_time()
    one = pav.enhance(model, recording.with_sound(pav.Sound(first, RATE)), progress=False).sound.samples[0]
    between = time.process_time()
    two = pav.enhance(model, recording, progress=False).sound.samples[0]
    seconds = between - started, time.process_time() - between
    return *(si_sdr(samples, talker[0]) for samples in (first, one, two)), *seconds


def tracking_errors(model, recording):
    """Mean pixels from the track with the face in view, while it is hidden for 4 s: by sound, and by interpolation."""
    mouths, truth = recording.mouths, pav.track(model, recording).position[:, 0]
    covered = recording.with_mouths(replace(mouths, found=mouths.found & (np.abs(mouths.times - 18.75) > 2)))
    seen, times = covered.lips_visible.numpy(), recording.times
    guesses = pav.track(model, covered).position[:, 0], np.interp(times, times[seen], truth[seen])
    return [np.abs(guess - truth)[~seen & ~np.isnan(truth)].mean() for guess in guesses]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--takes", default="test", help="test, or enrol while developing")
    arguments, rows, tracks = parser.parse_args(), defaultdict(list), defaultdict(list)
    rain, *rivals = (pav.load(arguments.data / f"{name}.flac").waveform for name in SOUNDS)
    talkers = sorted(arguments.data.glob("talkers/*"))
    for folder in talkers:
        models = {"default": pav.preset("default"), "paper": pav.preset("paper")}
        enrolment = pav.load(folder / "enrol-01.mkv")
        for model in models.values():
            pav.fit(model, enrolment, progress=False)
        for number, path in enumerate(sorted(folder.glob(f"{arguments.takes}-*.mkv"))[-2:]):
            still = pav.load(path)
            moving = pav.Recording.from_arrays(still.waveform, RATE, panned(path), FPS, "auto")
            for name, (talker, mixture) in scenes(still.waveform, rivals[number], rain).items():
                recording = (still if "seat" in name else moving).with_sound(pav.Sound(mixture, RATE))
                if target := name.startswith("Rival,"):
                    tracks[name].append(tracking_errors(models["paper"], recording))
                # The default enhancer is slow, so beyond the targets it gets only one take.
                extra = folder == talkers[-1] and not number
                for kind in ["paper"] + ["default"] * (target or extra) + ["none"] * (target and extra):
                    rows[name, kind].append(scores(models.get(kind), recording, talker))

    print("| Scene | Model | Takes | Input | One microphone | Two | Gain | Least gain | CPU, one and two |")
    print("|---|---|---|---|---|---|---|---|---|")
    for (name, kind), row in rows.items():
        (before, one, two, *seconds), least = np.mean(row, 0), min(take[2] - take[1] for take in row)
        figures = " | ".join(f"{value:.1f}" for value in (before, one, two, two - one, least))
        print(f"| {name} | {kind} | {len(row)} | {figures} | {seconds[0]:.1f} s, {seconds[1]:.1f} s |")
    for name, errors in tracks.items():
        print(f"{name}, face hidden: pixels out by sound and by interpolation", np.round(errors, 1).tolist())


if __name__ == "__main__":
    main()
