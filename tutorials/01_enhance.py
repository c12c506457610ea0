# %% [markdown]
# # Enhance a voice in ten lines
#
# **Two people talk at once, equally loudly, and one of them is on camera. Can we get that one's voice back?**
#
# Nothing here is downloaded. We learn the talker from a little clean video, mix new speech of theirs with a rival's,
# and take the rival out again. Since we made the mixture, we can measure how well that went.
#
# Every tutorial starts with one setting. `SOURCE = None` uses a cartoon talker, whose results are synthetic and say
# little about real speech. Set it to a video of yourself talking to the camera in a quiet room (45 s, with ordinary
# pauses; see [a good enrolment](../docs/enrolment.md)), or to one talker's folder of the GRID corpus. The rival stays
# synthetic unless you name one.

# %%
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from IPython.display import Audio, display

import pyroav as pav

SOURCE = None  # or "me.mp4", or "grid/s1"

# %% [markdown]
# ## The ten lines

# %%
material = pav.load_material(SOURCE)
clean = material.test
noisy = material.noisy(clean, snr_db=0)

talker = pav.fit(pav.preset(), material.enrolment).model
enhanced = pav.enhance(talker, noisy)

print(material)
print(enhanced)
for name, sound in {"Noisy": noisy.sound, "Enhanced": enhanced.sound, "Removed": enhanced.removed}.items():
    print(name)
    display(Audio(sound.samples[0, : 4 * sound.rate], rate=sound.rate))

# %% [markdown]
# That is the whole job. `fit` and `enhance` take file names too.
# The rest of this page looks at what went in and what came out.
#
# ## What the model was given
#
# A `Recording` holds sound and mouth crops on one timeline, with a frame every 20 ms. With your own video, check here
# that the lips are in the middle of the crops.

# %%
frames = np.linspace(25, 200, 8).astype(int)
figure, axes = plt.subplots(1, len(frames), figsize=(10, 1.4), layout="constrained")
for ax, frame in zip(axes, frames, strict=True):
    ax.imshow(noisy.lips[frame], cmap="gray", vmin=noisy.lips[frames].min(), vmax=noisy.lips[frames].max())
    ax.set(title=f"{noisy.times[frame]:.1f} s", xticks=[], yticks=[])
plt.show()
print("spectrum", list(noisy.spectrum.shape), "and lips", list(noisy.lips.shape))

# %% [markdown]
# ## Enhancing is choosing a gain
#
# The short-time Fourier transform splits the sound into frames $t$ and frequency bins $k$. In each bin the microphone
# hears the talker plus the rival, $w_{tk} = u_{tk} + z_{tk}$. Speech is sparse, so most bins belong mainly to one of
# them. The enhancer keeps the talker's bins and turns the others down:
#
# $$\hat u_{tk} = g_{tk}\, w_{tk}, \qquad 0 \le g_{tk} \le 1.$$
#
# All the modelling goes into choosing $g$. Once we have it, we can rebuild the library's output ourselves.

# %%
window, hop = noisy.front_end.window, noisy.front_end.hop
voice = pav.media.istft(enhanced.gain * noisy.spectrum, window, hop, len(noisy.waveform)).numpy()
np.testing.assert_allclose(voice, enhanced.sound.samples[0], atol=1e-5)

pav.plots.spectrograms(enhanced, clean)
plt.show()

# %% [markdown]
# The top panel is the model's belief about its hidden *state*: which of the talker's sounds is being made. Compare the
# other three where the clean talker pauses, and then where both voices overlap, which is harder.
#
# ## How much better is it?
#
# The scale-invariant signal-to-distortion ratio splits an estimate $\hat x$ into a multiple of the clean waveform $x$
# and an error, and compares their energies:
#
# $$\text{SI-SDR} = 10 \log_{10} \frac{\lVert c x \rVert^2}{\lVert \hat x - c x \rVert^2},
# \qquad c = \frac{\hat x \cdot x}{x \cdot x}.$$
#
# For a ceiling, we cheat and compute the gain from the two voices themselves: $g = |u|^2 / (|u|^2 + |z|^2)$.


# %%
def si_sdr(estimate, truth):
    target = truth * (estimate @ truth) / (truth @ truth)
    return 10 * np.log10(np.sum(target**2) / np.sum((estimate - target) ** 2))


assert np.isclose(si_sdr(voice, clean.waveform), pav.datasets.si_sdr(voice, clean.waveform), atol=1e-3)

speech_power, rival_power = clean.spectrum.abs() ** 2, (noisy.spectrum - clean.spectrum).abs() ** 2
oracle = noisy.filtered(speech_power / (speech_power + rival_power + 1e-20)).samples[0]
before, after, ceiling = (si_sdr(estimate, clean.waveform) for estimate in (noisy.waveform, voice, oracle))
for name, score in {"Noisy": before, "Enhanced": after, "Oracle gain": ceiling}.items():
    print(f"{name:12} {score:5.1f} dB")
verdict = "Yes, we got most of the voice back" if after - before > 3 else "No, little of the rival has gone"
print(f"\n{verdict}: {after - before:+.1f} dB, of the {ceiling - before:+.1f} dB that the oracle gains.")

# %% [markdown]
# ## Keeping the results
#
# A saved model enhances later recordings of the same person. It holds what was learned, and none of the
# enrolment itself.

# %%
with tempfile.TemporaryDirectory() as folder:
    enhanced.save(Path(folder, "clear.wav"))
    pav.save_model(talker, Path(folder, "me.safetensors"))
    for path in sorted(Path(folder).iterdir()):
        print(f"{path.name}: {path.stat().st_size / 1e6:.1f} MB")

# %% [markdown]
# On the command line the same job is:
#
# ```sh
# pyroav fit me.mp4 -o me.safetensors
# pyroav enhance cafe.mp4 -m me.safetensors -o clear.mp4
# ```
#
# ## Try it
#
# 1. Make the rival ten times as powerful with `snr_db=-10`. Does the SI-SDR *gained* rise or fall?
# 2. Pass `use="audio"` to `enhance`, so that it cannot see. How much were the lips worth?
# 3. A synthetic rival is easy to tell from a real voice. Pass `rival="someone.wav"` to `load_material`, first with a
#    voice of another pitch and then with the talker's own.
