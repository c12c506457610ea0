# %% [markdown]
# # Vowels from lips
#
# **A picture of the lips and a noisy spectrum disagree about a vowel. How should we combine them?**
#
# Sejnowski, Yuhas, Goldstein and Jenkins (1989) trained a network to turn a picture of the mouth into a spectrum, and
# averaged that with the one that was heard. We repeat their experiment, and then replace their hand-tuned weight with
# inference.
#
# This needs labelled vowels, and minutes of them: from half a minute of a real talker, the network learns almost
# nothing. A GRID folder has word boundaries. For your own video `me.mp4`, label each vowel in Audacity with its ARPAbet
# name (`iy`, `ae`, `uw` and so on), and export the labels as `me.words.txt`.

# %%
import matplotlib.pyplot as plt
import numpy as np
import torch
from IPython.display import Audio, display
from torch.distributions import MultivariateNormal

import pyroav as pav

SOURCE = None  # the synthetic talker; or "me.mp4", or "grid/s1"

material = pav.load_material(SOURCE, seconds=270)
if not material.words:
    print(f"{SOURCE} has no labels, so this tutorial uses the synthetic talker instead.")
    material = pav.load_material(seconds=270)
print(material)

tokens = pav.envelopes.find_tokens(material.whole, material.words)  # one frame from the middle of each vowel
train, test = tokens[tokens.times < material.enrolment.duration], tokens[tokens.times >= material.enrolment.duration]
first, second = train[::2], train[1::2]  # one half teaches the network, and the other half what comes after it
print(f"{len(train)} tokens to learn from and {len(test)} to test on, of the vowels", *np.unique(tokens.vowels))

# %% [markdown]
# ## A vowel is an envelope
#
# A voiced spectrum is a comb of harmonics, set by the pitch, under a smooth *envelope*, set by the shape of the mouth.
# Only the envelope can be seen on the lips. In the logarithm the two add, so a low-pass filter along the frequency axis
# separates them. It keeps the first 3 ms of the *cepstrum* $c$:
#
# $$c = \mathcal F^{-1}\big[\log |w|^2\big], \qquad
# \text{envelope}(f) = c_0 + 2 \sum_{0 < \tau < 3\,\text{ms}} c_\tau \cos(2 \pi f \tau).$$
#
# We sample it at 32 frequencies up to 4 kHz, and scale it to run from 0 to 1.

# %%
rate, hertz = material.whole.sound.rate, (np.arange(32) + 0.5) * 125
power = np.abs(test.spectra[0, 1].astype(complex)) ** 2
log_power = np.log(power / power.max() + 1e-10)

cepstrum, lags = np.fft.irfft(log_power), np.arange(1, round(0.003 * rate))
smooth = cepstrum[0] + 2 * cepstrum[lags] @ np.cos(2 * np.pi * np.outer(lags / rate, hertz))
np.testing.assert_allclose((smooth - smooth.min()) / np.ptp(smooth), pav.envelopes.envelope(power, rate), atol=1e-9)

figure, ax = plt.subplots(figsize=(8, 3), layout="constrained")
decibel, half = 10 / np.log(10), len(power) // 2
ax.plot(np.linspace(0, 4000, half + 1), decibel * log_power[: half + 1], color="0.6", linewidth=1, label="Spectrum")
ax.plot(hertz, decibel * smooth, "o-", markersize=4, label="Envelope")
ax.set(title=f'One frame of "{test.vowels[0]}"', xlabel="Frequency (Hz)", ylabel="Power (dB)", xmargin=0)
ax.legend()
plt.show()

# %% [markdown]
# ## From a picture to an envelope
#
# The paper's network takes 500 pixels through five hidden units to the 32 points. It can learn its examples by heart,
# so we keep the epoch that does best on the other half of the training tokens.

# %%
network = pav.envelopes.Network(first)
epoch = int(network.errors(second).argmin())
seen = network(test, epoch)
errors = (np.mean((guess - test.envelopes) ** 2) for guess in (seen, first.envelopes.mean(0)))
print("Squared error on the test: {:.4f} from the lips, and {:.4f} without looking.".format(*errors))

names, counts = np.unique(test.vowels, return_counts=True)
shown = names[np.argsort(-counts, kind="stable")[:5]]
figure, axes = plt.subplots(2, len(shown), figsize=(10, 3.8), sharey="row", layout="constrained", squeeze=False)
for (top, bottom), vowel in zip(axes.T, shown, strict=True):
    chosen = test.vowels == vowel
    top.imshow(test.images[chosen].mean(0).reshape(20, 25), cmap="gray")
    top.set(title=vowel, xticks=[], yticks=[])
    bottom.plot(hertz / 1000, test.envelopes[chosen].mean(0), "k", label="Heard")
    bottom.plot(hertz / 1000, seen[chosen].mean(0), "C1--", label="From the lips")
    bottom.set(xlabel="Frequency (kHz)")
axes[1, 0].set(ylabel="Mean envelope")
figure.legend(*bottom.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
plt.show()

# %% [markdown]
# To hear an envelope, put it back on a comb of harmonics. These are the vowels above, in order.


# %%
def sing(envelope, pitch=120):
    harmonics, time = np.arange(pitch, 4000, pitch), np.arange(rate // 2) / rate
    amplitudes = 10 ** (45 * np.interp(harmonics, hertz, envelope) / 20)  # 0 to 1 spans about 45 dB
    note = np.hanning(len(time)) ** 0.5 * (amplitudes @ np.sin(2 * np.pi * np.outer(harmonics, time)))
    return note / note.std()


for name, envelopes in {"Heard": test.envelopes, "From the lips": seen}.items():
    print(name)
    display(Audio(np.concatenate([sing(envelopes[test.vowels == vowel].mean(0)) for vowel in shown]), rate=rate))

# %% [markdown]
# ## Fusion in 1989: a weighted average
#
# The paper adds random noise to the heard envelope $x_a$, blends it with the seen one $x_v$, and hands the result to a
# recogniser that has only met clean envelopes:
#
# $$\hat x = \alpha\, x_v + (1 - \alpha)\, x_a.$$
#
# The best $\alpha$ depends on the signal-to-noise ratio, so somebody has to know that ratio and tune a weight for it.
#
# ## Fusion as inference
#
# Instead, write down how the two envelopes arise from a vowel $k$ and its clean envelope $x$. The noise's level
# $\sigma$ is one more unknown, on a grid:
#
# $$x \mid k \sim \mathcal N(m_k, S), \qquad x_a \mid x \sim \mathcal N(x, \sigma^2 I), \qquad
# x_v \mid x, k \sim \mathcal N(o_k + B x, V).$$
#
# With $x$ integrated out, the two are jointly Gaussian, and Bayes' rule sums over the vowels and the levels:
#
# $$\begin{pmatrix} x_a \\ x_v \end{pmatrix} \Big|\, k, \sigma \sim \mathcal N\left(
# \begin{pmatrix} m_k \\ o_k + B m_k \end{pmatrix},
# \begin{pmatrix} S + \sigma^2 I & S B^\top \\ B S & B S B^\top + V \end{pmatrix} \right).$$
#
# The library's model has a second set of $o$, $B$ and $V$ for a *lapse*, in which the lips are misread and say nothing.
# It never builds these large matrices. We do, for one token, as a check.

# %%
fusion = pav.envelopes.BayesianFusion(second.vowels, second.envelopes, network(second, epoch))
rng = np.random.default_rng(0)
heard = pav.envelopes.degrade(test.envelopes, 6, rng)
ear, eye = torch.tensor(heard[:1]), torch.tensor(seen[:1])

S, m, identity = fusion.spread, fusion.typical, torch.eye(32).double()
joint = torch.zeros(2, len(m), len(fusion.noise)).double()  # lapse, vowel, level
for lapse, (o, B, V) in enumerate(zip(fusion.offset, fusion.slope, fusion.blur, strict=True)):
    for level, sigma in enumerate(fusion.noise):
        blocks = torch.hstack([S + sigma**2 * identity, S @ B.T]), torch.hstack([B @ S, B @ S @ B.T + V])
        both = MultivariateNormal(torch.hstack([m, o + m @ B.T]), torch.vstack(blocks))
        joint[lapse, :, level] = both.log_prob(torch.hstack([ear, eye]))
joint += (fusion.lapses[:, None, None] * fusion.frequencies[:, None]).log()
posterior = (joint - joint.logsumexp((0, 1, 2))).exp()

torch.testing.assert_close(posterior, fusion.infer(ear, eye).probs[0])
true_sigma = np.std(heard[0] - test.envelopes[0])
print(f"The noise's level is {true_sigma:.2f}, and its posterior mean {posterior.sum((0, 1)) @ fusion.noise:.2f}.")

# %% [markdown]
# Now the contest. The Bayesian fusion hands the recogniser its posterior mean of $m_k$, and is not told the noise.

# %%
recognise, snrs = pav.envelopes.Recogniser(second), np.arange(-12, 25, 3)
heard = pav.envelopes.degrade(test.envelopes, np.tile(snrs[:, None, None], (1, 6, 1)), rng)  # six draws at each SNR

figure, ax = plt.subplots(figsize=(8, 4), layout="constrained")
fixed = {}
for alpha, name, style in ((0, "Sound alone", "^-"), (0.5, "Average", "s-"), (1, "Lips alone", "--")):
    right = recognise(alpha * seen + (1 - alpha) * heard) == test.vowels
    fixed[name] = 100 * right.mean((1, 2))
    ax.plot(snrs, fixed[name], style, markersize=4, label=rf"{name}: $\alpha = {alpha}$")
right = recognise(np.stack([fusion(draws, seen).typical for draws in heard])) == test.vowels
bayesian = 100 * right.mean((1, 2))
ax.plot(snrs, bayesian, "ko-", markersize=4, linewidth=2, label="Bayesian")
ax.set(xlabel="SNR of the envelope (dB)", ylabel="Vowels recognised (%)", xticks=snrs, ylim=(0, 102))
ax.grid(alpha=0.25)
ax.legend()
plt.show()
print(f"With {len(test)} test tokens, an accuracy has a standard error of up to {50 / len(test) ** 0.5:.0f} points.")
rival = max(fixed, key=lambda name: fixed[name].mean())
lead = bayesian - fixed[rival]
verdict = "Combine them by inference" if lead.mean() > 1 else "Here inference does no better than a fixed weight"
print(f"{verdict}: over all SNRs it gets {bayesian.mean():.0f}% right, and the best fixed weight ({rival.lower()})")
print(f"gets {fixed[rival].mean():.0f}%. Its lead runs from {lead.min():+.0f} to {lead.max():+.0f} points.")

# %% [markdown]
# A fixed weight suits one noise level at best. The posterior leans on the lips in loud noise, and on the sound as it
# clears. It has a second advantage, which is less fair: it knows the vowel classes, while the paper's blend does not.
#
# ## The whole experiment
#
# The library also tunes the paper's weight for each SNR, trains its second-order (sigma-pi) network, and tries other
# ways to read the lips, some of which watch them move. [The vowels page](../docs/vowels.md) explains each, and says
# which of the paper's findings hold on a real talker.

# %%
result = pav.envelopes.run_experiment(train, test, pav.preset("paper"))
pav.plots.vowels(result)
plt.show()

# %% [markdown]
# ## Try it
#
# 1. Which vowels do the lips confuse? Tabulate `recognise(seen)` against `test.vowels`, and do the same for sound at
#    0 dB. Fusion helps most when the two make different mistakes.
# 2. Show the lips of one token with the sound of another: `fusion(heard[-1, 0], np.roll(seen, 1, axis=0))`. At what SNR
#    do the lips start to win? In people, this is the McGurk effect.
# 3. Add noise to the upper half of the envelope only. Which line of the model is now wrong, and how would you mend it?
