# %% [markdown]
# # Your own extension
#
# **One picture cannot show whether a mouth is opening or closing. Can we teach the model to watch the lips move?**
#
# We write a new stream from nothing, in the order that works for any idea: a model and a guide, which SVI can fit at
# once; then a closed form, for speed; and `check`, to find the slip in the algebra.

# %%
import math

import matplotlib.pyplot as plt
import numpy as np
import pyro
import pyro.distributions as dist
import torch
from IPython.display import Audio, display
from matplotlib.colors import CenteredNorm
from pyro.nn import PyroParam
from scipy import stats

import pyroav as pav

SOURCE = None  # the synthetic talker; or "me.mp4", or "grid/s1"

material = pav.load_material(SOURCE)
enrolment, clean = material.enrolment, material.test
print(material)

# %% [markdown]
# ## Look at the data first
#
# We cut the middle of the crop into $D$ horizontal strips, and measure how each one's brightness changes over 80 ms.
# A stream's observation has one row for each frame, with NaN where it is missing.

# %%
STRIPS = 6


def velocity(recording):
    lips = recording.lips.where(recording.lips_visible[:, None, None], torch.nan)
    strips = lips[:, 8:32, 14:38].reshape(len(lips), STRIPS, -1).mean(2)
    return torch.nn.functional.pad(strips[4:] - strips[:-4], (0, 0, 2, 2), value=torch.nan)


moves = velocity(enrolment)
standard = (moves / moves.square().nanmean(0).sqrt())[~moves.isnan()]

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3), width_ratios=(2, 1), layout="constrained")
left.pcolormesh(enrolment.times[:200], range(STRIPS), moves[:200].T, cmap="RdBu_r", norm=CenteredNorm())
left.invert_yaxis()
left.set(title="Brightening (red) and darkening (blue)", xlabel="Time (s)", ylabel="Strip, from the top")
grid = torch.linspace(-6, 6, 61)
right.hist(standard, grid, density=True, log=True)
right.plot(grid, dist.Normal(0, 1).log_prob(grid).exp(), "k", label="Gaussian")
right.set(title="All strips", xlabel="Standard deviations", ylabel="Density", ylim=(1e-4, 3))
right.legend()
plt.show()

# %% [markdown]
# Lips mostly rest and sometimes jump, so the peak is sharper and the tails heavier than a Gaussian's.
#
# ## Step 1: a model and a guide
#
# We allow for that with a latent *calm* $\tau$ on each frame, which divides the variance. A small $\tau$ excuses a wild
# frame. The constant $\nu$ says how often that happens:
#
# $$\tau \sim \text{Gamma}\left(\tfrac{\nu}{2}, \tfrac{\nu}{2}\right), \qquad
# x_j \mid s, \tau \sim \mathcal N\left(\mu_{sj}, \sigma^2_{sj} / \tau\right).$$
#
# The guide is the posterior of $\tau$ given the state. Any reasonable guess would give a valid bound, but a Gamma prior
# on a precision is conjugate, so we can be exact:
#
# $$q(\tau \mid s) = \text{Gamma}\left(\tfrac{\nu + D}{2}, \tfrac{\nu + \delta_s}{2}\right), \qquad
# \delta_s = \sum_j \frac{(x_j - \mu_{sj})^2}{\sigma^2_{sj}}.$$
#
# The library supplies the state and the plate of frames. `state` may have extra axes on its left, where Pyro tries
# every value, so count axes from the right.

# %%
NU = 4.0


class Velocity(pav.Stream):
    def declare(self, states):
        self.mean = PyroParam(torch.zeros(states, STRIPS))
        self.variance = PyroParam(torch.ones(states, STRIPS), dist.constraints.positive)
        self.set_floor("variance", 1e-4)  # or a state could shrink onto a few still frames

    def observe(self, recording):
        return None if recording.lips is None else velocity(recording)

    def initialise(self, observed, belief):
        self.mean = belief.T @ observed / (belief.sum(0)[:, None] + 1)
        self.variance = observed.var(0)

    def model(self, observed, state):
        calm = pyro.sample("calm", dist.Gamma(NU / 2, NU / 2))
        scale = (self.variance[state] / calm[..., None]).sqrt()
        return pyro.sample("observed", dist.Normal(self.mean[state], scale).to_event(1), obs=observed)

    def guide(self, observed, state):
        distance = ((observed - self.mean[state]) ** 2 / self.variance[state]).sum(-1)
        pyro.sample("calm", dist.Gamma((NU + STRIPS) / 2, (NU + distance) / 2))


def build(stream=Velocity):
    return pav.Coupled(pav.Independent(16), audio=pav.Speech(), velocity=stream())


# %% [markdown]
# ## Step 2: fit it by SVI
#
# That is a complete extension. SVI fits it with no more work. So does *hybrid*, which keeps EM for the audio and takes
# gradients only for the new stream.

# %%
pav.fit(build(), enrolment, "svi", passes=1)  # the first gradient step loads modules, which would spoil the timing
fits = {method: pav.fit(build(), enrolment, method, passes=30) for method in ("svi", "hybrid")}
print(fits["hybrid"])

# %% [markdown]
# Is the idea worth more of our time? We enhance with the new stream and without it. One mixture is an anecdote, so we
# take five stretches of the rival, and put an interval on the paired differences. The picture that the library already
# has, `pav.Lips`, shows how much there is to gain.

# %%
pictured = pav.Coupled(pav.Independent(16), audio=pav.Speech(), video=pav.Lips(factors=4))
pav.fit(pictured, enrolment, passes=10)
mixtures = [material.noisy(clean, snr_db=0, seed=seed) for seed in range(5)]
systems = {
    "Sound alone": (fits["hybrid"].model, "audio"),
    "With velocity": (fits["hybrid"].model, "both"),
    "With the picture": (pictured, "both"),
}
scores = {}
for name, (model, use) in systems.items():
    sounds = [pav.enhance(model, noisy, use=use).sound for noisy in mixtures]
    scores[name] = [pav.datasets.si_sdr(sound.samples[0], clean.waveform) for sound in sounds]
    print(f"{name}: SI-SDR {np.mean(scores[name]):.1f} dB")
    display(Audio(sounds[0].samples[0, : 4 * sounds[0].rate], rate=sounds[0].rate))

lows = {}
for rival in ("Sound alone", "With the picture"):
    lows[rival], high = stats.ttest_rel(scores["With velocity"], scores[rival]).confidence_interval()
    mean = (lows[rival] + high) / 2
    print(f"Against {rival!r}, velocity gains {mean:+.1f} dB (95% interval {lows[rival]:+.1f} to {high:+.1f}).")
if lows["Sound alone"] <= 0:
    print("No, not on this evidence: it does not clearly help. What follows is for the method's sake.")
elif lows["With the picture"] <= 0:
    print("Yes: motion tells the model something. But it does not beat the picture, so try it beside one, not instead.")
else:
    print("Yes: it helps, and by more than the picture does.")

# %% [markdown]
# ## Step 3: a closed form
#
# EM needs three methods. `evidence` is $\mathbb E_q[\log p - \log q]$ for every frame and state. Our guide is exact, so
# that is the likelihood with $\tau$ integrated out, a Student-t:
#
# $$\log p(x \mid s) = \log \frac{\Gamma(\frac{\nu + D}{2})}{\Gamma(\frac{\nu}{2})}
# - \frac{1}{2} \sum_j \log(\nu \pi \sigma^2_{sj}) - \frac{\nu + D}{2} \log\left(1 + \frac{\delta_s}{\nu}\right).$$
#
# `statistics` returns sums over frames, and `update` turns them into parameters. Each frame $t$ counts in proportion to
# its expected calm, $\omega_{ts} = q_t(s)\, (\nu + D) / (\nu + \delta_{ts})$:
#
# $$\mu_s = \frac{\sum_t \omega_{ts} x_t}{\sum_t \omega_{ts}}, \qquad
# \sigma^2_s = \frac{\sum_t \omega_{ts} (x_t - \mu_s)^2}{\sum_t q_t(s)}.$$


# %%
class FastVelocity(Velocity):
    def distances(self, observed):
        return ((observed[:, None] - self.mean) ** 2 / self.variance).sum(2)  # [frames, states]

    def evidence(self, observed):
        constant = math.lgamma((NU + STRIPS) / 2) - math.lgamma(NU / 2)
        volume = (NU * math.pi * self.variance).log().sum(1) / 2
        return constant - volume - (NU + STRIPS) / 2 * (self.distances(observed) / NU).log1p()

    def statistics(self, observed, belief):
        weight = belief * (NU + STRIPS) / (NU + self.distances(observed))
        return {
            "counts": belief.sum(0)[:, None],
            "weights": weight.sum(0)[:, None],
            "sums": weight.T @ observed,
            "squares": weight.T @ observed**2,
        }

    def update(self, statistics):
        counts, weights, sums, squares = (statistics[name] for name in ("counts", "weights", "sums", "squares"))
        self.mean = torch.where(counts > 0, sums / weights, self.mean)  # an unused state stays as it was
        scatter = squares - 2 * self.mean * sums + weights * self.mean**2
        self.variance = torch.where(counts > 0, scatter / counts, self.variance)


# %% [markdown]
# ## Step 4: check it
#
# We have now said the same thing twice, as a program and as algebra, so each can test the other. `check` compares
# `evidence` with the Pyro trace, nudges the guide to see whether it could be better, and asks autograd whether `update`
# really lands where the gradient is zero.

# %%
report = pav.check(pav.Coupled(pav.Independent(3), velocity=FastVelocity()))
assert report, report
print(report)

# %% [markdown]
# Would it notice a mistake? Here is a likely one: the M-step of an ordinary Gaussian, which forgets to weight the
# frames by their calm. It runs without complaint, and its parameters look plausible.


# %%
class Careless(FastVelocity):
    def statistics(self, observed, belief):
        counts = belief.sum(0)[:, None]
        return {"counts": counts, "weights": counts, "sums": belief.T @ observed, "squares": belief.T @ observed**2}


report = pav.check(pav.Coupled(pav.Independent(3), velocity=Careless()))
assert any(failure.check == "M-step" for failure in report.failures)
print("Yes:", *report.failures, sep="\n")

# %% [markdown]
# ## Step 5: the speed-up
#
# All three fits set out from the same start, and make the same number of passes.

# %%
fits["em"] = pav.fit(build(FastVelocity), enrolment, "em", passes=30, tolerance=0)
assert math.isclose(fits["em"].history[0].bound, fits["svi"].history[0].bound, rel_tol=1e-4)

for method, fit in fits.items():
    print(f"{method:7} {fit.bound:8.1f} nats per frame in {fit.seconds:5.2f} s")
print(f"The closed form is {fits['svi'].seconds / fits['em'].seconds:.0f} times as fast as SVI.")
pav.plots.bound(fits, against="seconds").set(xscale="log")
plt.show()

# %% [markdown]
# ## Use it from the command line
#
# Put the imports, the two constants, `velocity` and the two classes in a file, `velocity.py`, and end it with:
#
# ```python
# def build():
#     return pav.Coupled(pav.Independent(32), audio=pav.Speech(), video=pav.Lips(), velocity=FastVelocity())
# ```
#
# ```sh
# pyroav check --model velocity.py
# pyroav evaluate me.mp4 --model velocity.py --interference cafe.wav -o results
# ```
#
# [Extending](../docs/extending.md) lists everything that a stream can do, and [checking](../docs/check.md) everything
# that `check` tests.
#
# ## Try it
#
# 1. Does velocity still help beside `pav.Lips()`? Enhance with `weights={"velocity": 0}` to switch it off.
# 2. Drop `+ STRIPS` from the guide. Predict which lines of the report will fail, then run it.
# 3. Make $\nu$ a `PyroParam` of `Velocity`, and learn it by SVI. It has no closed form, so fit `FastVelocity` with
#    `"hybrid"` and `by_gradient="velocity.nu"`. How heavy are the tails?
