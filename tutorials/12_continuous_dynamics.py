# %% [markdown]
# # Continuous dynamics
#
# **Lips glide from one shape to the next. What does a model gain by knowing that, and does it help to have several ways
# of moving?**
#
# We give the lips a continuous state with linear dynamics, check the library against a Kalman filter of our own, and
# use it to see through a gap. Then we let a discrete state switch the dynamics, and score all of it on held-out frames.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroParam

import pyroav as pav

SOURCE = None  # the synthetic talker; or "me.mp4", or "grid/s1"

material = pav.load_material(SOURCE, seconds=36)
print(material)

# %% [markdown]
# ## One row for each picture
#
# A recording has 50 frames a second, and most cameras give fewer pictures. Frames that share a picture are no real
# steps, and a model of motion would learn from them, so we keep one frame for each picture.

# %%
SIZE, FACTORS = (8, 12), 4
PIXELS = SIZE[0] * SIZE[1]


def once_per_picture(recording):
    return np.unique(recording.mouths.nearest(recording.times)[0], return_index=True)[1]


train, test = (clip.small_lips(SIZE)[once_per_picture(clip)].double() for clip in (material.enrolment, material.test))
times = material.test.times[once_per_picture(material.test)]
step = float(np.diff(times).mean())
print(f"{len(train)} pictures of {PIXELS} pixels to learn from, {1000 * step:.0f} ms apart.")

# %% [markdown]
# ## A linear dynamical system
#
# A few numbers $z_t$ draw the picture $y_t$, and each $z_t$ follows from the one before:
#
# $$z_t \mid z_{t-1} \sim \mathcal N(A z_{t-1} + b,\ Q), \qquad y_t \mid z_t \sim \mathcal N(\mu + C z_t,\ R).$$
#
# `pav.LinearGaussian` is the first half, and we write the second. The mean is linear in $z$, so the library derives
# Kalman smoothing and every M-step. With $A$ held at zero the same model is factor analysis, which is our baseline.


# %%
class Shapes(pav.Stream):
    def __init__(self, switching=False):
        super().__init__()
        self.switching = switching

    def declare(self, states):
        self.shape = pav.LinearGaussian(FACTORS, self.switching, pseudocounts=10 if self.switching else 1)
        self.mean = PyroParam(torch.zeros(PIXELS))
        self.loadings = PyroParam(0.3 * torch.randn(FACTORS, PIXELS))
        self.scale = PyroParam(torch.ones(PIXELS), dist.constraints.positive)

    def model(self, observed, state, shape):
        image = dist.Normal(self.mean + shape @ self.loadings, self.scale)
        return pyro.sample("observed", image.to_event(1), obs=observed)


def build(regimes=1, dynamics=True):
    torch.manual_seed(0)
    state = pav.Markov(regimes) if regimes > 1 else pav.Independent(1)
    model = pav.Coupled(state, lips=Shapes(switching=regimes > 1)).double()
    if not dynamics:
        model.lips.shape.dynamics = 0.0
        model.freeze("lips.shape.dynamics")
    return model


static, linear = build(dynamics=False), build()
for model in (static, linear):
    pav.fit(model, {"lips": train}, "em", passes=25)
    model.requires_grad_(False)

A, b, Q = (getattr(linear.lips.shape, name)[0] for name in ("dynamics", "drift", "noise"))
memory = -1000 * step / torch.linalg.eigvals(A).abs().log()
print(f"By the eigenvalues of A, a shape fades in {memory.min():.0f} to {memory.max():.0f} ms.")

# %% [markdown]
# ## The Kalman filter by hand
#
# Keep a Gaussian belief $\mathcal N(m, P)$ about $z_t$. Each picture corrects it, and the dynamics carry it forward:
#
# $$S = C P C^\top + R, \quad K = P C^\top S^{-1}, \qquad m \leftarrow m + K (y_t - \mu - C m), \quad
# P \leftarrow P - K C P,$$
#
# $$m \leftarrow A m + b, \qquad P \leftarrow A P A^\top + Q.$$
#
# The likelihood is the product of the predictions $\mathcal N(y_t;\ \mu + C m, S)$. A missing picture skips the
# correction. The library has no such loop over frames, but it must arrive at the same number.

# %%
mu, C, R = linear.lips.mean, linear.lips.loadings.T, linear.lips.scale.square().diag()
m, P, total = torch.zeros(FACTORS).double(), torch.eye(FACTORS).double(), 0.0
for y in test:
    if not y.isnan().any():
        S = C @ P @ C.T + R
        total += dist.MultivariateNormal(mu + C @ m, S).log_prob(y).item()
        K = torch.linalg.solve(S, C @ P).T
        m, P = m + K @ (y - mu - C @ m), P - K @ C @ P
    m, P = A @ m + b, A @ P @ A.T + Q

posterior = linear.infer({"lips": test})
np.testing.assert_allclose(total / len(test), posterior.bound, rtol=1e-6)
print(f"By hand: {total / len(test):.4f} nats per picture. The library: {posterior.bound:.4f}.")

# %% [markdown]
# ## How long a gap can it bridge?
#
# We hide a few pictures in every 25. The *smoother* uses the pictures on both sides of a gap, and says how unsure it
# is. Factor analysis can only offer the mean mouth. A harder rival is a straight line between the gap's two ends.

# %%
index, visible = torch.arange(len(test)), ~test.isnan().any(1)


def with_gaps(model, length):
    """Which pictures are hidden, and the model's belief about z without them."""
    hidden = (index % 25 >= 5) & (index % 25 < 5 + length) & visible
    return hidden, model.infer({"lips": test.masked_fill(hidden[:, None], torch.nan)}).moments["shape"]


lengths, errors = np.array([1, 2, 3, 4, 6, 8, 12, 16]), {"Mean mouth": [], "Straight line": [], "Smoother": []}
for length in lengths:
    for name, model in {"Mean mouth": static, "Smoother": linear}.items():
        hidden, belief = with_gaps(model, length)
        errors[name].append(float((model.lips.mean + belief.mean @ model.lips.loadings - test)[hidden].square().mean()))
    kept = visible & ~hidden
    line = np.stack([np.interp(index[hidden], index[kept], pixel) for pixel in test[kept].T], 1)
    errors["Straight line"].append(np.mean((line - test[hidden].numpy()) ** 2))

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.4), width_ratios=(3, 2), layout="constrained")
hidden, belief = with_gaps(linear, 6)
truth, guess, spread = posterior.moments["shape"].mean[:, 0], belief.mean[:, 0], 2 * belief.variance[:, 0].sqrt()
left.fill_between(times, 0, 1, hidden, step="mid", color="0.92", transform=left.get_xaxis_transform())
left.fill_between(times, guess - spread, guess + spread, color="C2", alpha=0.3, linewidth=0)
left.plot(times, guess, "C2", label="Without the grey pictures, ±2 sd")
left.plot(times, truth, "k.", markersize=4, label="With every picture")
left.set(xlim=(times[0], times[100]), xlabel="Time (s)", ylabel="First element of z")
left.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
for name, values in errors.items():
    right.plot(1000 * step * lengths, values, "o-", markersize=4, label=name)
right.set(xlabel="Gap (ms)", ylabel="Mean squared error of the pixels", ylim=0)
right.legend()
plt.show()

share = np.array(errors["Smoother"]) / errors["Mean mouth"]
bridged = 1000 * step * lengths[np.cumprod(share < 0.5) > 0]
halves = f"gaps of up to {bridged.max():.0f} ms" if len(bridged) else "no gap"
wins = np.less(errors["Smoother"], errors["Straight line"]).sum()
print(f"The smoother halves the mean mouth's error in {halves}, and leaves {share[-1]:.0%} of it in the longest.")
print(f"It beats the straight line at {wins} of the {len(lengths)} lengths. It can draw only {FACTORS} factors.")
covered = ((truth - guess).abs() < spread)[hidden].double().mean()
print(f"Its band holds {covered:.0%} of the hidden values, and should hold 95%.")

# %% [markdown]
# ## Switching between ways of moving
#
# One $Q$ has to serve for a mouth at rest and a mouth that snaps open. A *switching* system lets a Markov state $s_t$
# choose the dynamics:
#
# $$z_t \mid z_{t-1}, s_t \sim \mathcal N(A_{s_t} z_{t-1} + b_{s_t},\ Q_{s_t}).$$
#
# The exact posterior is now a mixture over every path of states. The library approximates it by $q(z)\, q(s)$, and lets
# a Kalman smoother and forward-backward take turns. What do the regimes stand for? The model never hears the sound, so
# we can use that to find out. If the video has cuts, expect one regime to be spent on them.

# %%
switching = build(regimes=3)
pav.fit(switching, {"lips": train}, "em", passes=25)
switching.requires_grad_(False)
switched = switching.infer({"lips": test})

jitter = (switching.lips.shape.noise @ switching.lips.loadings * switching.lips.loadings).sum((1, 2)) / PIXELS
regime = jitter.argsort().argsort()[switched.probs["state"].argmax(1)]  # numbered from the calmest
level = 10 * (material.test.spectrum.abs().square().mean(1) + 1e-10).log10()[once_per_picture(material.test)]

figure, axes = plt.subplots(2, figsize=(10, 4), sharex=True, layout="constrained")
series = {"First element of z": switched.moments["shape"].mean[:, 0], "Sound level (dB)": level}
for ax, (label, values) in zip(axes, series.items(), strict=True):
    ax.plot(times[:150], values[:150], color="0.7", linewidth=1)
    for number, name in enumerate(("Calm", "Middling", "Lively")):
        chosen = (regime == number) & (index < 150)
        ax.plot(times[chosen.numpy()], values[chosen], "os^"[number], markersize=4, label=name)
    ax.set(ylabel=label, xmargin=0.01)
axes[1].set(xlabel="Time (s)")
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False)
plt.show()

for number, (name, size) in enumerate(zip(("Calm", "Middling", "Lively"), jitter.sort().values.sqrt(), strict=True)):
    chosen = (regime == number) & visible
    sound = f"the sound is at {level[chosen].median():.0f} dB" if chosen.any() else "it is unused"
    print(f"{name}: {chosen.double().mean():.0%} of the pictures. Pixels step by {size:.2f} at random, and {sound}.")

# %% [markdown]
# ## Which model is best?
#
# Each model has more parameters than the last, so the training bound would flatter it. We
# [cross-validate](../docs/arviz.md). A switching model's score is only a lower bound, so a win for it is safe, and a
# loss may not be.

# %%
models = {"Factor analysis": build(dynamics=False), "Linear": build(), "2 regimes": build(2), "3 regimes": build(3)}
validated = pav.cross_validate(models, {"lips": train}, folds=4, block=50, method="em", passes=15)
print(validated, end="\n\n")

for change, pair in {"Dynamics": ("Linear", "Factor analysis"), "Three regimes": ("3 regimes", "Linear")}.items():
    gain = validated.difference(*pair)
    verdict = "help" if gain.low > 0 else "score worse" if gain.high < 0 else "make no clear difference"
    print(f"{change} {verdict}: {gain.mean:+.1f} nats per picture ({gain.low:+.1f} to {gain.high:+.1f}).")

# %% [markdown]
# For filling gaps, though, use the linear system: a switching chain starts afresh after missing frames, so that a
# hidden face says nothing about the state.
#
# The gallery joins both ideas to the sound. In [`lds_lips.py`](../models/lds_lips.py) the speech state chooses a
# picture, and a slow chain explains the drift. In [`switching_lips.py`](../models/switching_lips.py) it chooses the
# dynamics. [The page on latent variables](../docs/latents.md) has the options.
#
# ## Try it
#
# 1. Raise `FACTORS` to 12, and compare the smoother with the straight line again.
# 2. Keep all 50 frames a second, and look at what the regimes learn from pictures that repeat.
# 3. Add `audio=pav.Speech()` to the switching model, with the spectra of the same frames, so that sound and motion
#    share the regimes.
