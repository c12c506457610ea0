"""What the conversation model observes of one window of a recording."""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from pyroav.enhancer.analysis import shows_lips
from pyroav.enhancer.filterbank import Bands, Envelope, envelope, loudness
from pyroav.enhancer.identity import SYLLABLE_FRAMES, likeliest_lag
from pyroav.enhancer.network import Masks
from pyroav.enhancer.series import delayed, smoothed, standard
from pyroav.enhancer.steps import STEP_FRAMES, by_step, sound_steps
from pyroav.media import Recording
from pyroav.parts.speakers import relative_motion

_USUAL_LOUDNESS, _PHRASE_DEVIATION, _SYLLABLE_DEVIATION = 1.3, 0.95, 0.75  # of a voice that has the floor
_TRUE_OVERLAP = 0.35  # the share of steps on which both outputs sound, if two people never stop talking
Predictor = Callable[[Recording], Envelope]


def observe(
    faces: Sequence[Recording], predictor: Predictor, bands: Bands, masks: Masks
) -> tuple[dict[str, Tensor], list[int]]:
    """The observations by stream, and the frames by which the sound is later than each face's lips predict."""
    steps = sound_steps(bands, masks)
    sounding, voice = steps["sounding"], steps["voice"].clone()
    voice[..., 0] = (voice[..., 0] * sounding).clamp_min(1e-6)  # the residue in a silent output is nobody's voice
    heard = _loudness(bands, masks, float(sounding.prod(1).sum() / (sounding.amax(1).sum() + 1)))
    phrases, syllables, lags = zip(*(_lips(face, predictor, heard[:, -1]) for face in faces), strict=True)
    lips = _by_scale(torch.stack(phrases, 1), torch.stack(syllables, 1))
    visible = (by_step(torch.stack([face.lips_visible for face in faces], 1).float()) > STEP_FRAMES / 2).float()
    slow = smoothed(heard, SYLLABLE_FRAMES)
    levels = _by_scale((slow - _USUAL_LOUDNESS) / _PHRASE_DEVIATION, (heard - slow) / _SYLLABLE_DEVIATION)
    sounds = torch.cat([sounding, sounding.amax(1, keepdim=True)], 1)
    observed = {
        "voice": voice,
        "continuity": steps["continuity"],
        "overlap": sounding @ torch.tensor([1.0, 2.0]),
        "phrases": lips[..., :1],
        "syllables": lips[..., 1:],
        "motion": by_step(torch.from_numpy(relative_motion(faces)).float()) / STEP_FRAMES,
        "shown": visible,
        "visible": visible,
        "heard": pad(torch.cat([sounds[..., None], levels], -1), (0, 0, 1, 0)),
    }
    return observed, list(lags)


def _loudness(bands: Bands, masks: Masks, overlap: float) -> Float[Tensor, "frames 3"]:
    """Of the first output, the second and both, against the usual power of one voice."""
    views = torch.stack([masks[..., 0], masks[..., 1], masks[..., 0] + masks[..., 1]]) ** 2 * bands
    one_voice = views[2].mean(0) / (1 + min(1, overlap / _TRUE_OVERLAP))
    return smoothed(torch.stack([loudness(envelope(view, one_voice)) for view in views], 1), 1)


def _by_scale(slow: Float[Tensor, "frames n"], fast: Float[Tensor, "frames n"]) -> Float[Tensor, "steps n 1+frames"]:
    frames = pad(fast, (0, 0, 0, -len(fast) % STEP_FRAMES)).unflatten(0, (-1, STEP_FRAMES)).mT
    return torch.cat([by_step(slow)[..., None] / STEP_FRAMES, frames], -1)


def _lips(face: Recording, predictor: Predictor, heard: Tensor) -> tuple[Tensor, Tensor, int]:
    """The slow and the fast part of the loudness that the lips predict, in step with the sound, and the lag."""
    if not shows_lips(face):
        return torch.zeros(face.frames), torch.zeros(face.frames), 0
    visible, seen = face.lips_visible, loudness(predictor(face))
    seen = standard(seen, visible) * visible
    lag = likeliest_lag(seen, heard, visible)
    slow = smoothed(seen := delayed(seen, lag), SYLLABLE_FRAMES)
    return standard(slow, visible), standard(seen - slow, visible), lag
