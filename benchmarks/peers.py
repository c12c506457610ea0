"""Other tools, with their published weights and defaults, on 16 kHz samples. None sees the lips or an enrolment.

`python benchmarks/peers.py IN OUT.wav` runs RNNoise as a whole process, so each tool imports only what it needs.
"""

import subprocess
import sys
import wave
from functools import cache, partial
from pathlib import Path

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


@cache
def _onnx(clones, repository, commit, path):
    """A streaming model, whose weights are read from a clone."""
    import onnxruntime

    git = "git", "--git-dir", Path(clones, repository, "repo"), "show", f"{commit}:{path}"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a step is too small to share
    return onnxruntime.InferenceSession(subprocess.check_output(git), options)


def _streamed(session, frames):
    first, *others = session.get_inputs()
    state, outputs = {one.name: np.zeros(one.shape, np.float32) for one in others}, []
    for frame in frames:
        output, *carried = session.run(None, {first.name: frame.reshape(first.shape).astype(np.float32), **state})
        state = dict(zip(state, carried, strict=True))
        outputs.append(output.reshape(frame.shape))
    return np.stack(outputs)


def by_dtln(clones, samples):
    first, second = (_onnx(clones, "breizhn+DTLN", "1de1f15", f"pretrained_model/model_{n}.onnx") for n in (1, 2))
    spectra = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(np.pad(samples, (384, 512)), 512)[::128])
    blocks = _streamed(second, np.fft.irfft(spectra * _streamed(first, np.abs(spectra))))
    total = np.zeros((len(blocks) + 3, 128))
    for quarter, part in enumerate(np.split(blocks, 4, 1)):
        total[quarter : quarter + len(blocks)] += part
    return total.ravel()[384 : 384 + len(samples)]


def _by_spectral_model(source, window_power, clones, samples):
    from scipy.signal import ShortTimeFFT, get_window

    transform = ShortTimeFFT(get_window("hann", 512) ** window_power, 256, RATE, phase_shift=None)
    spectra = np.ascontiguousarray(transform.stft(samples).T).view(float)
    return transform.istft(_streamed(_onnx(clones, *source), spectra).view(np.complex64).T, k1=len(samples))


by_gtcrn = partial(_by_spectral_model, ("Xiaobin-Rong+gtcrn", "3862c44", "stream/onnx_models/gtcrn_simple.onnx"), 0.5)
by_ulunas = partial(
    _by_spectral_model, ("Xiaobin-Rong+ul-unas", "00f7c70", "ulunas_onnx/onnx_models/ulunas_stream_simple.onnx"), 1
)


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
