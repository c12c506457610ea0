# %% [markdown]
# # Two microphones, sync, and conversations
#
# **Sound and picture come from one place at one time. What can we learn from that alone?**
#
# Three things: where the talker is, how late the sound track runs, and whose face the voice belongs to. Each is a
# discrete hidden variable, inferred like the state of the earlier tutorials. We stage each scene from our one talker,
# so that we know the truth.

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
clean, whole, rate = material.test, material.whole, material.whole.sound.rate
print(material)

# %% [markdown]
# ## 1. Where? Two microphones
#
# Sound from one side reaches the farther microphone $d$ samples late. At frequency $\omega$, a delay is a turn of
# phase:
#
# $$u^{(2)}_\omega = e^{-i \omega d}\, u^{(1)}_\omega.$$
#
# In our scene the talker walks to and fro, in the picture and between the microphones, while the rival stands still at
# one side. There is no echo, which makes this far easier than a real room.

# %%
RIVAL_DELAY = -6  # samples


def walk(seconds):
    """The talker's delay, in samples."""
    return 2.5 * np.sin(seconds)


def at_both_microphones(samples, delay):
    return np.stack([samples, ndimage.map_coordinates(samples, [np.arange(len(samples)) - delay], order=5)])


mono = material.noisy(clean, snr_db=0)
voice = at_both_microphones(clean.waveform, walk(np.arange(len(clean.waveform)) / rate))
rival = at_both_microphones(mono.waveform - clean.waveform, RIVAL_DELAY)
boxes = clean.mouths.boxes + np.outer(30 * walk(clean.mouths.times), [1, 0, 0, 0])
stereo = clean.with_sound(pav.Sound(voice + rival, rate)).with_mouths(replace(clean.mouths, boxes=boxes))

# %% [markdown]
# To find a delay, undo each candidate turn of phase and see how well the channels line up. With every bin counted
# equally, this is the classical GCC-PHAT:
#
# $$R_t(d) = \frac{1}{K} \sum_\omega \cos\big(\angle w^{(2)}_{t \omega} - \angle w^{(1)}_{t \omega} + \omega d\big).$$
#
# It finds *both* voices, and cannot say which is ours. The library can: a first pass with one microphone and the lips
# says which bins are the talker's. We count each bin by that gain.

# %%
talker = pav.fit(pav.preset(), material.enrolment).model
quick = pav.Recipe(rounds=0)  # the model's own mask, with no mask network
one, two = (pav.enhance(talker, recording, recipe=quick) for recording in (mono, stereo))

first, second = pav.media.stft(stereo.sound.samples, clean.front_end.window, clean.front_end.hop)
delays, omega = torch.linspace(-8, 8, 129), torch.linspace(0, torch.pi, clean.front_end.bins)
phases, turns = (second * first.conj()).sgn(), torch.exp(1j * omega[:, None] * delays)
plain, guided = (((weight * phases) @ turns).real / len(omega) for weight in (1, two.gain**2))

found = two.stereo
by_library = np.interp(clean.times, found.times, found.delay_ms[0]) * rate / 1000
sure = guided.amax(1) > guided.amax(1).quantile(0.75)
disagreement = np.median(np.abs(delays[guided.argmax(1)].numpy() - by_library)[sure])
print(f"On the clearest quarter of the frames, the two delays differ by a median of {disagreement:.2f} samples.")
assert disagreement < 0.5

figure, axes = plt.subplots(2, figsize=(10, 4.6), sharex=True, layout="constrained")
for ax, (title, match) in zip(axes, {"Every bin": plain, "The talker's bins": guided}.items(), strict=True):
    ax.imshow(match.T, cmap="Greys", vmin=0, origin="lower", aspect="auto", extent=(0, clean.duration, -8, 8))
    ax.set(title=title, ylabel="Delay (samples)")
axes[1].plot(clean.times, by_library, "C1--", linewidth=1, label="The library's posterior mean")
axes[1].set(xlabel="Time (s)")
axes[1].legend(loc="upper right")
plt.show()

# %% [markdown]
# In the library the delay is a Markov chain, and the mouth's position $x$ is a second witness to it:
# $x \mid d \sim \mathcal N(\alpha d + \beta, \sigma^2)$. EM learns that line, so the camera and the microphones
# calibrate each other, and the picture carries the delay through the pauses. Knowing both directions, the filter can
# then cancel the rival even in bins where the voices overlap.

# %%
pav.plots.delays(found)
plt.show()
print(f"The scene was staged with {30 * rate / 1000:.0f} pixels per ms.\n")

for name, sound in {"Noisy": stereo.sound, "One microphone": one.sound, "Two microphones": two.sound}.items():
    print(f"{name}: SI-SDR {pav.datasets.si_sdr(sound.samples[0], clean.waveform):.1f} dB")
    display(Audio(sound.samples[:, : 3 * rate], rate=rate))

# %% [markdown]
# ## 2. When? Sound that is late
#
# Now we delay the whole sound track. The hidden variable is one offset $o$ for the clip. Some cues $a_t$ of the sound
# are a linear function of cues $x$ of the lips, $o$ frames earlier:
#
# $$a_t \mid o \sim \mathcal N(W x_{t - o}, I).$$
#
# By hand, we fit $W$ by least squares at every offset, and see how much of the sound it explains. Our cues are the log
# power in eight bands and the lips' first eight principal components, each less its local mean, which keeps syllables
# and drops sentences.

# %%
LATE_MS = 240
late = whole.with_sound(pav.Sound(np.roll(whole.waveform, LATE_MS * rate // 1000), rate))


def cues(rows):
    rows = rows.numpy() - ndimage.gaussian_filter1d(rows.numpy(), 4, axis=0)
    return np.linalg.svd(rows, full_matrices=False)[0][:, :8]  # orthonormal columns


bands = (late.spectrum[:, :256].abs() ** 2).view(late.frames, 8, -1).mean(2)
heard, seen = cues((bands + 1e-3 * bands.mean()).log()), cues(late.lips[:, 7:-7:2, 7:-7:2].flatten(1))
offsets = np.arange(-50, 51)
explained = [np.sum((np.roll(seen, offset, axis=0).T @ heard) ** 2) / 8 for offset in offsets]
offsets_ms = 1000 * offsets / late.front_end.frame_rate
by_hand = offsets_ms[np.argmax(explained)]

measured = pav.sync(late)
print(f"Added: {LATE_MS} ms. By hand: {by_hand:.0f} ms. The library: {measured}.")
if measured.confident:
    assert abs(by_hand - measured.audio_late_ms) < 60

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.6), layout="constrained")
left.plot(offsets_ms, explained)
left.set(xlabel="Audio late by (ms)", ylabel="Share of the sound explained", xmargin=0)
left.set_title("By hand", loc="left", fontsize="medium")
pav.plots.synchrony(measured, right)
plt.show()

# %% [markdown]
# The two can differ a little, as the library allows for lips that move slightly before their sound. It also asks
# whether the lag drifts, as it does when the sound has a clock of its own. Here that clock runs 0.4% slow. A clip needs
# about half a minute to show that; a shorter one is given no drift.

# %%
drifting = late.with_sound(pav.Sound(late.waveform, round(rate / 1.004)))
print(pav.sync(drifting))

# %% [markdown]
# `fit` and `enhance` make these measurements unasked, and retime the lips when they are sure of them.
#
# ## 3. Who? Two faces and one voice
#
# For a hard case, we put the talker beside themselves: the first half of the video on the left, and the second half on
# the right. Both faces keep talking, and the sound cuts between them. The hidden variable is the face $f_t$ that
# has the floor. It is a Markov chain. Here the voice cannot tell the two apart, so the lips must: the loudness $x$ that
# a face's lips predict follows the sound's, $h$, only while that face has the floor.
#
# $$x_{ft} \mid f_t \sim \mathcal N(r\, h_t,\ 1 - r^2) \text{ if } f = f_t, \text{ and otherwise } \mathcal N(0, 1).$$

# %%
TURN_SECONDS = 5
half = int(whole.duration / 2)
left, right = whole.excerpt(0, half), whole.excerpt(half, 2 * half)
moved = replace(right.mouths, times=right.mouths.times - half, boxes=right.mouths.boxes + np.array([400, 0, 0, 0]))

side = np.arange(half * rate) // (TURN_SECONDS * rate) % 2
track = pav.Sound(np.choose(side, [left.waveform, right.waveform]), rate)
speakers = pav.locate([pav.Recording(track, mouths, name="two faces") for mouths in (left.mouths, moved)])
print(speakers)

times = speakers.faces[0].times
truth, talking = 1 + times // TURN_SECONDS % 2, speakers.speaking > 0
right_face = (speakers.speaking == truth)[talking].mean()
print(f"Where it hears speech, it names the right face {right_face:.0%} of the time. Guessing gives 50%.")
if material.synthetic:
    assert right_face > 0.85

axes = pav.plots.speakers(speakers)
for face, ax in enumerate(axes[1:], 1):
    ax.fill_between(times, 0, 1, truth == face, color="0.88", linewidth=0, zorder=0)
axes[-1].set(xlabel="Time (s). The true turns are grey.")
plt.show()

# %% [markdown]
# ## 4. Both at once: a track for every face
#
# Now the two faces talk together. To give them different voices, we play the right one a quarter faster, picture and
# sound alike. The same model lets two voices share the floor, and `separate` turns its posterior into masks.

# %%
faster = pav.Sound(whole.waveform, round(1.25 * rate)).mono(rate)
voices = [whole.waveform[: (half - 3) * rate], faster[-(half - 3) * rate :]]
skipped = (len(faster) - len(voices[1])) / rate
quick = replace(
    whole.mouths,
    times=(whole.mouths.times - whole.start) / 1.25 - skipped,
    boxes=whole.mouths.boxes + np.array([400, 0, 0, 0]),
)
both = pav.Sound(sum(voices) / 2, rate)
separated = pav.separate([pav.Recording(both, mouths, name="both at once") for mouths in (left.mouths, quick)])
print(separated)

for name, voice in zip(("face-1", "face-2"), voices, strict=True):
    own = separated.tracks[name]
    print(f"{name} gains {pav.datasets.si_sdr_gain(own.samples[0], both.samples[0], voice):.1f} dB of SI-SDR.")
    display(Audio(own.samples[0, : 4 * rate], rate=rate))
pav.plots.separation(separated)
plt.show()

# %% [markdown]
# None of the four needed a label or a calibration. On real files they are `pyroav enhance`, `sync`, `locate` and
# `separate`: see [two microphones](../docs/microphones.md), [sync](../docs/sync.md) and
# [conversations](../docs/conversations.md).
#
# ## Try it
#
# 1. Put the rival in the talker's path, with `RIVAL_DELAY = 0`. When does the second microphone stop helping?
# 2. Measure the offset of `late.excerpt(0, 5)`, and of `material.noisy(late, snr_db=-6)`. Does the confidence fall
#    before the answer goes wrong?
# 3. Shorten the turns to 1 s. Does it keep up? What does the chain's prior expect?
