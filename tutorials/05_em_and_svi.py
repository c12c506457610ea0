# %% [markdown]
# # EM against SVI
#
# **EM needs a derivation for every model, and stochastic variational inference needs none. What does the derivation
# buy?**
#
# A pyroav model is one Pyro program with a guide, and both engines fit it. We check that they climb the same objective,
# race them, and find out by experiment why they end in different places.

# %%
import copy

import matplotlib.pyplot as plt
import numpy as np
import pyro
from IPython.display import Audio, display

import pyroav as pav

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
model = pav.Coupled(pav.Independent(24), audio=pav.Speech(), video=pav.Lips(factors=4, max_shift=2))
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
# ## A race
#
# `pav.fit(model, clips, "svi")` is that loop with a schedule for the learning rate. `compare` runs engines from the
# same starts, scores them on frames that none has seen, and says which differences are more than the luck of a seed.
# We begin with EM as the textbooks give it, with no annealing.

# %%
race = pav.compare(model, enrolment, engines=["em", "svi"], anneal=0, passes=30, progress=False)
print(race)

# %% [markdown]
# ## Why do they end apart?
#
# They climb one objective, so they differ only in which of its many optima they reach. The last finding above is the
# clue. A frame has a thousand dimensions, so one state explains it far better than the next, and its
# responsibilities are 0 and 1. The M-step then fits that state to that frame, which holds it there all the more.
#
# If that is the cause, two things follow. Plain EM should leave most frames where k-means put them. And softer
# responsibilities should free them: *deterministic annealing* raises each state's likelihood to a power $\beta < 1$,
#
# $$q(s_t) \propto p(s_t)\, p(x_t \mid s_t)^\beta,$$
#
# and lets $\beta$ rise to 1. We test both, on the race's training frames and from its first start.

# %%
training = race.fits["em"].posterior.data
start = pav.fit(copy.deepcopy(model), training, passes=0)
fits = {
    "EM, plain": race.fits["em"],
    "SVI": race.fits["svi"],
    "EM, annealed": pav.fit(copy.deepcopy(start.model), training, anneal=36, progress=False),
}


def labels(fit):
    return fit.posterior.probs["state"].argmax(1)


moved = {name: float((labels(fit) != labels(start)).double().mean()) for name, fit in fits.items()}
for name, fit in fits.items():
    gained = fit.bound - fits["EM, plain"].bound
    print(f"{name:13} moved {moved[name]:4.0%} of the frames and ends {gained:+6.2f} nats, in {fit.seconds:.1f} s")

figure, axes = plt.subplots(1, 2, figsize=(10, 3.5), sharey=True, layout="constrained")
pav.plots.bound(fits, "passes", axes[0])
pav.plots.bound(fits, "seconds", axes[1]).set(ylabel="")
ends = [fit.bound for fit in fits.values()]
axes[0].set_ylim(min(ends) - 2 * (max(ends) - min(ends)) - 5, max(ends) + 2)
plt.show()

# %%
best = max(fits, key=lambda name: fits[name].bound)
freed = moved["EM, annealed"] > moved["EM, plain"] and fits["EM, annealed"].bound > fits["EM, plain"].bound
print("Annealing freed frames and raised the bound, as predicted." if freed else "Annealing did not help here.")
print(f"The best optimum was found by: {best}.")

# %% [markdown]
# The thin line is the annealing, during which the bound may fall.
# `pav.fit` anneals a new model by default.
#
# ## Does it reach the ear?
#
# Each fit enhances an unseen take, with the rival as its noise sample.

# %%
noisy, scores = material.noisy(clean, snr_db=0), {}
for name, fit in fits.items():
    sound = pav.enhance(fit.model, noisy, noise=material.rival, progress=False).sound
    scores[name] = pav.datasets.si_sdr(sound.samples[0], clean.waveform)
    print(f"{name}: SI-SDR {scores[name]:.1f} dB")
    display(Audio(sound.samples[0, : 4 * sound.rate], rate=sound.rate))

spread = max(scores.values()) - min(scores.values())
print(f"They lie within {spread:.1f} dB, which is", "too little to hear." if spread < 1 else "enough to hear.")
print(f"Annealed EM took {fits['EM, annealed'].seconds / fits['SVI'].seconds:.0%} of the time of SVI.")

# %% [markdown]
# So the derivation buys speed, a bound that never falls once cold, and no learning rate. SVI buys freedom: priors, and
# models for which nobody has a derivation. The next tutorial uses one and then the other, and
# [a later one](10_uncertainty.py) asks how sure a fit is. See also [the engines](../docs/engines.md).
#
# ## Try it
#
# 1. In the stock Pyro loop, set the learning rate to 0.1 and to 0.0001.
# 2. Run the race with `anneal=20`, which anneals SVI too, and read the findings again.
# 3. Replace the annealing by `restarts=5`, and then by `split_merge=20`. Compare the bounds and the times.
