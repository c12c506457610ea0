"""Using a second microphone, after the single-microphone pass."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import numpy as np
import soxr
import torch
from jaxtyping import Complex, Float
from scipy.ndimage import binary_dilation
from torch import Tensor

from pyroav.inference import em
from pyroav.media import FrontEnd, Recording, Sound
from pyroav.media.sound import DEAD_CHANNEL_POWER
from pyroav.media.spectra import apply_gain, istft, stft
from pyroav.parts import Bearing, Coupled, Delay, Microphones, Posterior
from pyroav.parts.directions import Directions, dropouts

Pair = Float[np.ndarray, "2 n"]
Series = Float[np.ndarray, " steps"]
Evidence = Float[Tensor, "steps delays"]

_STRETCH = 2  # times the front end's window and hop: a longer window holds more of a room's echo
_DELAYS = 97
_FARTHEST_SECONDS = 0.008
_LEAST_DIFFERENCE = 1e-3  # of a channel's power, once the other's multiple is taken out
_BLOCK_STEPS, _OVERLAP_STEPS = 1500, 8
_WINDOW_STEPS = 3  # how far one window reaches over its neighbours
_SOUND_WEIGHT, _PICTURE_WEIGHT = 0.01, 0.3  # neither bins nor frames are independent
_CALIBRATION_PASSES = 5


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
        mean = self.model.state.posterior(self.evidence, [len(self.evidence)]).probs.numpy() @ self.delays_ms
        say = np.ptp(self.evidence.numpy(), axis=1)
        return np.where(say >= np.median(say), mean, np.nan)

    @property
    def seen(self) -> Series:
        """The mouth's horizontal position in the picture; NaN where it is hidden."""
        return _seen(self.recording, len(self.belief)).numpy()

    @property
    def calibration(self) -> tuple[float, float] | None:
        """Pixels per millisecond, and the position at no delay. None unless delay explains most of the movement."""
        if not _calibrated(self.model, torch.from_numpy(self.seen)):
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
        samples = filtered.samples.copy()
        change = _resampled(self.change, self.recording.front_end.sample_rate, filtered.rate)[:, : samples.shape[1]]
        samples[self.channels, : change.shape[1]] += change
        return Sound(samples, filtered.rate)


def differing_channels(sound: Sound | None) -> list[int] | None:
    """The loudest channel and the loudest that is no multiple of it, in their order; None if there is no such pair."""
    if sound is None or len(sound.samples) < 2:
        return None
    pieces = np.array_split(sound.samples, 1 + sound.samples.shape[1] // 65_536, axis=1)
    products = sum((piece.astype(float) @ piece.T for piece in pieces), np.zeros((len(sound.samples),) * 2))
    power = products.diagonal()
    loudest = int(power.argmax())
    differs = products[loudest] ** 2 < (1 - _LEAST_DIFFERENCE) * power * power[loudest]
    usable = differs & (power >= DEAD_CHANNEL_POWER * power[loudest])
    return sorted([loudest, int((power * usable).argmax())]) if usable.any() else None


@torch.no_grad()
def use_microphones(recording: Recording, gain: Float[Tensor, "frames bins"], floor: float = 0.0) -> Stereo | None:
    """Improve on a single-microphone gain, turning nothing down below `floor`. None if the channels do not differ."""
    if (channels := differing_channels(recording.sound)) is None:
        return None
    sound, front_end, gain = cast(Sound, recording.sound), recording.front_end, gain.cpu().float()
    window, hop = _STRETCH * front_end.window, _STRETCH * front_end.hop
    mixture = _resampled(sound.samples[channels], sound.rate, front_end.sample_rate)
    speech = apply_gain(mixture, front_end.sample_rate, gain, front_end)
    centre, polarity = _usual_delay(speech, front_end)
    # At equal level and polarity, the same start and floors suit every pair of microphones.
    level = (mixture.std(1, keepdims=True) + 1e-12) * np.array([[1], [polarity]], np.float32)
    microphones = Microphones(window // 2 + 1, centre=centre, weight=_SOUND_WEIGHT)
    model = Coupled(Delay(_DELAYS), microphones=microphones, mouth=Bearing(_PICTURE_WEIGHT))
    steps = len(seen := _seen(recording, 1 + math.ceil((mixture.shape[1] - 1) / hop)))
    limited = apply_gain(mixture, front_end.sample_rate, gain.clamp_min(floor), front_end) if floor else speech
    change, evidence = np.zeros_like(mixture), torch.zeros(steps, _DELAYS)
    for begin, end in pairwise(np.linspace(0, steps, 1 + math.ceil(steps / _BLOCK_STEPS)).astype(int)):
        low, high = max(begin - _OVERLAP_STEPS, 0), min(end + _OVERLAP_STEPS, steps)
        span = slice(low * hop, (high - 1) * hop + 1)
        spectra = [stft(samples[:, span] / level, window, hop) for samples in (mixture, speech)]
        dropped = binary_dilation(dropouts(spectra[0]).numpy(), iterations=_WINDOW_STEPS)
        spectra = [spectrum * torch.from_numpy(~dropped)[:, None] for spectrum in spectra]
        estimate, worth, heard = _separate(model, Directions(*spectra), seen[low:high])
        evidence[begin:end] = heard[begin - low : end - low]
        at = np.arange(span.start, min(span.stop, mixture.shape[1])) / hop
        entered = [np.clip((at - edge) / _OVERLAP_STEPS + 0.5, 0, 1) for edge in (begin, end)]
        fade = (entered[0] if begin else 1) - (entered[1] if end < steps else 0)
        fade = fade * np.interp(at, np.arange(low, high), ~binary_dilation(dropped, iterations=_WINDOW_STEPS))
        voice = istft(_limited(estimate, spectra[0], floor), window, hop, len(at)).numpy() * level
        change[:, span] += worth * fade * (voice - limited[:, span])
    return Stereo(recording, channels, change, _follow(model, evidence, seen), evidence, model)


def _separate(
    model: Coupled, directions: Directions, seen: Float[Tensor, " steps"]
) -> tuple[Complex[Tensor, "2 steps bins"], float, Evidence]:
    """The talker at both microphones, how far to rely on that, and the sound's evidence about the delay."""
    microphones, share = cast(Microphones, model.microphones), directions.share
    directions.start(microphones)
    # The noise's direction first keeps the delay off a rival. Once the shares do that, it would only let it stray.
    for refined in (False, True):
        evidence = directions.delay_evidence(microphones, share, diffuse=refined)
        path = _follow(model, evidence, seen).argmax(1)
        if not refined:
            directions.start(microphones, path)
        directions.learn(microphones, path, passes=2)
        share = directions.refined_share(microphones, path)
    estimate = microphones.estimate(directions.observed(share), torch.eye(_DELAYS)[path])
    return estimate.transpose(0, 1) * directions.scale, directions.worth(microphones, path), evidence


def _follow(model: Coupled, heard: Evidence, seen: Float[Tensor, " steps"]) -> Evidence:
    """The delay's posterior, with EM on the calibration. The sound's evidence does not change, so it is reused."""
    if seen.isnan().all():
        return model.state.posterior(heard, [len(heard)]).probs
    data = model.frames({"mouth": seen})
    posterior = Posterior(model, data, {}, dict(data.values))
    posterior.believe("state", heard)
    for _ in range(_CALIBRATION_PASSES):
        em.update(model, em.statistics(posterior))
        if not _calibrated(model, seen):  # a line that the sound does not bear out would drag the delay to fit itself
            break
        posterior.believe("state", heard + posterior.total_evidence("state"))
    return posterior.probs["state"]


def _calibrated(model: Coupled, seen: Float[Tensor, " steps"]) -> bool:
    visible = seen[~seen.isnan()]
    return len(visible) > 1 and bool(model.mouth.variance < visible.var() / 2)


def _seen(recording: Recording, steps: int) -> Float[Tensor, " steps"]:
    if (place := Bearing().observe(recording)) is None:
        return torch.full((steps,), torch.nan)
    return place[(_STRETCH * torch.arange(steps)).clamp_max(len(place) - 1)]


def _usual_delay(speech: Pair, front_end: FrontEnd) -> tuple[int, int]:
    """Where the grid of delays is centred, in samples, and the second channel's polarity: by whitened correlation."""
    cross = torch.zeros(front_end.bins, dtype=torch.complex64)
    for piece in np.array_split(speech, 1 + speech.shape[1] // 500_000, axis=1):
        first, second = stft(piece, front_end.window, front_end.window // 2)
        cross += (second * first.conj()).sum(0)
    reach = min(round(_FARTHEST_SECONDS * front_end.sample_rate), front_end.window // 4)
    correlation = torch.fft.irfft(cross.sgn()).roll(reach)[: 2 * reach + 1]
    peak = int(correlation.abs().argmax())
    return peak - reach, 1 if correlation[peak] >= 0 else -1


def _limited(estimate: Tensor, mixture: Tensor, floor: float) -> Tensor:
    if not floor:
        return estimate
    gain = (estimate / mixture).nan_to_num(1.0, 1.0, 1.0)
    return mixture * torch.complex(gain.real.clamp(floor, 1 / floor), gain.imag * (1 - floor))


def _resampled(samples: Pair, rate: int, new_rate: int) -> Pair:
    return samples if rate == new_rate else soxr.resample(samples.T, rate, new_rate).T
