"""Other tools, with their published weights and defaults, on 16 kHz samples. None sees the lips or an enrolment.

`python benchmarks/peers.py IN OUT.wav` runs RNNoise as a whole process, so each tool imports only what it needs.
"""

import sys
import wave
from functools import cache

import av
import numpy as np
import soxr
from pyrnnoise import rnnoise

RATE = 16_000
RNNOISE_RATE, RNNOISE_FRAME, RNNOISE_DELAY = 48_000, 480, 960


def by_rnnoise(samples):
    level = 0.5 * 32767 / np.abs(samples).max()
    high = soxr.resample(level * samples, RATE, RNNOISE_RATE)
    frames = np.pad(high, (0, RNNOISE_DELAY + -len(high) % RNNOISE_FRAME)).astype(np.int16).reshape(-1, RNNOISE_FRAME)
    state = rnnoise.create()
    cleaned = np.concatenate([rnnoise.process_mono_frame(state, frame)[0] for frame in frames])
    rnnoise.destroy(state)
    return soxr.resample(cleaned[RNNOISE_DELAY:] / level, RNNOISE_RATE, RATE)[: len(samples)]


def by_noisereduce(samples):
    import noisereduce

    return noisereduce.reduce_noise(samples, RATE)


@cache
def _silero():
    import silero_vad

    return silero_vad.load_silero_vad()


def silero_labels(samples):
    import silero_vad
    import torch

    found = silero_vad.get_speech_timestamps(torch.from_numpy(0.5 * samples / np.abs(samples).max()), _silero())
    return [(stretch["start"] / RATE, stretch["end"] / RATE) for stretch in found]


def main(source, output):
    with av.open(source) as file:
        to_mono = av.AudioResampler("s16", "mono", RATE)
        blocks = [block.to_ndarray()[0] for frame in file.decode(audio=0) for block in to_mono.resample(frame)]
    with wave.open(output, "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(by_rnnoise(np.concatenate(blocks).astype(np.float32)).astype(np.int16))


if __name__ == "__main__":
    main(*sys.argv[1:])
