# %% [markdown]
# # A VAE with NMF noise, and a paper's table
#
# **Does a neural model of speech beat the paper's 32 states? And do the lips still help it?**
#
# Leglaive, Girin and Horaud (2018) replace the discrete state with a variational autoencoder, and learn the noise on
# the recording itself, by non-negative matrix factorisation. Sadeghi et al. (2020) let the lips inform the VAE's code.
# We build that in three steps, and then test it as a paper would.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pyro
import pyro.distributions as dist
import torch
from IPython.display import Audio, display
from pyro.nn import PyroParam
from torch import nn

import pyroav as pav

SOURCE = None  # the synthetic talker; or "me.mp4", or "grid/s1"

material = pav.load_material(SOURCE)
enrolment, test = material.enrolment, material.test
print(material)

BINS, CODE, HIDDEN, RANK, LIPS = 513, 16, 128, 2, (6, 9)
PASSES = 35
positive = dist.constraints.positive
torch.manual_seed(0)

# %% [markdown]
# ## 1. Speech from a code
#
# The paper's model looks up a spectrum of variances by its state. Here a decoder computes one from a code $z_t$:
#
# $$z_t \sim \mathcal N(0, I), \qquad w_{tk} \mid z_t \sim \mathcal{CN}\big(0,\; g\, a_k(z_t)\big).$$
#
# The posterior over $z_t$ has no closed form, so the guide is an encoder, and `fit` follows gradients. There is one
# state, which does nothing.


# %%
class SpeechVae(pav.Stream):
    def declare(self, states):
        self.encoder = nn.Sequential(nn.Linear(BINS, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, CODE))
        self.decoder = nn.Sequential(nn.Linear(CODE, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, BINS))
        self.code_scale = PyroParam(torch.full((CODE,), 0.2), positive)
        self.gain = PyroParam(torch.tensor(1.0), positive)
        self.register_buffer("typical", torch.ones(BINS))  # the mean spectrum, so that the networks work near zero

    def observe(self, recording):
        return recording.spectrum

    def initialise(self, observed, belief):
        self.typical = observed.abs().square().mean(0) + 1e-12

    def encode(self, observed):
        return self.encoder((observed.abs().square() / (self.gain * self.typical) + 0.01).log() / 4)

    def variance(self, code):
        return self.gain * self.typical * (2 * self.decoder(code)).exp()

    def model(self, observed, state):
        code = pyro.sample("code", dist.Normal(self.gain.new_zeros(CODE), 1.0).to_event(1))
        return pyro.sample("observed", pav.ComplexNormal(0.0, self.variance(code)).to_event(1), obs=observed)

    def guide(self, observed, state):
        pyro.sample("code", dist.Normal(self.encode(observed), self.code_scale).to_event(1))


def fitted(stream, passes=PASSES):
    """By Adam, on minibatches of single frames."""
    model, adam = pav.Coupled(pav.Independent(1), audio=stream), pyro.optim.Adam({"lr": 3e-3, "betas": (0.9, 0.99)})
    return pav.fit(model, enrolment, "svi", passes=passes, optimiser=adam, block=1).model


def show(panels):
    """Power spectrograms of the first four seconds, on one scale."""
    figure, axes = plt.subplots(len(panels), figsize=(10, 1.8 * len(panels)), sharex=True, layout="constrained")
    levels = {title: 10 * (power[:200].detach() + 1e-20).log10().T for title, power in panels.items()}
    top = float(next(iter(levels.values())).max())
    for ax, (title, level) in zip(axes, levels.items(), strict=True):
        image = ax.imshow(level, "magma", vmin=top - 70, vmax=top, origin="lower", aspect="auto", extent=(0, 4, 0, 8))
        ax.set(title=title, ylabel="kHz")
    axes[-1].set(xlabel="Time (s)")
    figure.colorbar(image, ax=axes, label="Power (dB)", pad=0.01)
    plt.show()


vae = fitted(SpeechVae(), passes=20).audio
decoded = vae.variance(vae.encode(test.spectrum))
show({"Speech that it has not heard": test.spectrum.abs().square(), "Its variance, through 16 numbers": decoded})

# %% [markdown]
# ## 2. Noise that is learned on the spot
#
# The noise's variance is a sum of a few spectra $b_r$, each with an activation $h_{tr}$ on every frame. Independent
# complex Gaussians add their variances, and the posterior mean of the speech is a Wiener filter:
#
# $$w_{tk} \sim \mathcal{CN}\Big(0,\; g\, a_k(z_t) + \sum_r h_{tr} b_{rk}\Big), \qquad
# \text{mask}_{tk} = \frac{g\, a_k(z_t)}{g\, a_k(z_t) + \sum_r h_{tr} b_{rk}}.$$
#
# `Superposition` says the first, and gives `enhance` the second. `environment` names what `enhance` may refit on a
# recording, from the start that `calibrate` gives it. A `PerFrame` input is a parameter with a row for each frame.
#
# The rank is low on purpose. With many spectra, the noise can explain the speech better than a briefly trained VAE
# does, and takes it.


# %%
class InNmfNoise(SpeechVae):
    environment = ("gain", "spectra")
    adaptation_passes = 5
    trust = 1.0  # in the likelihood

    def declare(self, states):
        super().declare(states)
        self.spectra = PyroParam(torch.full((RANK, BINS), 1e-3), positive)
        self.inputs = {
            "activations": pav.PerFrame(torch.ones(RANK), positive),
            "correction": pav.PerFrame(torch.zeros(CODE)),  # of the encoder, which has never heard noise
        }

    def initialise(self, observed, belief):
        super().initialise(observed, belief)
        self.spectra = 1e-4 * self.typical

    def calibrate(self, observed, belief, sample):
        half = observed.abs().square().mean(0) / 2 + 1e-12  # start with half of the power in each source
        self.gain = half.sum() / self.typical.sum()
        self.spectra = half * (0.5 + torch.rand(RANK, BINS)) / RANK
        self.trust = 0.1  # bins are far from independent, and would drown the prior

    def emit(self, observed, prior_mean, activations):
        code = pyro.sample("code", dist.Normal(prior_mean, 1.0).to_event(1))
        mixture = pav.Superposition(speech=self.variance(code), noise=activations @ self.spectra)
        with pyro.poutine.scale(scale=self.trust):
            return pyro.sample("observed", mixture.to_event(1), obs=observed)

    def model(self, observed, state, activations):
        return self.emit(observed, self.gain.new_zeros(CODE), activations)

    def guide(self, observed, state, correction):
        pyro.sample("code", dist.Normal(self.encode(observed) + correction, self.code_scale).to_event(1))


audio_only = fitted(InNmfNoise())

rate = test.sound.rate
hiss = pav.Recording(pav.Sound(0.1 * np.random.default_rng(0).standard_normal(10 * rate), rate), name="hiss")
clean = test.excerpt(end=4)
noisy = clean.with_sound(pav.Sound(pav.datasets.mix(clean.waveform, hiss.waveform, 0), rate))
enhanced, power = pav.enhance(audio_only, noisy), noisy.spectrum.abs().square()
show({"In hiss": power} | {f"Taken for {name}": mask**2 * power for name, mask in enhanced.masks.items()})
gained = pav.datasets.si_sdr_gain(enhanced.sound.samples[0], noisy.waveform, clean.waveform)
print(f"SI-SDR gained on this one mixture: {gained:+.1f} dB")

# %% [markdown]
# ## 3. The lips move the prior
#
# A decoder that can make our talker's voice can make much of a rival's too, and the sound alone does not say which to
# keep. So the lips set the mean of the code: $z_t \mid v_t \sim \mathcal N(W v_t + c,\, I)$. They are a `Given` input,
# which the model conditions on and does not explain. The gallery's
# [`av_vae_nmf.py`](../models/av_vae_nmf.py) is this model as one class, with a rank of 8.


# %%
class WithLips(InNmfNoise):
    def declare(self, states):
        super().declare(states)
        self.inputs = {**self.inputs, "lips": pav.Given((LIPS[0] * LIPS[1],), fill=0.0)}
        self.prior_mean = nn.Linear(LIPS[0] * LIPS[1], CODE)

    def observe(self, recording):
        lips = recording.small_lips(LIPS)
        return {"observed": recording.spectrum, "lips": None if lips is None else lips - lips.nanmean(0)}

    def model(self, observed, state, lips, activations):
        return self.emit(observed, self.prior_mean(lips), activations)


audio_visual = fitted(WithLips())

# %% [markdown]
# ## 4. The table
#
# One mixture proves little. A [manifest](../docs/manifests.md) lists many: here four test clips, each in hiss and with
# the rival. It is usually a CSV file of paths, with many talkers. `benchmark` adds the mixture itself, a classical
# enhancer and an oracle. Given an `enrolment` column, it would also fit new models to each talker.

# %%
edges = np.linspace(0, test.duration, 5)
clips = [test.excerpt(edges[number], edges[number + 1]) for number in range(4)]
manifest = [
    {"name": f"{kind}-{number}", "video": clip, "interference": sound, "snr": 0, "kind": kind}
    for number, clip in enumerate(clips)
    for kind, sound in {"hiss": hiss, "rival": material.rival}.items()
]
paper = pav.fit(pav.preset("paper"), enrolment, passes=20).model
systems = {"paper": paper, "vae": audio_only, "av-vae": audio_visual}
result = pav.benchmark(manifest, systems, "vae-benchmark", by="kind")
assert not result.failures
print(result)

# %%
names = [name for name in result.systems if name != "mixture"]
figure, axes = plt.subplots(1, 2, figsize=(10, 3), sharey=True, layout="constrained")
for ax, (measure, label) in zip(axes, {"si_sdr": "SI-SDR gained (dB)", "estoi": "ESTOI gained"}.items(), strict=True):
    for kind, offset, marker in zip(result.groups, (-0.12, 0.12), "os", strict=True):
        mean, _, high = np.array([result.difference(name, measure, group=kind) for name in names]).T
        ax.errorbar(mean, np.arange(len(names)) + offset, xerr=high - mean, fmt=marker, label=kind)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set(xlabel=label)
axes[0].set_yticks(range(len(names)), names)
axes[0].invert_yaxis()
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
plt.show()

# %% [markdown]
# ## 5. The answers
#
# Two bars that overlap can hide a sure difference, because a hard clip is hard for both systems. So we take differences
# clip by clip, and believe one only if its interval leaves out zero.

# %%
questions = {
    "Does the VAE with lips beat the paper's model?": ("av-vae", "paper"),
    "Do the lips help the VAE?": ("av-vae", "vae"),
    "Does it beat the classical enhancer, which needs no training?": ("av-vae", "log-mmse"),
}
for question, (system, baseline) in questions.items():
    print(question)
    for kind, where in {"hiss": "In hiss", "rival": "With the rival"}.items():
        mean, low, high = result.difference(system, "si_sdr", baseline, kind)
        answer = "yes" if low > 0 else "no, it is worse" if high < 0 else "these clips cannot tell"
        print(f"  {where}, {answer}: {mean:+.1f} dB of SI-SDR, with an interval from {low:+.1f} to {high:+.1f}.")

# %%
for name, folder in {"Noisy": "mixtures", "paper": "outputs/paper", "av-vae": "outputs/av-vae"}.items():
    print(name)
    display(Audio(pav.load(result.folder / folder / "rival-0.wav").waveform, rate=rate))

# %% [markdown]
# These intervals are over four clips of one talker and one fit of each model, so they speak for nobody else. With
# a `talker` column they are over talkers. The folder `vae-benchmark` holds the tables in Markdown and LaTeX, every
# file's scores, and `report.html`, a page on which to hear the worst, median and best mixture.
#
# ## Try it
#
# 1. Set `RANK` to 1 and to 32, and see which kind of interference gains from more spectra.
# 2. Raise `PASSES`, which is cut short here to keep the tutorial quick. See which answers change.
# 3. Add `"network": "unenrolled"` to `systems`, to see what the pretrained network does with no enrolment.
