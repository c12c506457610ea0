"""Mixtures from a folder of recordings, and ways in which users' recordings differ from a studio's.

The folder holds talkers/NAME/{enrol,test}-NN.mkv with .words.txt beside them, talkers/NAME/own-voice.flac,
voices/*.flac and noises/*.flac, all at 16 kHz.
"""

import io
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.signal import butter, fftconvolve, lfilter

import pyroav as pav
from pyroav.datasets import estoi, mix, si_sdr

RATE = 16_000
SAMPLE = 10 * RATE  # of each interference is kept apart, as the noise sample

load = cache(pav.load_speaker)


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


@cache
def enrolled(talker, takes=1, noise=None, build=pav.preset):
    clips = [load(path) for path in sorted(talker.glob("enrol-*.mkv"))[:takes]]
    if noise:
        clips = [clip.with_sound(pav.Sound(mix(clip.waveform, load(noise).waveform, 20), RATE)) for clip in clips]
    return pav.fit(build(), clips, progress=False).model


@dataclass(frozen=True)
class Mixture:
    picture: pav.Recording
    speech: np.ndarray
    interference: np.ndarray
    sample: np.ndarray

    @classmethod
    def of(cls, take, source, snr_db, burst=False):
        """With `burst`, the interference sounds only for the middle 2 s."""
        clean, other = load(take), load(source).waveform
        rest = other if source.parent == take.parent else other[SAMPLE:]
        added = np.resize(np.roll(rest, (1 - int(take.stem[-2:])) * len(clean.waveform)), len(clean.waveform))
        gain = np.linalg.norm(clean.waveform) / np.linalg.norm(added) * 10 ** (-snr_db / 20)
        if burst:
            added = added * (np.abs(np.arange(len(added)) - len(added) / 2) < RATE)
        level = 0.5 / np.abs(clean.waveform + gain * added).max()
        return cls(clean, level * clean.waveform, level * gain * added, level * gain * other[:SAMPLE])

    @property
    def talker(self):
        return self.picture.source.parent

    @property
    def noisy(self):
        return (self.speech + self.interference).astype(np.float32)

    @property
    def recording(self):
        return self.picture.with_sound(pav.Sound(self.noisy, RATE))

    def gains(self, enhanced):
        """SI-SDR and ESTOI, less the mixture's."""
        scores = [(si_sdr(x, self.speech), estoi(x, self.speech, RATE)) for x in (enhanced, self.noisy)]
        return np.subtract(*scores)

    def through(self, change):
        return replace(self, speech=change(self.speech), interference=change(self.interference))


def mixtures(data, kind, snr_db=0, takes="test-*", each=None, burst=False):
    """Each take with the interferences of a kind (voices, noises or own-voice): all, or `each` of them in turn."""
    for number, take in enumerate(sorted(data.glob(f"talkers/*/{takes}.mkv"))):
        files = sorted(take.parent.glob("own-voice.flac") if kind == "own-voice" else data.glob(f"{kind}/*.flac"))
        for source in files if each is None else [files[(number + n) % len(files)] for n in range(each)]:
            yield Mixture.of(take, source, snr_db, burst)


def gained(cases, enhancer):
    """Mean SI-SDR and ESTOI gained, and the worst recording's SI-SDR."""
    gains = np.array([case.gains(enhancer(case)) for case in cases])
    return f"{gains[:, 0].mean():+.1f} ({gains[:, 1].mean():+.2f}; {gains[:, 0].min():+.1f})"


def voice(mixture, model, **options):
    return pav.enhance(model, mixture.recording, progress=False, **options).sound.samples[0]


def echo(mixture):
    """A synthetic room: RT60 0.5 s, with the echo 3 dB below the direct sound. The echo counts as speech."""
    rng, length = np.random.default_rng(0), RATE // 2

    def in_room(samples):
        tail = rng.normal(size=length) * np.exp(-6.9 * np.arange(length) / length)
        return fftconvolve(samples, np.r_[1, np.zeros(80), tail / np.linalg.norm(tail) / 2**0.5])[: len(samples)]

    return mixture.through(in_room)


def automatic_gain(mixture):
    level = uniform_filter1d(mixture.noisy.astype(float) ** 2, RATE // 2)
    return mixture.through(lambda samples: samples * (level / level.mean() + 0.05) ** -0.4)


def telephone(mixture):
    return mixture.through(lambda samples: lfilter(*butter(2, [300, 3400], "band", fs=RATE), samples))


def aac(mixture):
    """32 kbit/s. What the codec adds counts as interference."""
    level, file = 0.5 / np.abs(mixture.noisy).max(), io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("aac", rate=RATE, layout="mono", bit_rate=32_000)
        frame = av.AudioFrame.from_ndarray(level * mixture.noisy[None], format="fltp", layout="mono")
        frame.sample_rate, frame.pts = RATE, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    with av.open(io.BytesIO(file.getvalue())) as container:
        decoded = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    return replace(mixture, interference=decoded[: len(mixture.speech)] / level - mixture.speech)


@cache
def _tilted(source):
    def frames():
        with av.open(source) as container:
            for frame in container.decode(video=0):
                turn = cv2.getRotationMatrix2D((frame.width / 2, frame.height), 12 * np.sin(frame.time), 1)
                yield cv2.warpAffine(frame.to_ndarray(format="gray"), turn, (frame.width, frame.height))

    with tempfile.TemporaryDirectory() as folder:
        pav.media.save_video(path := Path(folder, "tilted.mkv"), frames(), 25, load(source).sound)
        return pav.load(path).mouths


def tilting(mixture):
    """The picture sways 12 degrees each way every six seconds."""
    return replace(mixture, picture=mixture.picture.with_mouths(_tilted(mixture.picture.source)))


def _with_mouths(mixture, **changes):
    return replace(mixture, picture=mixture.picture.with_mouths(replace(mixture.picture.mouths, **changes)))


def shuffled(mixture):
    return _with_mouths(mixture, crops=np.random.default_rng(0).permutation(mixture.picture.mouths.crops))


def half_hidden(mixture):
    """No face for four seconds in every eight."""
    return _with_mouths(mixture, found=mixture.picture.mouths.found & (mixture.picture.mouths.times % 8 < 4))
