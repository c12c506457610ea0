"""The forms in which people have their recordings."""

from fractions import Fraction
from functools import partial

import cv2
import numpy as np
from file_writer import Form

Mp4 = partial(Form, name="take.mp4", sound_codec="aac", rate=48_000)
Webm = partial(Form, name="take.webm", picture_codec="libvpx", sound_codec="libopus", rate=48_000)


def framed(zoom, width=360, height=288):
    """The picture magnified about its middle, in a frame of this size."""

    def look(image, time):
        small = cv2.resize(image, None, fx=min(zoom, 1), fy=min(zoom, 1), interpolation=cv2.INTER_AREA)
        scale = max(zoom, 1)
        shift = (np.array([width, height]) - scale * np.array(small.shape[::-1])) / 2
        return cv2.warpAffine(small, np.c_[scale * np.eye(2), shift], (width, height), borderMode=cv2.BORDER_REPLICATE)

    return look


def lit(change, grain=0.0):
    """`change(values from 0 to 1, time)`, and a sensor's noise in grey levels."""

    def look(image, time):
        noise = grain and grain * np.random.default_rng(round(1000 * time)).standard_normal(image.shape, np.float32)
        return (255 * change(image / np.float32(255), time) + noise).round().clip(0, 255).astype(np.uint8)

    return look


def away(during):
    return lambda image, time: np.full_like(image, 110) if during(time) else image


def mixed(*gains):
    return lambda samples: np.outer(gains, samples)


def spaced(samples):
    """The second microphone hears everything a little later and softer."""
    return np.stack([samples, 0.7 * np.r_[np.zeros(14), samples[:-14]]])


def with_treble(samples):
    """The takes end at 8 kHz, so their top octave is repeated, 10 dB lower, from 8 to 12 kHz."""
    spectrum, octave = np.fft.rfft(samples), len(samples) // 12
    spectrum[2 * octave : 3 * octave] = 0.3 * spectrum[octave : 2 * octave]
    return np.fft.irfft(spectrum, len(samples))[None]


def muted(low, high):
    return lambda samples: (samples * (np.abs(np.linspace(0, 2, len(samples)) - low - high) > high - low))[None]


def dropped(times):
    """As a browser records under load: 30 fps at best, and a third of the frames missing at random."""
    return times[np.r_[True, np.random.default_rng(0).random(len(times) - 1) > 1 / 3]]


def cut(contents):
    return contents[: len(contents) * 9 // 10]


def overwritten(contents):
    return cut(contents) + np.random.default_rng(0).bytes(len(contents) // 10)


SIDE_LIGHT = np.interp(np.arange(360), [110, 250], [0.35, 1.2]).astype(np.float32)

FORMS = {
    "plain": Form(),
    "mp4": Mp4(),
    "mov": Form("take.mov", sound_codec="pcm_s16le", rate=48_000),
    "webm": Webm(),
    "webm-vp9": Webm(picture_codec="libvpx-vp9"),
    "mpeg": Form("take.mpg", "mpeg2video", sound_codec="mp2", rate=44_100),
    "transport": Mp4(name="take.ts"),
    "camcorder": Mp4(name="take.MTS", sound_codec="ac3", channels=mixed(1, 1), fps=50),
    "avi": Form("take.avi", "mpeg4", sound_codec="pcm_s16le", rate=44_100),
    "odd-name": Mp4(name="Café d'été: 100% [1].MP4"),
    "fps-23.976": Mp4(fps=Fraction(24_000, 1001)),
    "fps-29.97": Mp4(fps=Fraction(30_000, 1001)),
    "fps-60": Mp4(fps=60),
    "fps-variable": Mp4(fps=30, shown=dropped),
    "fps-15": Mp4(fps=15, comparable=False),
    "rotated-90": Mp4(turns=1),
    "rotated-180": Mp4(turns=2),
    "mirror-flag": Mp4(turns=3, mirrored=True),
    "mirror-image": Form(look=lambda image, time: image[:, ::-1]),
    "portrait": Mp4(look=framed(3, 720, 1280), turns=1),
    "10-bit": Mp4(name="take.mov", picture_codec="libx265", pix_fmt="yuv420p10le"),
    "4k": Mp4(look=framed(7.5, 3840, 2160)),
    "sound-late": Mp4(sound_start=0.293, scored=(0.1, 1)),
    "picture-late": Mp4(shown=lambda times: times[times >= 0.4], scored=(0.1, 1)),
    "no-duration": Webm(container_options={"live": "1"}),
    "fragmented": Mp4(container_options={"movflags": "frag_keyframe+empty_moov+delay_moov"}),
    "cover-art": Mp4(cover=True),
    "near": Form(look=framed(1.4)),
    "far": Form(look=framed(0.6)),
    "far-in-720p": Form(look=framed(1, 1280, 720)),
    "dim": Form(look=lit(lambda values, time: 0.35 * values, grain=1.5)),
    "bright": Form(look=lit(lambda values, time: 1.15 * values**0.6)),
    "side-light": Form(look=lit(lambda values, time: SIDE_LIGHT * values)),
    "changing-light": Form(look=lit(lambda values, time: values * (0.75 + 0.3 * np.sin(1.3 * time)))),
    "8-khz": Form(rate=8000, comparable=False),
    "22-khz": Form(rate=22_050),
    "96-khz-24-bit": Form(rate=96_000, sound_codec="pcm_s24le"),
    "treble": Form(rate=48_000, channels=with_treble),
    "float": Form(sound_codec="pcm_f32le", peak=3.0),
    "full-scale": Form(sound_codec="pcm_s16le", peak=0.9999),
    "quiet": Form(sound_codec="pcm_s24le", peak=0.002),
    "stereo": Mp4(channels=mixed(1, 0.6)),
    "spaced-stereo": Form(rate=48_000, channels=spaced),
    "opposite-stereo": Form(channels=mixed(1, -1)),
    "dead-channel": Mp4(channels=mixed(0, 1)),
    "six-channels": Mp4(channels=mixed(0.7, 0.7, 1, 0, 0.3, 0.3)),
    "third-track": Form(other_tracks=2),
    "separate-sound": Form(sound_file="sound.wav", sound_codec="pcm_s24le", rate=48_000),
    "sound-alone": Form("take.wav", None, sound_codec="pcm_s16le", comparable=False),
    "sound-with-cover": Form("take.flac", None, cover=True, comparable=False),
    "face-late": Form(look=away(lambda time: time < 6), scored=(0.25, 1)),
    "face-leaves": Form(look=away(lambda time: time > 22), scored=(0, 0.7)),
    "silent-start": Form(channels=muted(0, 0.3), scored=(0.32, 1)),
    "silent-middle": Form(channels=muted(0.6, 0.9), scored=(0, 0.58)),
    "silent-half": Form(channels=muted(0.55, 1), look=away(lambda time: time > 17.5), scored=(0, 0.53)),
    "cut-tail": Form(damage=cut, scored=(0, 0.8)),
    "cut-mp4": Mp4(container_options={"movflags": "faststart"}, damage=cut, scored=(0, 0.8)),
    "garbled-tail": Mp4(name="take.ts", damage=overwritten, scored=(0, 0.8)),
}
