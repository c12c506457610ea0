# %% [markdown]
# # EM against SVI
#
# **EM needs a derivation for every model, and stochastic variational inference needs none. What does the derivation
# buy?**
#
# A pyroav model is one Pyro program with a guide, and both engines fit it. We check that they climb the same objective,
# race them, and then use ArviZ to ask two things that a race cannot: is the model any good, and how sure are its
# parameters?

# %%
import copy
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pyro
import pyro.distributions as dist
import torch
from IPython.display import Audio, display

import pyroav as pav

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # ArviZ 0.23 announces its successor
    import arviz as az

SOURCE = None  # the synthetic talker; or "me.mp4", or "grid/s1"

material = pav.load_material(SOURCE, seconds=24)
enrolment, clean = material.enrolment, material.test
print(material)

# %% [markdown]
# ## One objective
#
# For data $x$, latent variables $z$ and parameters $\theta$, any *guide* $q(z)$ gives a lower bound on the evidence:
#
# $$\mathcal L(q, \theta) = \mathbb E_q[\log p_\theta(x, z) - \log q(z)]
# = \log p_\theta(x) - \operatorname{KL}\big(q(z) \,\Vert\, p_\theta(z \mid x)\big).$$
#
# EM computes $\mathcal L$ in closed form. Pyro estimates it by running the two programs, summing over the discrete
# variables and drawing the rest. This guide is exact for the continuous variables given the discrete ones, so the
# quantity in brackets is the same for every draw, and the two numbers should agree to rounding.

# %%
model = pav.Coupled(pav.Independent(8), audio=pav.Speech(), video=pav.Lips(factors=4))
start = pav.fit(copy.deepcopy(model), enrolment, passes=0).model  # k-means, and no learning yet

precise = copy.deepcopy(start).double()
few = precise.frames(enrolment.excerpt(1, 2))
elbo = pyro.infer.TraceEnum_ELBO(max_plate_nesting=1)
by_pyro = [-elbo.loss(precise.model, precise.guide, few) / len(few) for _ in range(3)]
closed_form = precise.infer(few).bound

np.testing.assert_allclose(by_pyro, closed_form, rtol=1e-7)
print(f"Closed form: {closed_form:.4f} nats per frame. Three draws by Pyro:", *(f"{x:.4f}" for x in by_pyro))

# %% [markdown]
# ## Two ways up
#
# With $q$ held, EM jumps to the best parameters. SVI takes a small step along a gradient from a minibatch $B$ of the
# $T$ frames:
#
# $$\text{EM:} \quad \theta \leftarrow \arg\max_\theta \mathcal L(q, \theta), \qquad\qquad
# \text{SVI:} \quad \theta \leftarrow \theta + \rho\, \frac{T}{|B|} \sum_{t \in B} \nabla_\theta \mathcal L_t.$$
#
# SVI needs nothing from pyroav but the two programs. This is stock Pyro:

# %%
pyro.set_rng_seed(0)
mine = copy.deepcopy(start)
data = mine.frames(enrolment)
svi = pyro.infer.SVI(mine.model, mine.guide, pyro.optim.Adam({"lr": 0.003}), elbo)

bounds = [mine.infer(data).bound]
with mine.frozen(mine.environment):  # clean speech says nothing about the noise
    for _ in range(3):
        for batch in data.batches(128):
            svi.step(batch)
        bounds.append(mine.infer(data).bound)
assert bounds[-1] > bounds[0]
print("The bound after each pass:", *(f"{bound:.1f}" for bound in bounds))

# %% [markdown]
# `pav.fit(model, clips, "svi")` is that loop with a schedule for the learning rate. `compare` runs several engines from
# one start, and scores them on frames that none has seen. *Stepwise* EM lies between the two: closed-form updates, but
# on minibatches.

# %%
comparison = pav.compare(model, enrolment, engines=["em", "stepwise", "svi"])
print(comparison)

figure, axes = plt.subplots(1, 2, figsize=(10, 3.5), sharey=True, layout="constrained")
pav.plots.bound(comparison.fits, "passes", axes[0])
pav.plots.bound(comparison.fits, "seconds", axes[1]).set(ylabel="")
plt.show()

# %% [markdown]
# EM's curve never falls, and each of its passes is cheap. That does not make its optimum the best: the noise of
# minibatches can shake a fit out of a poor one. Does the difference reach the ear? Both fits get the rival as a noise
# sample.

# %%
noisy = material.noisy(clean, snr_db=0)
for engine in ("em", "svi"):
    sound = pav.enhance(comparison.fits[engine].model, noisy, noise=material.rival).sound
    print(f"Fitted by {engine}: SI-SDR {pav.datasets.si_sdr(sound.samples[0], clean.waveform):.1f} dB")
    display(Audio(sound.samples[0, : 4 * sound.rate], rate=sound.rate))

# %% [markdown]
# ## Is the model any good?
#
# A bound ranks fits, but does not say what they all get wrong. For that, draw new data from the fitted model and put it
# beside the real thing: a *posterior predictive check*. Any fit exports to ArviZ, with such draws included.

# %%
exported = comparison.fits["em"].to_arviz(draws=1)
observed = exported.observed_data["audio"]  # frame, bin, and real or imaginary part
replica = exported.posterior_predictive["audio"].isel(chain=0, draw=0)

figure, ax = plt.subplots(figsize=(10, 3), layout="constrained")
for name, spectra in {"Observed": observed, "Drawn from the model": replica}.items():
    level = 10 * np.log10((spectra**2).sum("part") + 1e-12).mean("audio_bins")
    ax.plot(np.arange(250) / enrolment.front_end.frame_rate, level[:250], label=name)
ax.set(xlabel="Time in the training frames (s)", ylabel="Mean level of the bins (dB)", xmargin=0)
figure.legend(loc="outside upper right", ncols=2, frameon=False)
plt.show()

# %% [markdown]
# Real loudness glides, while the model's jumps between a few levels, one for each state. No engine can mend that. It
# takes a better model, such as the gallery's `frame_gain.py`, which gives every frame a level of its own.
#
# ## How sure are the parameters?
#
# So far $\theta$ has been a point. Give a parameter a prior, and SVI can fit a Gaussian posterior to it, which NUTS can
# check. NUTS is slow, so we take a tiny model: the level $x$ of every fifth frame, in standard units, with a quiet
# state and a loud one.
#
# $$\mu_s \sim \mathcal N(0, 2^2), \qquad s \sim \text{Categorical}(\pi), \qquad
# x \mid s \sim \mathcal N(\mu_s, \sigma^2).$$

# %%
amplitude = enrolment.spectrum[::5].abs()
level = (amplitude + 0.01 * amplitude.mean()).log().mean(1, keepdim=True)
levels = {"level": (level - level.mean()) / level.std()}

tiny = pav.Coupled(pav.Independent(2), level=pav.Features(1))
by_em = pav.fit(tiny, levels, "em", tolerance=1e-6)
point, spread = tiny.level.mean.detach()[:, 0].clone(), tiny.level.variance.detach().sqrt()

tiny.set_prior("level.mean", dist.Normal(0.0, 2.0))
held = ["state", "level.variance"]
fits = {
    "SVI": pav.fit(copy.deepcopy(tiny), levels, "svi", variational=True, frozen=held, passes=300, batch_size=1000),
    "NUTS": pav.sample_parameters(copy.deepcopy(tiny), levels, draws=200, warmup=60, chains=2, progress=False),
}
posteriors = {name: fit.to_arviz() for name, fit in fits.items()}
display(az.summary(posteriors["NUTS"], var_names=["level.mean"]))

# %% [markdown]
# An `r_hat` near 1 says that the chains agree. We can check the width by hand as well. If the states were known, a mean
# of $N_s$ frames would have the standard error $\sigma / \sqrt{N_s}$. Doubt about the states can only add to that.

# %%
error = spread / by_em.posterior.probs["state"].sum(0).sqrt()
draws = {name: torch.tensor(tree.posterior["level.mean"].values).view(-1, 2) for name, tree in posteriors.items()}
assert (draws["NUTS"].std(0) > 0.75 * error).all()
assert ((draws["NUTS"].mean(0) - point).abs() < draws["NUTS"].std(0)).all()

figure, axes = plt.subplots(1, 2, figsize=(10, 3.2), layout="constrained")
for ax, state, title in zip(axes, point.argsort(), ("The quiet state", "The loud state"), strict=True):
    grid = point[state] + torch.linspace(-5, 5, 100) * error[state]
    for name, values in draws.items():
        ax.hist(values[:, state], grid[::3], density=True, alpha=0.5, label=name)
    ax.plot(
        grid, dist.Normal(point[state], error[state]).log_prob(grid).exp(), "k", label="EM, with its standard error"
    )
    ax.set(title=title, xlabel=r"$\mu_s$", yticks=[])
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
plt.show()

# %% [markdown]
# So the derivation buys speed, a bound that never falls, and no learning rate. SVI buys freedom: priors, and models for
# which nobody has a derivation. The next tutorial uses one and then the other. See also
# [the engines](../docs/engines.md) and [ArviZ](../docs/arviz.md).
#
# ## Try it
#
# 1. In the stock Pyro loop, set the learning rate to 0.1 and to 0.0001. What is EM's equivalent of that choice?
# 2. Run `compare` with `seed=1` and `seed=2`. Is the gap between engines larger than the gap between starts?
# 3. Give the tiny model three states, and compare it with two by `az.compare`. Why is leaving out one frame of speech
#    too kind to a model?
