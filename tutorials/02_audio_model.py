# %% [markdown]
# # The audio model
#
# **What must a model know about a voice to tell it from noise?**
#
# Hershey, Attias, Jojic and Kristjansson (2004) answer: a short list of the spectra that the voice can make. We learn
# that list by writing EM ourselves, turn it into a filter, check both against the library, and find where it fails.

# %%
import copy

import matplotlib.pyplot as plt
import numpy as np
import torch
from IPython.display import Audio, display

import pyroav as pav

SOURCE = None  # the synthetic talker; or "me.mp4", or "grid/s1"

material = pav.load_material(SOURCE)
enrolment, clean = material.enrolment, material.test
front_end, rate = clean.front_end, clean.sound.rate
print(material)

# %% [markdown]
# ## A mixture of spectra
#
# On each frame the talker is in one of $S$ states. Given the state, every frequency bin $k$ of the clean spectrum $u$
# is a complex Gaussian with zero mean, since its phase is anybody's guess. The microphone adds Gaussian noise:
#
# $$s \sim \text{Categorical}(\pi), \qquad u_k \mid s \sim \mathcal{CN}(0, a_{sk}), \qquad
# w_k \mid u \sim \mathcal{CN}(u_k, n_k).$$
#
# So a state *is* a power spectrum $a_s$. (The library also has a gain $h$ on $u$. It is 1 until the last section.)
#
# `fit` with no passes only chooses a start, by k-means. We copy that start, so that both versions of EM set out from
# the same place. The library normally keeps variances above a floor, which we remove to keep the equations short.

# %%
model = pav.Coupled(pav.Independent(16), audio=pav.Speech()).double()
pav.fit(model, enrolment, passes=0)
model.audio.set_floor("variance", 0)

prior, speech, noise = (x.detach() for x in (model.state.probs, model.audio.variance, model.audio.noise_variance))
power = enrolment.spectrum.cdouble().abs() ** 2  # [frames, bins]

# %% [markdown]
# ## EM by hand
#
# **The E-step** asks which state made each frame. Variances add, so $w_k \mid s \sim \mathcal{CN}(0, V_{sk})$ with
# $V_{sk} = a_{sk} + n_k$, and Bayes' rule gives
#
# $$q(s) \propto \pi_s \prod_k \frac{1}{V_{sk}} \exp\left(-\frac{|w_k|^2}{V_{sk}}\right).$$
#
# In logarithms, that is one matrix product for all frames and states.


# %%
def e_step(power, prior, speech, noise):
    """Each frame's posterior over states, and the mean log likelihood."""
    total = speech + noise  # [states, bins]
    joint = prior.log() - power @ (1 / total).T - (torch.pi * total).log().sum(1)  # [frames, states]
    return joint.softmax(1), joint.logsumexp(1).mean().item()


# %% [markdown]
# Given the state, the clean bin's posterior is Gaussian too. Its mean is the noisy bin times the **Wiener gain** $G$,
# the share of the power that is expected to be speech:
#
# $$q(u_k \mid s) = \mathcal{CN}(G_{sk} w_k,\; G_{sk} n_k), \qquad G_{sk} = \frac{a_{sk}}{a_{sk} + n_k}.$$
#
# **The M-step** sets each state's spectrum to the expected clean power of the frames $t$ that it explains:
#
# $$\pi_s = \frac{1}{T} \sum_t q_t(s), \qquad
# a_{sk} = \frac{\sum_t q_t(s) \left(G_{sk}^2 |w_{tk}|^2 + G_{sk} n_k\right)}{\sum_t q_t(s)}.$$
#
# Clean speech says nothing about the noise, so $n$ stays at its tiny starting value.


# %%
def m_step(power, belief, speech, noise):
    counts = belief.sum(0)
    wiener = speech / (speech + noise)
    return counts / len(power), wiener**2 * (belief.T @ power) / counts[:, None] + wiener * noise


PASSES, by_hand = 15, []
for _ in range(PASSES):
    belief, log_likelihood = e_step(power, prior, speech, noise)
    prior, speech = m_step(power, belief, speech, noise)
    by_hand.append(log_likelihood)

fit = pav.fit(model, enrolment, "em", passes=PASSES, tolerance=0)

np.testing.assert_allclose(by_hand, [step.bound for step in fit.history[:PASSES]], rtol=1e-8)
torch.testing.assert_close(speech, model.audio.variance, rtol=1e-5, atol=0)
assert np.diff(by_hand).min() > -1e-8  # EM never lowers the likelihood

ax = pav.plots.bound({"The library": fit})
ax.plot(by_hand, "k+", markersize=10)
ax.set_title("The crosses are by hand", loc="left")
plt.show()

# %% [markdown]
# ## What it learned
#
# Look for states with strong low frequencies and a few broad peaks (vowels), with hiss at the top (fricatives), and
# with almost nothing (pauses).

# %%
pav.plots.states(model)
plt.show()

# %% [markdown]
# A generative model can speak. Here it follows the likeliest states of new speech, and draws each frame from
# $\mathcal{CN}(0, a_s)$. What you hear is all that it knows about the voice.

# %%
path = model.infer(clean).probs["state"].argmax(1)
white = torch.randn(len(clean.waveform), generator=torch.Generator().manual_seed(0))
drawn = speech[path].sqrt() * pav.media.stft(white, front_end.window, front_end.hop)
imitation = pav.media.istft(drawn, front_end.window, front_end.hop, len(white)).numpy()
for name, samples in {"The talker": clean.waveform, "The model": imitation}.items():
    print(name)
    display(Audio(samples[: 3 * rate], rate=rate))

# %% [markdown]
# ## From states to a filter
#
# Now we add steady hiss, as powerful as the speech, and tell the model its spectrum $n$. The least-squares estimate of
# the clean bin is its posterior mean, which averages the states' Wiener gains:
#
# $$\mathbb{E}[u_k \mid w] = \Big(\sum_s q(s)\, G_{sk}\Big)\, w_k.$$
#
# With one state this is the classical Wiener filter, the same on every frame. With many, it changes with the sound.

# %%
hissy = clean.with_sound(pav.Sound(pav.datasets.mix(clean.waveform, white, snr_db=0), rate))
hiss = ((hissy.spectrum - clean.spectrum).cdouble().abs() ** 2).mean(0)

belief, _ = e_step(hissy.spectrum.cdouble().abs() ** 2, prior, speech, hiss)
gain = belief @ (speech / (speech + hiss))

told = copy.deepcopy(model)
told.audio.noise_variance = hiss
torch.testing.assert_close(gain * hissy.spectrum, told.infer(hissy).estimate("audio"), rtol=1e-4, atol=1e-8)

average = prior @ speech
fixed_gain = (average / (average + hiss)).expand_as(gain)
figure, axes = plt.subplots(1, 2, figsize=(10, 3), sharey=True, layout="constrained")
for ax, (title, values) in zip(axes, {"One state": fixed_gain, f"{len(prior)} states": gain}.items(), strict=True):
    image = ax.imshow(values[:200].T, origin="lower", aspect="auto", extent=(0, 4, 0, rate / 2000), vmin=0, vmax=1)
    ax.set(title=title, xlabel="Time (s)")
axes[0].set(ylabel="Frequency (kHz)")
figure.colorbar(image, label="Gain")
plt.show()

sounds = {"In hiss": hissy.sound, "One state": hissy.filtered(fixed_gain), "Mixture": hissy.filtered(gain)}
scores = {name: pav.datasets.si_sdr(sound.samples[0], clean.waveform) for name, sound in sounds.items()}
for name, sound in sounds.items():
    print(f"{name}: SI-SDR {scores[name]:.1f} dB")
    display(Audio(sound.samples[0, : 3 * rate], rate=rate))

# %% [markdown]
# ## Where it fails
#
# `pav.enhance` does the same without being told: it estimates $n$ from the pauses, and $h$ from the rest. Let it try
# the hiss, and then a second voice of the same power.

# %%
gained = {}
for name, noisy in {"Hiss": hissy, "Another voice": material.noisy(clean, snr_db=0)}.items():
    enhanced = pav.enhance(model, noisy)
    before, after = (pav.datasets.si_sdr(x, clean.waveform) for x in (noisy.waveform, enhanced.sound.samples[0]))
    gained[name] = after - before
    print(f"{name:14} {gained[name]:+5.1f} dB gained")
display(Audio(enhanced.sound.samples[0, : 3 * rate], rate=rate))

average_alone, extra = scores["One state"] - scores["In hiss"], scores["Mixture"] - scores["One state"]
print(f"In hiss, knowing the voice's mean spectrum gains {average_alone:+.1f} dB, and the list {extra:+.1f} dB more.")
print(f"Against another voice the list is {'some help' if gained['Another voice'] > 1 else 'not enough'}.")

# %% [markdown]
# One Gaussian describes hiss exactly, and a voice badly. When the rival is loud, the model's best explanation is that
# *our* talker is speaking, so it opens the filter. It needs a witness that the rival cannot fool, which is the subject
# of the next two tutorials. [The audio model's page](../docs/audio.md) has the full equations.
#
# ## Try it
#
# 1. Run this with 2, 8 and 64 states, and print `model.infer(clean).bound`. When does the likelihood of new speech stop
#    rising? Does the SI-SDR stop at the same place?
# 2. Delete `+ wiener * noise` from the M-step. Does an assertion notice? When would that term matter most?
# 3. Learn the hiss instead of being told it. Show that the M-step is
#    $n_k = \frac{1}{T} \sum_t \sum_s q_t(s) \left((1 - G_{sk})^2 |w_{tk}|^2 + G_{sk} n_k\right)$, and run it on `hissy`
#    with the speech held fixed.
