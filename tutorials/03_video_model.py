# %% [markdown]
# # The video model
#
# **A mouth changes shape and moves about, both at once. How can a model tell one from the other?**
#
# Hershey et al. (2004) describe it as a *sprite*: a small picture whose shape is set by a few numbers, pasted at an
# unknown place. We look at those numbers, infer them by hand, and then find the place with one FFT.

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
enrolment, test = material.enrolment, material.test
print(material)

# %% [markdown]
# ## A sprite
#
# A state $s$ chooses a region in a small space of *factors* $r$. The factors draw a template $v$. A shift $l$ says
# which window of the image $y$ shows that template, and the other pixels are plain background:
#
# $$r \mid s \sim \mathcal N(\eta_s, \operatorname{diag} c_s), \qquad
# v \mid r \sim \mathcal N(A r + \mu, \operatorname{diag} t), \qquad
# \operatorname{window}_l(y) \mid v \sim \mathcal N(v, p I).$$
#
# EM learns all of it from the crops alone. Nobody marks where the lips are, or what shape they have.

# %%
model = pav.Coupled(pav.Independent(12), video=pav.Lips(factors=5))
print(pav.fit(model, enrolment, passes=30))

lips = model.double().video
(rows, columns), reach = lips.size, lips.max_shift
side = 2 * reach + 1
print(f"\nA {rows} x {columns} template has {side} x {side} places in a {list(lips.image_size)} image.")

pav.plots.lip_basis(model)
plt.show()

# %% [markdown]
# The first picture is the mean mouth, and the others are the columns of $A$: red pixels brighten and blue ones darken
# as a factor rises. Look for one that opens the jaw. Each state is a cloud in the space of these factors:

# %%
pav.plots.state_ellipses(model)
plt.show()

# %% [markdown]
# ## The shape, given the place
#
# Suppose that we know where the mouth is, and call that window $y'$. With $v$ integrated out, its pixels have precision
# $d = 1 / (t + p)$ around $A r + \mu$. A Gaussian prior and a linear Gaussian observation give a Gaussian posterior,
# in which precisions add:
#
# $$C_s^{-1} = \operatorname{diag}(1 / c_s) + A^\top \operatorname{diag}(d)\, A, \qquad
# m_s = C_s \left(\eta_s / c_s + A^\top \operatorname{diag}(d)\, (y' - \mu)\right).$$
#
# The template's posterior mean then lies between the window and what the factors draw:
#
# $$\mathbb E[v] = y' + p\, d\, (A\, \mathbb E[r] + \mu - y'), \qquad \mathbb E[r] = \sum_s q(s)\, m_s.$$
#
# For now we borrow $q(l)$ and $q(s)$ from the library, and take $y'$ to be the windows' average under $q(l)$.

# %%
model.requires_grad_(False)
images = test.lips[test.lips_visible].double()
posterior = model.infer({"video": images})

windows = images.unfold(1, rows, 1).unfold(2, columns, 1)  # [frames, down, across, rows, columns], without a copy
shift_belief = posterior.probs["shift"].view(-1, side, side)
seen = torch.stack([torch.tensordot(q, options) for q, options in zip(shift_belief, windows, strict=True)]).flatten(1)

A, mu, p = lips.loadings, lips.mean, lips.pixel_variance
d = 1 / (lips.template_variance + p)
covariance = torch.linalg.inv(torch.diag_embed(1 / lips.factor_variance) + A.T @ (d[:, None] * A))
means = ((lips.factor_mean / lips.factor_variance)[:, None] + (d * (seen - mu)) @ A) @ covariance
factors = torch.einsum("ts,stj->tj", posterior.probs["state"], means)
drawn = factors @ A.T + mu
template = (seen + p * d * (drawn - seen)).view(-1, rows, columns)

torch.testing.assert_close(template, posterior.estimate("video"))

steps = torch.linspace(factors[:, 0].quantile(0.01), factors[:, 0].quantile(0.99), 8)
shown = (factors[:, :1] - steps).abs().argmin(0)
figure, axes = plt.subplots(2, len(shown), figsize=(10, 2.1), layout="constrained")
for row, (name, pictures) in zip(axes, {"Seen": seen, "Drawn": drawn}.items(), strict=True):
    row[0].set(ylabel=name)
    for ax, picture in zip(row, pictures[shown], strict=True):
        ax.imshow(picture.view(rows, columns), cmap="gray", vmin=seen[shown].min(), vmax=seen[shown].max())
        ax.set(xticks=[], yticks=[])
figure.suptitle(f"New frames in order of factor 0, and what {lips.factors} numbers keep of {lips.pixels} pixels")
plt.show()

# %% [markdown]
# ## The place, given the shape
#
# A shift is likely if its window matches the template, and if the background (mean $b$, variance $\beta$) would have
# explained those pixels badly:
#
# $$\log q(l) = -\frac{\lVert \operatorname{window}_l(y) - \mathbb E[v] \rVert^2}{2 p}
# + \frac{\lVert \operatorname{window}_l(y) - b \rVert^2}{2 \beta} + \text{const}.$$
#
# Expand the squares, and every term that depends on $l$ is a correlation $\sum_i y_{i + l}\, \kappa_i$ of an image with
# a kernel $\kappa$. The correlation theorem gives it for every shift at once:
#
# $$y \star \kappa = \mathcal F^{-1}\big[\mathcal F(y)\, \overline{\mathcal F(\kappa)}\big].$$


# %%
def correlate(images, kernels):
    size = images.shape[-2:]
    product = torch.fft.rfft2(images) * torch.fft.rfft2(kernels, s=size).conj()
    return torch.fft.irfft2(product, s=size)[..., :side, :side]  # the shifts at which nothing wraps around


b, beta, box = lips.background, lips.background_variance, torch.ones(rows, columns).double()
misfit = correlate(images**2, box) - 2 * correlate(images, template)
by_fft = (correlate((images - b) ** 2, box) / (2 * beta) - misfit / (2 * p)).flatten(1).log_softmax(1)

frame = int(shown[-1])  # one frame the slow way, straight from the equation
squares = (windows[frame] - b) ** 2 / (2 * beta) - (windows[frame] - template[frame]) ** 2 / (2 * p)
torch.testing.assert_close(by_fft[frame], squares.sum((2, 3)).flatten().log_softmax(0))
torch.testing.assert_close(by_fft, posterior.evidence("video", "shift").log_softmax(1))

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
down, across = divmod(int(by_fft[frame].argmax()), side)
left.imshow(images[frame], cmap="gray")
left.add_patch(plt.Rectangle((across - 0.5, down - 0.5), columns, rows, fill=False, color="C1", linewidth=2))
left.set(title="The likeliest window", xticks=[], yticks=[])
edge = reach + 0.5
image = right.imshow(by_fft[frame].view(side, side), extent=(-edge, edge, edge, -edge))
right.set(title="Every shift", xlabel="Right (pixels)", ylabel="Down (pixels)")
figure.colorbar(image, label=r"$\log q(l)$")
plt.show()

# %% [markdown]
# Inference alternates the two steps: shape given place, place given shape. Look at the scale of $\log q(l)$, though.
# A belief that sharp never changes its mind, so the library starts it with care, from each shift's evidence with the
# shape integrated out.
#
# ## Shake the camera
#
# To test the tracker we need a known truth. We move every picture by a random number of pixels, and see whether the
# track changes by just that much.

# %%
jolts = np.random.default_rng(0).integers(-3, 4, (len(test.mouths.crops), 2))  # down and right, for each picture
crops = [ndimage.shift(*pair, order=0, mode="nearest") for pair in zip(test.mouths.crops, jolts, strict=True)]
shaken = test.with_mouths(replace(test.mouths, crops=np.stack(crops)))

before, after = (lips.position(model.infer(recording).probs["shift"])[0].numpy() for recording in (test, shaken))
found, truth = after - before, jolts[test.mouths.nearest(test.times)[0]]
miss = np.abs(found - truth).max(1)[test.lips_visible]
print(f"Found exactly on {np.mean(miss < 0.5):.0%} of frames, within a pixel on {np.mean(miss < 1.5):.0%}.")
still, moved = (model.infer(recording).probs["state"].argmax(1) for recording in (test, shaken))
same = (still == moved)[test.lips_visible].double().mean()
verdict = "tells place from shape" if same > 0.8 else "takes some of the movement for a change of shape"
print(f"The state is unchanged on {same:.0%} of frames, so the model {verdict}.")
if material.synthetic:
    assert np.mean(miss < 1.5) > 0.95

figure, axes = plt.subplots(2, figsize=(10, 3.4), sharex=True, layout="constrained")
for ax, name, moved, tracked in zip(axes, ("Down", "Right"), truth[:150].T, found[:150].T, strict=True):
    ax.step(test.times[:150], moved, where="mid", color="0.6", label="Applied")
    ax.plot(test.times[:150], tracked, ".", label="Found")
    ax.set(ylabel=f"{name} (pixels)", xmargin=0)
axes[1].set(xlabel="Time (s)")
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
plt.show()

# %% [markdown]
# ## Can you hear a shape?
#
# This model has never heard anything. Still, its states should say something about the sound. We give each state the
# mean log spectrum that went with it in the enrolment, and let the lips of new speech play those spectra on noise.

# %%
window, hop, rate = test.front_end.window, test.front_end.hop, test.sound.rate
belief = model.infer(enrolment).probs["state"].float()
spectra = belief.T @ (enrolment.spectrum.abs() + 1e-6).log() / (belief.sum(0)[:, None] + 1e-6)
amplitude = (model.infer(test).probs["state"].float() @ spectra).exp()
white = torch.randn(len(test.waveform), generator=torch.Generator().manual_seed(0))
whisper = pav.media.istft(amplitude * pav.media.stft(white, window, hop), window, hop, len(white)).numpy()

levels = torch.stack([amplitude.log().mean(1), (test.spectrum.abs() + 1e-6).log().mean(1)])
correlation = levels.corrcoef()[0, 1]
verdict = "Yes, in part" if correlation > 0.3 else "Hardly"
print(f"{verdict}: the level from the lips has a correlation of {correlation:.2f} with the true level.")
for name, samples in {"The talker": test.waveform, "From the lips alone": whisper}.items():
    print(name)
    display(Audio(samples[: 4 * rate], rate=rate))

# %% [markdown]
# There is no pitch in it and few words, but whatever rhythm you hear came from the picture, which no rival can drown.
# The next tutorial learns both streams together. [The video model's page](../docs/video.md) has the M-step.
#
# ## Try it
#
# 1. Fit `pav.Lips(factors=5, max_shift=0)` to `shaken`, and draw its `lip_basis`. What are the factors spent on when
#    the model cannot move the sprite?
# 2. Raise the jolts from 3 pixels to 10. Where must tracking fail, and does $q(l)$ admit it?
# 3. Try 2 factors and 20. Compare `model.infer(test).bound`, and the pictures that they draw.
