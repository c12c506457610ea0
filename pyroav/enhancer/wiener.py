"""Enhancing by a bare model, as Hershey et al. (2004) do: each state's Wiener filter, averaged over the posterior."""

import logging
import math
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pyroav import inference
from pyroav.enhancer import adaptation
from pyroav.enhancer.holder import Holder, sees_more_than_sound
from pyroav.enhancer.recipe import Request
from pyroav.enhancer.result import Decisions, Recovery
from pyroav.enhancer.series import smoothed, spread_stretches
from pyroav.inference import Fit, stretches
from pyroav.media import FrontEnd, Recording
from pyroav.paging import piecewise
from pyroav.parts import Coupled, Posterior, Speech
from pyroav.parts.clips import observed_by
from pyroav.progress import counted

_FRAMES_TO_FIND_PAUSES = 1000  # after a shorter enrolment, the lips may put the pauses in the middle of speech
_SMOOTHING_SECONDS = 0.12  # bridges the closures inside words
_SPEAKING_FROM = 0.35  # of the way from the quietest state to the loudest, in decibels
_WIDEST_RANGE = 5 * np.log(10)  # 50 dB: digital silence must not drag the threshold into the room's noise


@torch.no_grad()
def speaking_states(model: Coupled) -> Float[Tensor, " states"]:
    """1 for each state that is loud enough to be speech, or NaN if the audio stream has no spectra to tell by.

    The mean is over log power, so that hum does not count.
    """
    audio = model.streams["audio"]
    if not isinstance(audio, Speech):
        return model.started.new_full((model.state.size,), torch.nan)
    level = audio.variance.log().mean(1)
    quietest = level.min().clamp_min(level.max() - _WIDEST_RANGE)
    loud = (level >= torch.lerp(quietest, level.max(), _SPEAKING_FROM)).to(level)
    return loud if audio.follows is None else loud[model.state.outputs[audio.follows]]


class WienerFilter(Holder):
    """A model with no stages around it."""

    def __init__(self, coupled: Coupled) -> None:
        self.coupled = coupled

    @property
    def watches(self) -> bool:
        return sees_more_than_sound(self.coupled)

    def observe(self, recording: Recording) -> dict[str, Tensor | None]:
        return self.coupled.observe(recording)

    def frequencies(self, columns: int) -> Float[np.ndarray, " columns"]:
        return np.linspace(0, (self.coupled.front_end or FrontEnd()).sample_rate / 2, columns)

    def enrol(self, clips: Any, **options: Any) -> Fit:
        listed = counted("Observing", clips, options.get("progress", True)) if isinstance(clips, list) else clips
        return inference.fit(self.coupled, self.coupled.frames(listed), **options)

    def holding(self, coupled: Coupled) -> Coupled:
        return coupled

    def honours(self) -> dict[str, bool]:
        return {"rounds": False, "steps": False}

    @torch.no_grad()
    def recover(self, recording: Recording, request: Request) -> Recovery:
        """A long recording is adapted to on stretches spread through it."""
        model = adaptation.working_copy(self.coupled, request.recipe, request.weights).to(request.device)
        if adaptation.readiness(model) < 1:
            needed = adaptation.frames_needed(model) / recording.front_end.frame_rate
            message = "%s: the model's %d states need an enrolment of %.0f s, and had less, so less is removed."
            logging.getLogger("pyroav").warning(message, recording.name, model.state.widest_output, math.ceil(needed))
        if isinstance(model.audio, Speech):
            if request.two_microphones:  # they need a rival to be taken for noise
                model.audio.steady_from = math.inf
            elif (model.frames_learned or math.inf) < _FRAMES_TO_FIND_PAUSES:
                model.audio.steady_from = 0.0
        recording = recording if request.watches else recording.with_mouths(None)
        used = [name for name, stream in model.streams.items() if stream.weight > 0 or name == "audio"]
        observed = {name: rows for name, rows in model.observe(recording, used).items() if rows is not None}
        sample = None if request.noise is None else observed_by("audio", model.audio, request.noise)["audio"]
        sample = None if sample is None else adaptation.enough_noise(sample)
        loud, chosen = speaking_states(model), spread_stretches(recording.frames, stretches.PIECE_FRAMES)

        names: list[str] = []

        def read(posterior: Posterior) -> Float[Tensor, "frames sources*bins+1"]:
            names[:] = masks = adaptation.wiener_masks(posterior)
            return torch.cat([*masks.values(), posterior.probs["state"] @ loud[:, None]], 1).cpu()

        whole = recording.frames <= stretches.PIECE_FRAMES
        data = model.frames(observed if whole else {name: rows[chosen] for name, rows in observed.items()})
        posterior = adaptation.from_pauses(model, data, sample)
        rows = (
            read(posterior)
            if whole
            else stretches.infer_in_pieces(model, observed, read, request.report, adaptation.passes(model))
        )
        speaking = smoothed(_column(rows), _SMOOTHING_SECONDS * recording.front_end.frame_rate).clamp(0, 1)
        certain = torch.ones_like(speaking)
        lips = certain * recording.lips_visible * (set(observed) - set(recording.inputs) != {"audio"})
        masks, decisions = rows[:, :-1].chunk(len(names), 1), Decisions(speaking, certain, lips, certain, 0 * certain)
        return Recovery(masks[0], posterior, decisions, dict(zip(names, masks, strict=True)) if masks[1:] else {})


def _column(rows: Tensor) -> Tensor:
    return piecewise(lambda piece: piece[:, -1].clone(), rows)
