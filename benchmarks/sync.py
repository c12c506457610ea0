"""The figures of docs/sync.md: python benchmarks/sync.py DATA [--takes enrol] [--drift] [--enhance]

DATA holds talkers/*/test-*.mkv, noises/*.flac and voices/*.flac.
"""

import argparse
import itertools
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import soxr

import pyroav as pav
from pyroav.datasets import mix, si_sdr

OFFSETS_PER_CASE = 5
DRIFTS = 0, 0.01, 0.03, 0.1, -0.3, 0.5  # percent


def delayed(take, samples, milliseconds):
    """The take with these samples made late, at the same length."""
    rate = take.front_end.sample_rate
    late = round(milliseconds * rate / 1000)
    moved = np.pad(samples, rate)[rate - late :][: len(samples)]
    return take.with_sound(pav.Sound(moved, rate))


def drifting(take, samples, percent):
    """The take with these samples played by a clock that is slow by this much."""
    rate = take.front_end.sample_rate
    return take.with_sound(pav.Sound(soxr.resample(samples, rate, rate * (1 + percent / 100)), rate))


def joined(takes, seconds):
    """The takes end to end, and again as often as it needs."""
    rate, sounds, parts, at = takes[0].front_end.sample_rate, [], [], 0.0
    for take in itertools.cycle(takes):
        length = round((take.mouths.times[-1] + take.mouths.interval) * rate)
        sounds.append(np.pad(take.waveform, (0, rate))[:length])
        parts.append(take.mouths.delayed(at))
        if (at := at + length / rate) >= seconds:
            break
    arrays = {key: np.concatenate([getattr(p, key) for p in parts]) for key in ("crops", "times", "boxes", "found")}
    return pav.Recording(pav.Sound(np.concatenate(sounds), rate), replace(parts[0], **arrays)).excerpt(0, seconds)


def drift_table(takes, voice, babble):
    """Each cell is the drift reported, and the largest error in the lag at either end."""
    print("| Recording |", " | ".join(f"{percent:g}%" for percent in DRIFTS), "|")
    print("|---" * (1 + len(DRIFTS)) + "|")
    for name, seconds, noise, snr_db, share_seen in (
        ("30 s, another talker at 0 dB", 30, voice, 0, 1),
        ("2 min, the same", 120, voice, 0, 1),
        ("10 min, the same", 600, voice, 0, 1),
        ("10 min, face seen 12 s a minute", 600, voice, 0, 0.2),
        ("10 min, babble at -6 dB", 600, babble, -6, 1),
    ):
        take, cells = joined(takes, seconds), []
        take = take.with_mouths(
            replace(take.mouths, found=take.mouths.found & (take.mouths.times / 60 % 1 < share_seen))
        )
        for percent in DRIFTS:
            found, ends = pav.sync(drifting(take, mix(take.waveform, noise, snr_db), percent)), np.array([0, seconds])
            error = np.abs(found.audio_late_ms_at(ends) - 10 * percent * ends).max()
            drift = f"{found.drift_percent:.3f}%" if found.drift_percent else "none"
            cells.append(f"{drift}, {error:.0f} ms" if found.confident else "not found")
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


def drifting_enhancement(enrolment, takes, voice):
    """SI-SDR over ten minutes, against another talker at 0 dB."""
    pav.fit(model := pav.preset("default"), enrolment)
    take = joined(takes, 600)
    noisy = mix(take.waveform, voice, 0)
    for percent in (0, 0.1, 0.3, -0.3):
        enhanced = pav.enhance(model, drifting(take, noisy, percent)).sound.samples[0]
        print(f"{percent:g}%: {si_sdr(enhanced, drifting(take, take.waveform, percent).waveform):.1f} dB", flush=True)


def row(name, cases):
    found = [(pav.sync(recording), truth) for recording, truth in cases]
    errors = np.abs([one.audio_late_ms - truth for one, truth in found])
    confident = np.array([one.confident for one, _ in found])
    shares = " | ".join(f"{share.mean():.0%}" for share in (errors <= 40, confident))
    wrong = (confident & (errors > 40)).sum()
    print(f"| {name} | {len(errors)} | {shares} | {wrong} | {np.median(errors):.0f} ms | {errors.max():.0f} ms |")
    if drifts := sum(one.confident and one.drift_percent != 0 for one, _ in found):
        print(f"{drifts} of those were given a drift, and have none")


def enhancement(talkers, takes, voice):
    """SI-SDR against another talker at 0 dB, where the lips matter most."""
    offsets = 0, 30, 310, -450
    print("| Talker |", " | ".join(f"{offset} ms" for offset in offsets), "|")
    for talker in talkers:
        pav.fit(model := pav.preset("default"), talker / "enrol-01.mkv")
        take = pav.load(sorted(talker.glob(f"{takes}-*.mkv"))[-1])
        noisy, scores = mix(take.waveform, voice, 0), []
        for offset in offsets:
            enhanced = pav.enhance(model, delayed(take, noisy, offset)).sound.samples[0]
            scores.append(si_sdr(enhanced, delayed(take, take.waveform, offset).waveform))
        print(f"| {talker.name} |", " | ".join(f"{score:.1f} dB" for score in scores), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--takes", default="test", help="test, or enrol while developing")
    parser.add_argument("--drift", action="store_true", help="measure drift, on the first talker's takes joined")
    parser.add_argument("--enhance", action="store_true", help="measure what an offset or drift costs `enhance`")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    talkers = sorted(arguments.data.glob("talkers/*"))
    if arguments.drift:
        enrolment, paths = talkers[0] / "enrol-01.mkv", sorted(talkers[0].glob(f"{arguments.takes}-*.mkv"))
        takes = [pav.load(path) for path in paths if path != enrolment]
        voice, babble = (
            pav.load(arguments.data / name).waveform for name in ("voices/female.flac", "noises/babble.flac")
        )
        if arguments.enhance:
            drifting_enhancement(enrolment, takes, voice)
        else:
            drift_table(takes, voice, babble)
        return
    if arguments.enhance:
        enhancement(talkers, arguments.takes, pav.load(arguments.data / "voices/female.flac").waveform)
        return
    takes = [pav.load(path) for talker in talkers for path in sorted(talker.glob(f"{arguments.takes}-*.mkv"))[:3]]
    sources = sorted([*arguments.data.glob("noises/*.flac"), *arguments.data.glob("voices/*.flac")])
    noises = {path.stem: pav.load(path).waveform for path in sources}

    def cases(noise=None, snr_db=0, seconds=None):
        for take, seed in itertools.product(takes, range(OFFSETS_PER_CASE)):
            samples = take.waveform if noise is None else mix(take.waveform, noise, snr_db, seed)
            recording = delayed(take, samples, truth := rng.uniform(-500, 500))
            yield (recording.excerpt(1 + 3 * seed, 1 + 3 * seed + seconds) if seconds else recording), truth

    print("| Sound | Cases | Within 40 ms | Confident | Confident and wrong | Median error | Largest |")
    print("|---|---|---|---|---|---|---|")
    row("Clean", cases())
    for name, noise in noises.items():
        row(f"{name} at 0 dB", cases(noise))
    row("babble at -6 dB", cases(noises["babble"], -6))
    for seconds in (10, 5):
        row(f"Clean, {seconds} s", cases(seconds=seconds))

    others = [(take, other.waveform) for take, other in itertools.permutations(takes, 2)]
    others += itertools.product(takes, noises.values())
    unrelated = [take.with_sound(pav.Sound(np.resize(other, len(take.waveform)), 16_000)) for take, other in others]
    for name, recordings in (("whole", unrelated), ("5 s", [recording.excerpt(5, 10) for recording in unrelated])):
        confidence = [pav.sync(recording).confidence for recording in recordings]
        median, largest = np.median(confidence), max(confidence)
        print(f"Unrelated, {name}: {len(confidence)} cases, median confidence {median:.3f}, largest {largest:.3f}")

    as_recorded = [delayed(take, take.waveform, 0) for take in takes]
    started = time.process_time()
    moved = sum(pav.in_sync(recording) is not recording for recording in as_recorded)
    print(f"in_sync moved {moved} of {len(takes)} takes, in {(time.process_time() - started) / len(takes):.2f} s each")
    print("Their offsets in ms:", [round(pav.sync(take).audio_late_ms) for take in takes])


if __name__ == "__main__":
    main()
