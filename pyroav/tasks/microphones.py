"""Using a second microphone, after the single-microphone pass."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from jaxtyping import Complex, Float
from scipy.ndimage import binary_dilation
from torch import Tensor

from pyroav.media import Recording, Sound
from pyroav.media.samples import blocks, joined, resampled, resampled_blocks
from pyroav.media.sound import DEAD_CHANNEL_POWER
from pyroav.media.spectra import apply_gain, count_frames, istft, stft
from pyroav.paging import allocate, piecewise, release
from pyroav.parts import Bearing, Coupled, Delay, Microphones
from pyroav.parts.directions import Directions, dropouts
from pyroav.progress import progress_bar
from pyroav.tasks.delays import Evidence, calibrated, follow, smoothed, usual_delay

Pair = Float[np.ndarray, "2 n"]
Series = Float[np.ndarray, " steps"]

_STRETCH = 2  # times the front end's window and hop: a longer window holds more of a room's echo
_DELAYS = 97
_LEAST_DIFFERENCE = 1e-3  # of a channel's power, once the other's multiple is taken out
_BLOCK_STEPS, _OVERLAP_STEPS = 1500, 8
_WINDOW_STEPS = 3  # how far one window reaches over its neighbours
_SOUND_WEIGHT, _PICTURE_WEIGHT = 0.01, 0.3  # neither bins nor frames are independent
_CALIBRATION_PASSES = 5  # for the whole recording; one is enough to separate a block


@dataclass(eq=False)
class Stereo:
    """What two microphones showed, on every other frame of the recording.

    Attributes:
        channels: the two that were used, counted from 0.
        change: what they add to the single-microphone result on those channels, at the front end's rate.
        belief: the posterior of the delay.
        evidence: what the sound alone says of it.
        model: its `mouth` holds the calibration, and its `microphones` the last minute's covariances.
    """

    recording: Recording
    channels: list[int]
    change: Pair
    belief: Evidence
    evidence: Evidence
    model: Coupled

    @property
    def times(self) -> Series:
        """Of each step, in seconds on the file's timeline."""
        return self.recording.start + np.arange(len(self.belief)) * _STRETCH / self.recording.front_end.frame_rate

    @property
    def delays_ms(self) -> Float[np.ndarray, " delays"]:
        """How much later the second channel hears the talker, in each state."""
        return self.model.microphones.delays.numpy() * 1000 / self.recording.front_end.sample_rate

    @property
    def delay_ms(self) -> tuple[Series, Series]:
        """The delay's posterior mean and standard deviation."""
        belief = self.belief.double().numpy()
        mean = belief @ self.delays_ms
        return mean, np.sqrt((belief * (self.delays_ms - mean[:, None]) ** 2).sum(1))

    @property
    def heard_ms(self) -> Series:
        """The delay by the sound alone; NaN in the half of the steps that say least about it."""
        mean = smoothed(self.model, self.evidence).numpy() @ self.delays_ms
        say = np.ptp(self.evidence.numpy(), axis=1)
        return np.where(say >= np.median(say), mean, np.nan)

    @property
    def seen(self) -> Series:
        """The mouth's horizontal position in the picture; NaN where it is hidden."""
        return _seen(self.recording, len(self.belief)).numpy()

    @property
    def calibration(self) -> tuple[float, float] | None:
        """Pixels per millisecond, and the position at no delay. None unless delay explains most of the movement."""
        if not calibrated(self.model, torch.from_numpy(self.seen)):
            return None
        slope, intercept = np.polyfit(self.delays_ms, self.model.mouth.places.detach().numpy(), 1)
        return float(slope), float(intercept)

    def position(self) -> tuple[Float[np.ndarray, " frames"], Float[np.ndarray, " frames"]]:
        """On every frame, the mouth's horizontal position by the delay, and its deviation; NaN if uncalibrated."""
        (slope, intercept), (mean, deviation) = self.calibration or (np.nan, np.nan), self.delay_ms
        mean, deviation = (np.interp(self.recording.times, self.times, series) for series in (mean, deviation))
        return slope * mean + intercept, np.sqrt((slope * deviation) ** 2 + self.model.mouth.variance.item())

    def applied(self, filtered: Sound) -> Sound:
        """The single-microphone result with the change added, at its own rate."""
        samples, done = joined(blocks(filtered.samples), *filtered.samples.shape), 0
        for change in resampled_blocks(blocks(self.change), 2, self.recording.front_end.sample_rate, filtered.rate):
            for channel, part in zip(self.channels, change, strict=True):
                target = samples[channel, done : done + len(part)]
                target += part[: len(target)]
            done += change.shape[1]
        return filtered.with_samples(samples)


def differing_channels(sound: Sound | None) -> list[int] | None:
    """The loudest channel and the loudest that is no multiple of it, in their order; None if there is no such pair."""
    if sound is None or len(sound.samples) < 2:
        return None
    power = sound.products.diagonal()
    loudest = int(power.argmax())
    differs = sound.products[loudest] ** 2 < (1 - _LEAST_DIFFERENCE) * power * power[loudest]
    usable = differs & (power >= DEAD_CHANNEL_POWER * power[loudest])
    return sorted([loudest, int((power * usable).argmax())]) if usable.any() else None


@torch.no_grad()
def use_microphones(
    recording: Recording, gain: Float[Tensor, "frames bins"], floor: float = 0.0, progress: bool = False
) -> Stereo | None:
    """Improve on a single-microphone gain, turning nothing down below `floor`. None if the channels do not differ."""
    if (channels := differing_channels(recording.sound)) is None:
        return None
    sound, front_end, gain = cast(Sound, recording.sound), recording.front_end, gain.cpu().float()
    window, hop, rate = _STRETCH * front_end.window, _STRETCH * front_end.hop, front_end.sample_rate
    mixture = resampled(sound.samples, sound.rate, rate, np.eye(len(sound.samples), dtype=np.float32)[channels])
    speech = apply_gain(mixture, rate, gain, front_end)
    centre, polarity = usual_delay(speech, front_end)
    # At equal level and polarity, the same start and floors suit every pair of microphones.
    level = (_deviations(mixture) + 1e-12) * np.array([[1], [polarity]], np.float32)
    microphones = Microphones(window // 2 + 1, centre=centre, weight=_SOUND_WEIGHT)
    model = Coupled(Delay(_DELAYS), microphones=microphones, mouth=Bearing(_PICTURE_WEIGHT))
    steps = len(seen := _seen(recording, count_frames(mixture.shape[1], hop)))
    limited = speech
    if floor:
        limited = apply_gain(mixture, rate, piecewise(lambda rows: rows.clamp_min(floor), gain), front_end)
    change, evidence = allocate(mixture.shape, np.float32), torch.zeros(steps, _DELAYS)

    def separate_block(begin: int, end: int) -> None:
        low, high = max(begin - _OVERLAP_STEPS, 0), min(end + _OVERLAP_STEPS, steps)
        span = slice(low * hop, (high - 1) * hop + 1)
        spectra = [stft(samples[:, span] / level, window, hop) for samples in (mixture, speech)]
        dropped = binary_dilation(dropouts(spectra[0]).numpy(), iterations=_WINDOW_STEPS)
        for spectrum in spectra:
            spectrum[:, dropped] = 0
        estimate, worth, heard = _separate(model, Directions(*spectra), seen[low:high])
        evidence[begin:end] = heard[begin - low : end - low]
        if estimate is not None:
            at = np.arange(low, high)
            entered = [np.clip((at - edge) / _OVERLAP_STEPS + 0.5, 0, 1) for edge in (begin, end)]
            fade = (entered[0] if begin else 1) - (entered[1] if end < steps else 0)
            fade = worth * fade * ~binary_dilation(dropped, iterations=_WINDOW_STEPS)
            alone = limited[:, span]
            voice = istft(_limited(estimate, spectra[0], floor), window, hop, alone.shape[1]).numpy() * level
            change[:, span] += _between(fade, hop)[: alone.shape[1]] * (voice - alone)

    borders = np.linspace(0, steps, 1 + math.ceil(steps / _BLOCK_STEPS)).astype(int)
    with progress_bar("Using both microphones", steps, progress) as report:
        for begin, end in pairwise(borders):
            separate_block(begin, end)
            release()
            report(end, "")
    return Stereo(recording, channels, change, follow(model, evidence, seen, _CALIBRATION_PASSES), evidence, model)


def _separate(
    model: Coupled, directions: Directions, seen: Float[Tensor, " steps"]
) -> tuple[Complex[Tensor, "2 steps bins"] | None, float, Evidence]:
    """The talker at both microphones unless it is worthless, its worth, and the sound's evidence about the delay."""
    microphones = cast(Microphones, model.microphones)
    directions.start(microphones)
    # The noise's direction first keeps the delay off a rival. Once the shares do that, it would only let it stray.
    path = follow(model, directions.delay_evidence(microphones, directions.share, diffuse=False), seen).argmax(1)
    directions.start(microphones, path)
    directions.learn(microphones, path, passes=2)
    evidence = directions.delay_evidence(microphones, directions.refined_share(microphones, path), diffuse=True)
    path = follow(model, evidence, seen).argmax(1)
    directions.learn(microphones, path, passes=2)
    if not (worth := directions.worth(microphones, path)):
        return None, worth, evidence
    return directions.talker(microphones, directions.refined_share(microphones, path), path), worth, evidence


def _between(values: Series, hop: int) -> Float[np.ndarray, " n"]:
    """On every sample, by straight lines between values that are `hop` apart."""
    slopes = np.diff(values, append=values[-1]).astype(np.float32)
    return (values.astype(np.float32)[:, None] + slopes[:, None] * (np.arange(hop, dtype=np.float32) / hop)).ravel()


def _deviations(samples: Pair) -> Float[np.ndarray, "2 1"]:
    sums = sum(np.stack([part.sum(1, float), np.square(part).sum(1, float)]) for part in blocks(samples))
    mean, square = np.divide(sums, samples.shape[1])
    return np.sqrt(np.maximum(square - mean**2, 0)).astype(np.float32)[:, None]


def _seen(recording: Recording, steps: int) -> Float[Tensor, " steps"]:
    if (place := Bearing().observe(recording)) is None:
        return torch.full((steps,), torch.nan)
    return place[(_STRETCH * torch.arange(steps)).clamp_max(len(place) - 1)]


def _limited(estimate: Tensor, mixture: Tensor, floor: float) -> Tensor:
    if not floor:
        return estimate
    gain = (estimate / mixture).nan_to_num(1.0, 1.0, 1.0)
    return mixture * torch.complex(gain.real.clamp(floor, 1 / floor), gain.imag * (1 - floor))
