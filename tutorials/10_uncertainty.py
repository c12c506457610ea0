# %% [markdown]
# # Uncertainty, and how many states
#
# **A model with more states always fits better. How many should we keep, what does the best one still get wrong, and
# how sure are its parameters?**
#
# We choose between point estimates by cross-validation, criticise the winner with draws from it, and then give a small
# model a full posterior, which [ArviZ](https://python.arviz.org) can check and compare.

# %%
import copy
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pyro.distributions as dist
import torch
from IPython.display import display
from scipy import stats

import pyroav as pav

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # ArviZ 0.23 announces its successor
    import arviz as az
warnings.filterwarnings("ignore", "The inplace keyword")  # which it gives to pandas

SOURCE = None  # the synthetic talker; or "me.mp4", or "grid/s1"

material = pav.load_material(SOURCE, seconds=30)
enrolment = material.enrolment
print(material)

# %% [markdown]
# ## How many states?
#
# The likelihood of the training frames cannot say, since a spare state can always learn a few of them by heart. We need
# frames that the fit has not seen. Neighbouring frames are nearly copies, so `cross_validate` holds out *blocks* of
# about 2 s. It deals them into five folds, and fits each model five times, each without one fold.
#
# Some blocks are easy for every model. So it takes the difference $d_b$ between two models on each of the $B$ blocks,
# and the standard error of their mean, $\operatorname{sd}(d_b) / \sqrt B$.

# %%
sizes = [4, 8, 16, 32, 64, 128, 256]
models = {size: pav.Coupled(pav.Independent(size), audio=pav.Speech()) for size in sizes}
validated = pav.cross_validate(models, enrolment)
print(validated)

fits = {size: pav.fit(model, enrolment) for size, model in models.items()}
best, by_training = validated.best, max(sizes, key=lambda size: fits[size].bound)
gaps = [validated.difference(size) for size in sizes]

figure, ax = plt.subplots(figsize=(8, 3.6), layout="constrained")
ax.plot(sizes, [fits[size].bound - fits[best].bound for size in sizes], "s--", color="0.5", label="Training frames")
reach = [gap.high - gap.mean for gap in gaps]
ax.errorbar(sizes, [gap.mean for gap in gaps], reach, fmt="o-", capsize=3, label="Held out, with 95% intervals")
ax.set(xscale="log", xlabel="States", ylabel=f"Nats per frame, less that of {best} states")
ax.set_xticks(sizes, sizes)
ax.minorticks_off()
ax.legend()
plt.show()

print(f"The training frames prefer {by_training} states, and the held-out ones {best}.")
print(f"Keep {min(validated.contenders)}: the fewest that these data cannot tell from the best.")

# %% [markdown]
# Can `az.loo` do that without refitting? It leaves a frame out by *reweighting draws* of the parameters $\theta$:
#
# $$p(y_t \mid y_{-t}) = 1 \Big/ \mathbb E_{\theta \mid y}\left[\frac{1}{p(y_t \mid y_{-t}, \theta)}\right].$$
#
# EM gives one $\theta$. The right side is then the training likelihood, which is the grey curve above. So pyroav
# exports no log likelihood for such a fit. `az.compare` takes the cross-validation instead.

# %%
print(f"No, because {fits[best].why_no_loo[0]}.")
display(az.compare(validated.to_arviz(), method="pseudo-BMA")[["rank", "elpd_diff", "dse"]].round())

# %% [markdown]
# These are totals, not nats per frame.
#
# ## What does the best model get wrong?
#
# A score ranks models, but does not say what they all miss. For that, draw new data from the fitted model and put it
# beside the real thing: a *posterior predictive check*. Any fit exports such draws.

# %%
exported = fits[best].to_arviz(draws=1)
spectra = {
    "Observed": exported.observed_data["audio"],  # frame, bin, and real or imaginary part
    "Drawn from the model": exported.posterior_predictive["audio"].isel(chain=0, draw=0),
}
loudness = {name: 10 * np.log10((x**2).sum("part") + 1e-12).mean("audio_bins").values for name, x in spectra.items()}

figure, ax = plt.subplots(figsize=(10, 3), layout="constrained")
for name, values in loudness.items():
    ax.plot(enrolment.times[:200], values[:200], label=name)
ax.set(xlabel="Time (s)", ylabel="Mean level of the bins (dB)", xmargin=0)
figure.legend(loc="outside upper right", ncols=2, frameon=False)
plt.show()

states = exported.posterior["state"].values[0, 0]
real, drawn = (np.std([x - v[states == s].mean() for x, s in zip(v, states, strict=True)]) for v in loudness.values())
print(f"Within a state the real level varies by {real:.1f} dB, and the model's by {drawn:.1f} dB.")
if real > 2 * drawn:
    print("So real loudness glides, while the model's steps. The gallery's frame_gain.py gives each frame a level.")
else:
    print("So this check finds no fault with its loudness.")

# %% [markdown]
# ## How sure are the parameters?
#
# Give *every* parameter a prior, and the fit has a posterior from which a frame can be left out. Sampling is slow, so
# we take a tiny model, of the level $x$ of every tenth frame in standard units:
#
# $$\pi \sim \text{Dirichlet}(2), \quad \mu_s \sim \mathcal N(0, 2^2), \quad \log \sigma^2 \sim \mathcal N(-1, 2^2),
# \qquad s \sim \text{Categorical}(\pi), \quad x \mid s \sim \mathcal N(\mu_s, \sigma^2).$$
#
# EM finds a start. From there SVI fits a Gaussian posterior, which is quick, and NUTS samples the true one.

# %%
amplitude = material.whole.spectrum[::10].abs()
level = (amplitude + 0.01 * amplitude.mean()).log().mean(1, keepdim=True)
levels = {"level": (level - level.mean()) / level.std()}


def tiny(states):
    model = pav.Coupled(pav.Independent(states), level=pav.Features(1))
    pav.fit(model, levels, "em", tolerance=1e-6)
    model.set_prior("level.mean", dist.Normal(0.0, 2.0))
    model.set_prior("level.variance", dist.LogNormal(-1.0, 2.0))
    if states > 1:
        model.set_prior("state.probs", dist.Dirichlet(torch.full((states,), 2.0)))
    return model


def variational(model):
    return pav.fit(model, levels, "svi", variational=True, passes=200, batch_size=1000, learning_rate=0.05)


start = tiny(3)
by_svi = variational(copy.deepcopy(start))
by_nuts = pav.sample_parameters(copy.deepcopy(start), levels, draws=150, warmup=80, progress=False)
sampled = by_nuts.to_arviz()

summary = az.summary(sampled, var_names=["level.mean", "level.variance", "state.probs"], round_to=3)
display(summary[["mean", "sd", "ess_bulk", "r_hat"]])

bfmi = az.bfmi(sampled)
bfmi = np.min(bfmi if isinstance(bfmi, np.ndarray) else bfmi["energy"].values)  # ArviZ 0.23, or 1.x
r_hat, divergences = summary["r_hat"].max(), int(sampled.sample_stats["diverging"].sum())
healthy = r_hat < 1.05 and bfmi > 0.3 and not divergences
print(f"The worst R-hat is {r_hat:.2f}, the least BFMI {bfmi:.2f}, and {divergences} transitions diverged.")
print("The chains look sound, if short." if healthy else "Do not trust these chains yet: raise warmup and draws.")

# %% [markdown]
# We can check the width by hand. If the states were known, a mean of $N_s$ frames would have the standard error
# $\sigma / \sqrt{N_s}$. Doubt about the states adds to that.

# %%
point = start.level.mean.detach()[:, 0]
error = start.level.variance.detach().sqrt() / start.infer(levels).probs["state"].sum(0).sqrt()
draws = {name: fit.draws["level.mean"].reshape(-1, 3) for name, fit in {"SVI": by_svi, "NUTS": by_nuts}.items()}

figure, axes = plt.subplots(1, 3, figsize=(10, 3), layout="constrained")
for ax, state, title in zip(axes, point.argsort(), ("Quiet state", "Middle state", "Loud state"), strict=True):
    grid = point[state] + torch.linspace(-4, 4, 100) * draws["NUTS"][:, state].std()
    for name, values in draws.items():
        ax.hist(values[:, state], grid[::4], density=True, alpha=0.5, label=name)
    ax.plot(grid, stats.norm.pdf(grid, point[state], error[state]), "k", label="EM, as if the states were known")
    ax.set(title=title, xlabel=r"$\mu_s$", yticks=[])
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
plt.show()

width = draws["NUTS"].std(0)
print(f"NUTS knows each mean to within {width.min():.2f} to {width.max():.2f} standard units.")
for name, other in {"the formula": error, "SVI": draws["SVI"].std(0)}.items():
    print(f"The widths from {name} are {(other / width).min():.0%} to {(other / width).max():.0%} of those.")

# %% [markdown]
# ## Leave-one-out, where it is valid
#
# Nothing is a point estimate now, so the exports have a log likelihood, and `az.compare` can rank them unaided. Its
# effective number of parameters is a check: it should be near the true count, which is $2S$ for $S$ states.

# %%
posteriors = {f"{states} by SVI": variational(tiny(states)).to_arviz() for states in (1, 2)}
posteriors |= {"3 by SVI": by_svi.to_arviz(), "3 by NUTS": sampled}
table = az.compare(posteriors).rename(columns={"elpd_loo": "elpd", "p_loo": "p"})  # 0.23's names, to those of 1.x
display(table[["elpd", "p", "elpd_diff", "dse"]].round(1))

close = table.index[table["elpd_diff"].abs() <= np.maximum(2 * table["dse"], 4)]
print(f"LOO prefers {table.index[0]}. Within 4 nats or two standard errors: {', '.join(close[1:]) or 'no other'}.")
print(f"NUTS's three states have {table['p']['3 by NUTS']:.1f} effective parameters, against a count of 6.")

# %% [markdown]
# The best of a few models may still be a poor one. Is it calibrated? The *LOO-PIT* of a frame is the probability of a
# lower level, as predicted without that frame. Under a true model these values are uniform.

# %%
figure, ax = plt.subplots(figsize=(8, 3.2), layout="constrained")
band = stats.kstwo.ppf(0.95, len(level))
ax.axhspan(-band, band, color="0.92", label="95% of uniform samples stay within")
for name in ("1 by SVI", "3 by NUTS"):
    export = posteriors[name]
    pit = az.loo_pit(export, y="level") if az.__version__.startswith("0.") else az.loo_pit(export)["level"]
    pit = np.sort(np.ravel(pit))
    ax.plot(pit, np.arange(1, len(pit) + 1) / len(pit) - pit, label=name)
    p = stats.kstest(pit, "uniform").pvalue
    print(f"{name}: {'not calibrated' if p < 0.05 else 'no sign of miscalibration'} (Kolmogorov-Smirnov p = {p:.1g}).")
ax.set(xlabel="LOO-PIT", ylabel="Empirical less uniform CDF", xlim=(0, 1))
figure.legend(loc="outside upper right", ncols=3, frameon=False)
plt.show()

# %% [markdown]
# A cliff in a curve is a crowd of frames at one level, such as the pauses, which a shared $\sigma$ cannot describe.
#
# LOO and this band both take the frames to be independent. That is why we kept only one in ten, and even those are
# somewhat alike. For a whole recording, cross-validate by blocks. [The ArviZ page](../docs/arviz.md) lists what each
# route needs.
#
# ## Try it
#
# 1. Cross-validate with `block=1, gap=0`, which holds out single frames, and watch the intervals shrink and the larger
#    models gain.
# 2. Add `pav.Markov` models of the same sizes to the same table.
# 3. Remove the prior on `state.probs`, and print the fit to see why `az.compare` then refuses it.
