"""Draws the README's figure from the synthetic talker: python docs/figures/before_after.py"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import pyroav as pav

FIGURE = Path(__file__).with_suffix(".png")
SHOWN_SECONDS = 5
FACES = 12


def draw():
    talker, rival = pav.SyntheticTalker(), pav.SyntheticTalker(pitch=200, tract_scale=1.15)
    said = talker.speak(15, seed=1)
    clean = said.recording()
    mixture = pav.datasets.mix(clean.waveform, rival.speak(15).sound.samples[0], snr_db=0)
    noisy = clean.with_sound(pav.Sound(mixture, clean.sound.rate))
    enhanced = pav.enhance(pav.fit(pav.preset(), talker.speak(30).recording()).model, noisy)

    figure = Figure(figsize=(9, 3.5), layout="constrained")
    faces, *panels = figure.subplots(4, sharex=True, height_ratios=[0.8, 1, 1, 1])
    pictures = ((np.arange(FACES) + 0.5) * SHOWN_SECONDS / FACES * said.fps).astype(int)
    faces.imshow(np.hstack(said.video[pictures, 62:172, 41:151]), aspect="auto", extent=(0, SHOWN_SECONDS, 0, 1))
    rows = {"Two voices": noisy.spectrum, "Enhanced": enhanced.gain * noisy.spectrum, "The truth": clean.spectrum}
    top = 20 * float(noisy.spectrum.abs().max().log10())
    for ax, spectrum in zip(panels, rows.values(), strict=True):
        decibels = 20 * (spectrum.abs() + 1e-9).log10().T
        extent = 0, noisy.duration, 0, noisy.front_end.sample_rate / 2
        ax.imshow(decibels, cmap="magma", vmin=top - 55, vmax=top - 5, origin="lower", aspect="auto", extent=extent)
        ax.set(xlim=(0, SHOWN_SECONDS), ylim=(0, 3000))
    for ax, label in zip([faces, *panels], ["The picture", *rows], strict=True):
        ax.set(xticks=[], yticks=[])
        ax.set_ylabel(label, rotation=0, ha="right", va="center")
    panels[-1].set_xlabel(f"Synthetic face and voices: {SHOWN_SECONDS} s, up to 3 kHz", loc="right", color="0.35")
    figure.savefig(FIGURE, dpi=100)
    Image.open(FIGURE).convert("RGB").quantize(96, dither=Image.Dither.NONE).save(FIGURE, optimize=True)


if __name__ == "__main__":
    draw()
