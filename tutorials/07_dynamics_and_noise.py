# %% [markdown]
# # Dynamics, mixture noise, and no clean speech
#
# **The paper's model assumes that frames are independent, that noise is steady, and that we have clean speech to learn
# from. What is each assumption costing us?**
#
# Hershey et al. (2004) end by proposing to drop all three. We drop them one at a time. Every model hears the same long
# mixture, so that it has enough of the rival to learn from, and is scored on the last third, which no model has heard
# clean.

# %%
import matplotlib.pyplot as plt
import torch
from IPython.display import Audio, display

import pyroav as pav

SOURCE = None  # the synthetic talker; or "me.mp4", or "grid/s1"

material = pav.load_material(SOURCE)
enrolment, clean = material.enrolment, material.test
noisy = material.noisy(material.whole, snr_db=0)
print(material)

scores, sounds = {}, {"Noisy": noisy.waveform[-len(clean.waveform) :]}


def score(name, sound):
    """Record the SI-SDR gained on the test, which is the end of `sound`."""
    sounds[name] = sound.samples[0, -len(clean.waveform) :]
    after, before = (pav.datasets.si_sdr(sounds[key], clean.waveform) for key in (name, "Noisy"))
    scores[name] = after - before
    print(f"{name}: {scores[name]:+.1f} dB")


paper = pav.Coupled(pav.Independent(32), audio=pav.Speech(), video=pav.Lips(factors=8))
pav.fit(paper, enrolment, passes=10)
score("The paper's model", pav.enhance(paper, noisy).sound)

# %% [markdown]
# ## 1. States that last
#
# A vowel lasts for many frames. A Markov chain knows that, through a table of transitions
# $P_{ij} = p(s_t = j \mid s_{t-1} = i)$. In the code it is one word.

# %%
markov = pav.Coupled(pav.Markov(32), audio=pav.Speech(), video=pav.Lips(factors=8))
pav.fit(markov, enrolment, passes=10)
pav.plots.transitions(markov)
plt.show()

enhanced = pav.enhance(markov, noisy)
score("+ dynamics", enhanced.sound)

# %% [markdown]
# The streams are untouched: they still give each frame's evidence $e_t(s)$. Only the step from evidence to posterior
# changes, from a softmax to the forward-backward recursions:
#
# $$\alpha_t(j) = e_t(j) \sum_i \alpha_{t-1}(i)\, P_{ij}, \qquad
# \beta_t(i) = \sum_j P_{ij}\, e_{t+1}(j)\, \beta_{t+1}(j), \qquad q_t(s) \propto \alpha_t(s)\, \beta_t(s).$$

# %%
belief = enhanced.posterior.beliefs["state"]
log_e = belief.evidence.double()
log_first, log_p = (table.detach().double().log() for table in (markov.state.initial, markov.state.transitions))

log_alpha, log_beta = torch.zeros_like(log_e), torch.zeros_like(log_e)
log_alpha[0] = log_first + log_e[0]
for t in range(1, len(log_e)):
    log_alpha[t] = log_e[t] + (log_alpha[t - 1, :, None] + log_p).logsumexp(0)
    log_beta[-t - 1] = (log_p + log_e[-t] + log_beta[-t]).logsumexp(1)
smoothed = (log_alpha + log_beta).softmax(1)

torch.testing.assert_close(smoothed.float(), belief.probs, atol=1e-3, rtol=0)

by_loudness = markov.audio.variance.detach().sum(1).argsort()
panels = {"Each frame by itself": log_e.softmax(1), "With the chain": smoothed}
panels["With the chain, given the clean sound"] = markov.infer(clean).probs["state"]
figure, axes = plt.subplots(3, figsize=(10, 5), sharex=True, layout="constrained")
for ax, (title, probs) in zip(axes, panels.items(), strict=True):
    ax.imshow(probs[-250:, by_loudness].T, cmap="Greys", origin="lower", aspect="auto", extent=(0, 5, 0, 1), vmax=1)
    ax.set(title=title, ylabel="State", yticks=[0, 1], yticklabels=["quiet", "loud"])
axes[-1].set(xlabel="The last five seconds")
plt.show()

# %% [markdown]
# The chain makes the posterior steadier. That need not make the sound much better, since the filter can only be as good
# as its idea of the noise.
#
# ## 2. Noise with states of its own
#
# A rival is a voice, so it deserves a mixture too. With a noise state $m$ and its spectrum $b_m$, every *pair* of
# states has its own likelihood and its own Wiener gain:
#
# $$w_k \mid s, m \sim \mathcal{CN}(0,\; h^2 a_{sk} + b_{mk}), \qquad
# g_k = \sum_{s, m} q(s)\, q(m \mid s)\, \frac{h^2 a_{sk}}{h^2 a_{sk} + b_{mk}}.$$
#
# Nobody gives us the rival's spectra. `enhance` starts them from the frames where the lips say that our talker is
# silent, and improves them by EM on the noisy recording.

# %%
both = pav.Coupled(pav.Markov(32), audio=pav.SpeechInNoise(pav.Independent(16)), video=pav.Lips(factors=8))
pav.fit(both, enrolment, passes=10)
one_gaussian = enhanced.posterior.model.audio.noise_variance.detach()  # the last model's noise, to compare
enhanced = pav.enhance(both, noisy)
score("+ mixture noise", enhanced.sound)

# %% [markdown]
# We rebuild the gain for the first second. The audio's weight $\lambda_a$ tempers each pair's likelihood, so
# $q(m \mid s) \propto \pi_m\, p(w \mid s, m)^{\lambda_a}$.

# %%
audio = enhanced.posterior.model.audio.requires_grad_(False)
speech = audio.gain**2 * audio.variance[:, None]  # [states, 1, bins]
total = speech + audio.noise_variance  # [states, noise states, bins]

log_likelihood = -torch.einsum("tk,smk->tsm", noisy.spectrum[:50].abs() ** 2, 1 / total) - total.log().sum(2)
noise_belief = (audio.noise_state.probs.log() + audio.weight * log_likelihood).softmax(2)
gain = torch.einsum("ts,tsm,smk->tk", enhanced.posterior.probs["state"][:50], noise_belief, speech / total)

audible = noisy.spectrum[:50] != 0
torch.testing.assert_close(gain[audible], enhanced.gain[:50][audible], atol=1e-3, rtol=0)

kilohertz = torch.linspace(0, clean.sound.rate / 2000, audio.bins)
figure, ax = plt.subplots(figsize=(10, 3.4), layout="constrained")
for state in (audio.noise_state.probs * audio.noise_variance.sum(1)).topk(3).indices:
    ax.plot(kilohertz, 10 * audio.noise_variance[state].log10(), linewidth=1, label=f"Noise state {state}")
ax.plot(kilohertz, 10 * one_gaussian.log10(), "k", linewidth=2, label="One Gaussian")
top = 10 * float(audio.noise_variance.max().log10())
ax.set(xlim=(0, 2), ylim=(top - 65, top + 5), xlabel="Frequency (kHz)", ylabel="Power (dB)")
figure.legend(loc="outside upper right", ncols=4, frameon=False)
plt.show()

# %% [markdown]
# One Gaussian averages over every pitch that the rival uses. A state can hold one pitch, with gaps between its
# harmonics through which our talker can pass.
#
# ## 3. No clean speech at all
#
# Suppose that the noisy video is all we have. The *picture* is still clean, so we can learn lip states from it. And the
# rival does not care what our talker's lips are doing, so it adds the same mean power $n$ to every lip state:
#
# $$V_{sk} = \mathbb E\big[\,|w_k|^2 \mid s\,\big] = a_{sk} + n_k.$$
#
# In the quietest lip states the talker is silent, and $V_s \approx n$. Subtracting that leaves a speech model that
# never heard clean speech, with the Wiener gain $a_{sk} / V_{sk}$.

# %%
watcher = pav.Coupled(pav.Markov(12), video=pav.Lips(factors=8))
lip_belief = pav.fit(watcher, noisy, passes=10).posterior.probs["state"] + 1e-6  # so that no state is empty

power, counts = noisy.spectrum.abs() ** 2, lip_belief.sum(0)
total = lip_belief.T @ power / counts[:, None]
predicted = lip_belief @ total.log().mean(1)  # each frame's level, by the lips
noise = power[predicted <= predicted.quantile(0.25)].mean(0)
speech = (total - noise).clamp_min(0)

# V is just the audio stream's M-step, with the lips' belief in place of its own.
listener = pav.Coupled(pav.Independent(12), audio=pav.Speech()).audio
listener.noise_variance = 1e-20
with torch.no_grad():
    listener.update(listener.statistics(listener.summarise(noisy.spectrum), lip_belief))
torch.testing.assert_close(total, listener.variance, rtol=1e-3, atol=0)

score("No enrolment, by hand", noisy.filtered(lip_belief @ (speech / total)))

# %% [markdown]
# That is the idea in its barest form. [The default enhancer](../docs/enhancer.md) also learns its states from the
# mixture when it is given no model, but from a voice that a pretrained network separated and the lips chose.

# %%
score("No enrolment, the default enhancer", pav.enhance(None, noisy).sound)

figure, ax = plt.subplots(figsize=(8, 2.8), layout="constrained")
ax.bar_label(ax.barh(list(scores), scores.values(), color=["C0"] * 3 + ["C1"] * 2), fmt="%+.1f", padding=3)
ax.set(xlabel="SI-SDR gained (dB)", xmargin=0.15)
ax.invert_yaxis()
plt.show()

plain, chained, mixed, unenrolled, _ = scores.values()
costs = {"independent frames": chained - plain, "steady noise": mixed - chained}
for assumption, cost in costs.items():
    print(f"Dropping the assumption of {assumption} gains {cost:+.1f} dB.")
print(f"So on this mixture the dearer of the two is {max(costs, key=costs.get)}.")
print(f"Doing without clean speech, by hand, changes the paper's result by {unenrolled - plain:+.1f} dB.")

rate = clean.sound.rate
for name, samples in sounds.items():
    print(name)
    display(Audio(samples[: 3 * rate], rate=rate))

# %% [markdown]
# The first three have a small advantage: most of the mixture is speech that they enrolled on, which makes the rival
# easier to learn. The last two never heard the talker alone. [Benchmarks](../docs/benchmarks.md) measures what each
# part adds, with real rivals and separate takes.
#
# ## Try it
#
# 1. Vary the number of noise states from 1 to 32. Then use steady hiss for the rival. How many does each need?
# 2. Give the rival dynamics too, with `pav.SpeechInNoise(pav.Markov(16))`.
# 3. Break the assumption of part 3: make a rival who talks only when our talker does, such as the talker's own voice
#    0.1 s late. What happens to `noise`?
