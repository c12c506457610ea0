"""Learning a model's speech states from little speech."""

from collections.abc import Iterator, Mapping

import soxr
import torch
from jaxtyping import Bool
from torch import Tensor

from pyroav.enhancer.filterbank import FRONT_END
from pyroav.enhancer.series import moving
from pyroav.enhancer.stages import Stages
from pyroav.errors import InputError
from pyroav.inference import start
from pyroav.media import Recording, Sound
from pyroav.parts import Coupled, Frames
from pyroav.parts.clips import made_up_inputs
from pyroav.parts.clustering import k_means

SPEEDS = (0.93, 0.97, 1, 1.03, 1.07)
_REPLAYED_FRAMES = 2000


def start_states(model: Coupled, data: Frames) -> None:
    """By k-means on compressed power, which sees harmonics; the default start's few components do not."""
    if (copies := -(-model.state.size // len(data))) > 1 and not model.state.outputs:
        data = data.select(data.blocks(len(data)) * copies)
    power = data.values["audio"].abs().square()
    points = (power / (power.mean() + 1e-30) + 0.003) ** 0.25
    start.initialise(model, data, None if model.state.outputs else k_means(points, model.state.size))


def augmented(
    stages: Stages, speech: Recording, others: Mapping[str, Tensor], live: Bool[Tensor, " frames"]
) -> Iterator[dict[str, Tensor]]:
    """Speed-perturbed copies at wandering levels, for the pitches that 30 s do not cover. Each is at unit level."""
    rate = FRONT_END.sample_rate
    for speed in SPEEDS:
        audio = stages.audio(Recording(Sound(soxr.resample(speech.waveform, speed * rate, rate), rate)))
        frames = (torch.arange(len(audio)) * speed).round().long().clamp_max(len(live) - 1)
        audio = (audio * torch.exp(0.6 * moving(torch.randn(len(audio), 1), 25)))[kept := live[frames]]
        if len(audio):
            yield {name: rows[frames[kept]] for name, rows in others.items()} | {"audio": audio / stages.level(audio)}


def replayed(model: Coupled, frames: int) -> Iterator[dict[str, Tensor]]:
    """Simulated frames that stand in for an earlier enrolment, which is not kept."""
    if made_up_inputs(model, 1):
        raise InputError(
            "a model with given inputs cannot stand in for its earlier clips; fit it to all of them at once"
        )
    for number, clip in enumerate(torch.arange(frames * len(SPEEDS)).split(_REPLAYED_FRAMES)):
        drawn = model.simulate(len(clip), seed=number)
        yield {name: rows for name, rows in drawn.items() if model.streams[name].listening_weight or name == "audio"}
