# %% [markdown]
# # Coupling sound and lips
#
# **What do the lips add, and how far should we trust them?**
#
# The audio model and the video model each have a hidden state. Hershey et al. (2004) make it the *same* state, and that
# is the whole coupling. We will see that Bayes' rule then all but ignores the lips, find out why, and rerun the paper's
# experiments.

# %%
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import torch
from IPython.display import Audio, display
from scipy import ndimage

import pyroav as pav

SOURCE = None  # the synthetic talker; or "me.mp4", or "grid/s1"

material = pav.load_material(SOURCE)
clean = material.test
noisy = material.noisy(clean, snr_db=0)
print(material)

# %% [markdown]
# ## One state, two streams
#
# Given the state $s$, the spectrum $w$ and the image $y$ are independent:
#
# $$p(s, w, y) = \pi_s\, p(w \mid s)\, p(y \mid s).$$
#
# So each state learns a sound together with the mouth that makes it. These are the paper's sizes, which it fitted
# to 30 s. With a much shorter video of your own, use fewer states.

# %%
model = pav.Coupled(pav.Independent(32), audio=pav.Speech(), video=pav.Lips(factors=16))
print(pav.fit(model, material.enrolment, passes=20))
pav.plots.states(model, most=12)
plt.show()

# %% [markdown]
# ## Two witnesses
#
# In logarithms, the streams' evidence about the state adds. We give each a weight, which Bayes' rule would set to 1:
#
# $$\log q(s) = \log \pi_s + \lambda_a \log p(w \mid s) + \lambda_v \log p(y \mid s) + \text{const}.$$
#
# The filter is that of the audio model, $g_k = \sum_s q(s)\, G_{sk}$, with the Wiener gain
# $G_{sk} = h^2 a_{sk} / (h^2 a_{sk} + n_k)$. The lips change only $q(s)$.
#
# `enhance` returns its posterior, with a copy of the model whose gain $h$ and noise $n$ suit this recording. From its
# two tables of evidence we can rebuild the result, for any weights.

# %%
enhanced = pav.enhance(model, noisy)
posterior, adapted = enhanced.posterior, enhanced.posterior.model.requires_grad_(False)
audio = adapted.audio

heard = posterior.evidence("audio", "state")  # [frames, states]
seen = posterior.evidence("video", "state") * enhanced.recording.lips_visible[:, None]  # no face, no evidence
heard, seen = (table - table.amax(1, keepdim=True) for table in (heard, seen))
wiener = audio.gain**2 * audio.variance / (audio.gain**2 * audio.variance + audio.noise_variance)


def belief(audio_weight, video_weight):
    return (adapted.state.probs.log() + audio_weight * heard + video_weight * seen).softmax(1)


defaults = model.audio.listening_weight, model.video.listening_weight
torch.testing.assert_close(belief(*defaults) @ wiener, enhanced.gain, atol=2e-3, rtol=0)
print("The library's weights are {:.4f} for the audio and {} for the video.".format(*defaults))

# %% [markdown]
# Why so little for the audio? Ask each witness how sure it is: by how many nats does its favourite state beat a typical
# one?

# %%
figure, ax = plt.subplots(figsize=(7, 3), layout="constrained")
for name, table in {"Audio": heard, "Video": seen[enhanced.recording.lips_visible]}.items():
    margin = -table.median(1).values
    ax.hist(margin, np.geomspace(0.1, 1e5, 60), alpha=0.7, label=f"{name}: median {margin.median():.0f}")
ax.set(xscale="log", xlabel="Best state's lead over the median state (nats)", ylabel="Frames")
ax.legend()
plt.show()

# %% [markdown]
# The audio model counts its hundreds of bins as independent witnesses, but neighbouring bins rise and fall together.
# It also takes the rival for steady noise. So it is very sure, and often wrong. The video's pixels speak only through a
# few factors, which keeps it more modest. A weight below 1 is the usual repair for double counting. Let us sweep it.


# %%
def gained(sound):
    """SI-SDR over that of the mixture, in dB."""
    return pav.datasets.si_sdr(sound.samples[0], clean.waveform) - pav.datasets.si_sdr(noisy.waveform, clean.waveform)


audio_weights = np.geomspace(1e-5, 1, 16)
figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
swept = {}
for video_weight, marker in ((1, "o"), (0.25, "s"), (0, "^")):
    swept[video_weight] = scores = [
        gained(noisy.filtered(belief(weight, video_weight) @ wiener)) for weight in audio_weights
    ]
    ax.semilogx(audio_weights, scores, marker=marker, markersize=4, label=rf"$\lambda_v = {video_weight}$")
ax.plot(defaults[0], gained(enhanced.sound), "k*", markersize=12, label="The library's default")
ax.set(xlabel=r"Audio weight $\lambda_a$", ylabel="SI-SDR gained (dB)")
ax.grid(alpha=0.25)
ax.legend()
plt.show()

trusted = max((1, 0.25), key=lambda weight: max(swept[weight]))
peak, unseeing = max(swept[trusted]), max(swept[0])
print(f"At its best the sound alone gains {unseeing:+.1f} dB, and the lips add {peak - unseeing:+.1f} dB to that.")
enough = audio_weights[np.array(swept[trusted]) > peak - 0.2].max()
print(f"With the lips at {trusted}, the audio's weight can be up to {enough:.1g} before it costs 0.2 dB.")
print(f"Plain Bayes gains {swept[1][-1]:+.1f} dB.")

# %% [markdown]
# At the right edge the curves meet: under plain Bayes, the lips have almost no say. The axis is logarithmic, and a
# search in steps of 0.1 would never see what happens on its left. (Even the curve for $\lambda_v = 0$ owes the lips
# something, since they found the pauses from which $n$ was estimated.) Listen for the rival in the talker's pauses.

# %%
print("Noisy")
display(Audio(noisy.waveform[: 4 * noisy.sound.rate], rate=noisy.sound.rate))
for name, weights in {"Equal weights": (1, 1), "Lips alone": (0, 1), "Default weights": defaults}.items():
    sound = noisy.filtered(belief(*weights) @ wiener)
    print(f"{name}: {gained(sound):+.1f} dB")
    display(Audio(sound.samples[0, : 4 * sound.rate], rate=sound.rate))

# %% [markdown]
# ## The paper's experiments
#
# One mixture is an anecdote. `evaluate` repeats the paper's comparison over noise levels and stretches of the
# rival, and gives the model a sample of the rival alone, as the paper did. Its conditions differ in what decides the
# state: the lips (`video`), the noisy sound (`audio`), both at full weight (`av`), or the clean sound, which is
# cheating. `best-weight` cheats a little too, since it is chosen on the test. [Evaluation](../docs/evaluate.md) defines
# them all.

# %%
result = pav.evaluate(clean, material.rival, model, snrs=[-10, 0, 10], seeds=4)
pav.plots.evaluation(result)
plt.show()

# %% [markdown]
# The paper found that the lips help most when the rival is loudest, and that they detect speech about as well alone as
# with the sound. Do you find the same? And where do the two streams together beat each one alone? The intervals
# describe this one clip, not the talker.

# %%
snrs = list(result.summary["av"])


def means(condition, measure="si_sdr_gain"):
    return np.array([result.summary[condition][snr][measure].mean for snr in snrs])


added = means("video") - means("audio")
for snr, lead in zip(snrs, added, strict=True):
    print(f"At {snr:+g} dB, the lips alone lead the sound alone by {lead:+.1f} dB.")
print(f"They help most at {snrs[added.argmax()]:g} dB, {'as in' if added.argmax() == 0 else 'unlike'} the paper.")

alone, together = (means(condition, "detection").mean() for condition in ("video", "av"))
verdict = "better alone than" if alone > together else "worse alone than"
verdict = "about as well alone as" if abs(alone - together) < 3 else verdict
print(f"They detect speech {verdict} with the sound at full weight: {alone:.0f}% against {together:.0f}%.")

for condition, weights in {"av": "full weight", "model": "the library's weights"}.items():
    lead = means(condition) - np.maximum(means("video"), means("audio"))
    where = ", ".join(f"{snr:g} dB" for snr, x in zip(snrs, lead, strict=True) if x > 0.2) or "no SNR"
    print(f"At {weights}, both streams beat each one alone by over 0.2 dB at: {where}.")

# %% [markdown]
# The paper's last experiment moved the lips about at random, and lost under 1 dB. We compare with a model whose sprite
# cannot move.

# %%
jolts = np.random.default_rng(0).integers(-4, 5, (len(noisy.mouths.crops), 2))
crops = [ndimage.shift(*pair, order=0, mode="nearest") for pair in zip(noisy.mouths.crops, jolts, strict=True)]
shaken = noisy.with_mouths(replace(noisy.mouths, crops=np.stack(crops)))

rigid = pav.Coupled(pav.Independent(32), audio=pav.Speech(), video=pav.Lips(factors=16, max_shift=0))
pav.fit(rigid, material.enrolment, passes=20)

print(f"{'SI-SDR gained':16}{'still':>8}{'shaken':>8}")
for name, listener in {"With a shift": model, "Without": rigid}.items():
    still, moved = (gained(pav.enhance(listener, recording).sound) for recording in (noisy, shaken))
    print(f"{name:16}{still:+8.1f}{moved:+8.1f}   {'under' if still - moved < 1 else 'over'} 1 dB is lost")

# %% [markdown]
# ## Try it
#
# 1. Sweep the weights again with `snr_db=10`, and then with white noise for the rival. Which way does the best
#    $\lambda_a$ move, and why?
# 2. Give the lips of another moment to the same sound: `seen = seen.roll(100, 0)`. How much does a lying witness cost?
# 3. Even `clean-reference` is far under the oracle gain of the first tutorial. Which assumption of the model is to
#    blame? Tutorial 7 relaxes it.
