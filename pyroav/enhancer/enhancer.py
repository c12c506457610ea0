"""An enhancer: any model, with replaceable stages around it."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from pyroav import inference
from pyroav.enhancer import enrolment, selection
from pyroav.enhancer.analysis import predicted_throughout, shows_lips
from pyroav.enhancer.animator import Animator
from pyroav.enhancer.enrolment import Enrolled
from pyroav.enhancer.features import BandFeatures
from pyroav.enhancer.filterbank import BANDS, FRONT_END, MELS
from pyroav.enhancer.holder import Holder, sees_more_than_sound
from pyroav.enhancer.lip_predictor import LipPredictor
from pyroav.enhancer.recipe import Request
from pyroav.enhancer.recovery import recover
from pyroav.enhancer.result import Recovery
from pyroav.enhancer.separator import MaskNetwork, Separator
from pyroav.enhancer.stages import READING, Stages
from pyroav.errors import InputError
from pyroav.inference import Fit
from pyroav.inference.workers import ALONE, Workers
from pyroav.media import Recording
from pyroav.parts import Coupled, Features, Frames, Speech, Stream, Variable
from pyroav.parts.coupled import default_dtype, seeded
from pyroav.progress import counted

DEFAULT: Any = "default"
STAGES = ("features", "lip_predictor", "separator", "mask_network", "animator")


class Enhancer(Holder):
    """A model, with the stages that make it a strong enhancer. `fit`, `enhance` and the rest take it as a model.

        Enhancer(Coupled(Markov(32), audio=SpeechInNoise(Independent(16)), video=Lips()))

    Each stage can be replaced, or left out with None. The model's attributes, such as `audio`, can be read from it.

    Args:
        coupled: a model with a stream called `audio`. A `Features` stream called `reading` observes the lip predictor.
        features: what the audio stream observes. By default `BandFeatures` if it has 128 bins, or else its own choice.
        lip_predictor: from lips to the sound's envelope; by default a `LipPredictor`.
        separator: from a mixture to two voices and noise; by default a `Separator`.
        mask_network: from a mixture and the model's posterior to the final mask; by default a `MaskNetwork`.
        animator: from sound to lips, for `animate` and `fill`; by default they go through the model's states.
    """

    filters_by_state = False
    default_passes = 10  # of EM, in `fit`, where there are five copies of the enrolment to pass over

    def __init__(
        self,
        coupled: Coupled,
        *,
        features: Any = DEFAULT,
        lip_predictor: Any = DEFAULT,
        separator: Any = DEFAULT,
        mask_network: Any = DEFAULT,
        animator: Animator | None = None,
    ) -> None:
        if not isinstance(coupled, Coupled) or "audio" not in coupled.streams:
            raise InputError("an Enhancer holds a Coupled model with a stream called 'audio'")
        on_bands = getattr(coupled.audio, "bins", None) == BANDS
        self.coupled, self.enrolled, self.animator = coupled, Enrolled.nobody(), animator
        self.features = (BandFeatures() if on_bands else None) if features is DEFAULT else features
        self.lip_predictor = LipPredictor() if lip_predictor is DEFAULT else lip_predictor
        self.separator = Separator() if separator is DEFAULT else separator
        self.mask_network = MaskNetwork() if mask_network is DEFAULT else mask_network
        coupled.front_end = coupled.front_end or FRONT_END
        self._check()

    def _check(self) -> None:
        audio, reading = self.coupled.audio, self.coupled.streams.get(READING)
        for name in STAGES:
            if (stage := getattr(self, name)) is not None and (isinstance(stage, type) or not callable(stage)):
                raise InputError(f"{name} must be a callable object or None, not {stage!r}")
        if self.features is not None:
            if isinstance(audio, Speech) and type(audio).observe is not Speech.observe:
                raise InputError(f"{type(audio).__name__} has its own observe(), so give the Enhancer features=None")
            if (bands := len(self.features.centres)) != getattr(audio, "bins", bands):
                raise InputError(f"the features have {bands} bands, and the audio stream has {audio.bins} bins")
        fits = isinstance(reading, Features) and reading.dimensions <= MELS
        if reading is not None and self.lip_predictor is not None and not fits:
            raise InputError(f"the stream {READING!r} observes the lip predictor, so it is Features({MELS}) or smaller")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "coupled" not in vars(self):
            raise AttributeError(name)
        return getattr(self.coupled, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Stream | Variable):
            raise InputError(f"a built model cannot take another {name!r}; make a new Enhancer(Coupled(...))")
        if name == "front_end":
            self.coupled.front_end = value
        else:
            super().__setattr__(name, value)

    def to(self, *where: Any, **options: Any) -> Self:
        """Move the model. The stages keep their tensors on the CPU, in single precision."""
        self.coupled.to(*where, **options)
        return self

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: int | None = None) -> Self:
        return self.to(torch.device("cuda", device) if device is not None else "cuda")

    def double(self) -> Self:
        return self.to(torch.float64)

    def float(self) -> Self:
        return self.to(torch.float32)

    @property
    def separates_voices(self) -> bool:
        return self.separator is not None

    @property
    def stages(self) -> Stages:
        self._check()
        return Stages(self.coupled, *(getattr(self, name) for name in STAGES))

    def _learned(self) -> nn.ModuleDict:
        return nn.ModuleDict({name: s for name in STAGES if isinstance(s := getattr(self, name), nn.Module)})

    def state_dict(self) -> dict[str, Tensor]:
        """The model's tensors by their own names, then those of `stages.` and `enrolled.`."""
        enrolled = {f"enrolled.{name}": tensor for name, tensor in self.enrolled._asdict().items()}
        return self.coupled.state_dict() | self._learned().state_dict(prefix="stages.") | enrolled

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        """Take on the tensors that `state_dict` gives."""
        stages = self._learned()
        self.coupled.load_state_dict({name: tensors[name] for name in self.coupled.state_dict()})
        stages.load_state_dict({name: tensors[f"stages.{name}"] for name in stages.state_dict()})
        self.enrolled = Enrolled(*(tensors[f"enrolled.{name}"] for name in Enrolled._fields))

    @property
    def watches(self) -> bool:
        return self.lip_predictor is not None or sees_more_than_sound(self.coupled)

    @property
    def learns_from_mixture(self) -> bool:  # type: ignore[override]
        return self.separator is not None

    def honours(self) -> dict[str, bool]:
        return {"rounds": self.mask_network is not None, "steps": isinstance(self.mask_network, MaskNetwork)}

    def frequencies(self, columns: int) -> Float[np.ndarray, " columns"]:
        return self.stages.frequencies

    def observe(self, recording: Recording) -> dict[str, Tensor | None]:
        """What each stream makes of a recording through the stages, with the sound at unit level."""
        observed = self._others(recording, None)
        if recording.sound is not None:
            observed["audio"] = self.stages.levelled_audio(recording)
        return observed

    def observe_picture(self, recording: Recording) -> dict[str, Tensor | None]:
        return self._others(recording, self.stages.listening_weights)

    def _others(self, recording: Recording, weights: Mapping[str, Any] | None) -> dict[str, Tensor | None]:
        with default_dtype(torch.float32):
            reads = self.lip_predictor and READING in self.coupled.streams and shows_lips(recording)
            predicted = predicted_throughout(self.lip_predictor, recording) if reads else None
            return {**self.stages.others(recording, predicted, weights)}

    def recover(self, recording: Recording, request: Request) -> Recovery:
        with default_dtype(torch.float32):
            return recover(self.stages, self.enrolled, recording, request)

    def holding(self, coupled: Coupled) -> Self:
        other = copy.copy(self)
        other.coupled = coupled
        return other

    def training_frames(self, clips: Any) -> Frames:
        if not are_recordings(clips):
            return self.frames(clips)
        with seeded(0), default_dtype(torch.float32):
            data, self.enrolled = enrolment.unaugmented(self.stages, self.enrolled, clips)
        return data

    def enrol(self, clips: Any, workers: Workers = ALONE, **options: Any) -> Fit:
        """Learn the stages and the model from clean recordings, or the model alone from arrays. Recordings add up."""
        whole = cast(Coupled, self)  # to a `Fit`, it stands in for the model that it holds
        if not are_recordings(clips):
            return replace(inference.fit(self.coupled, self.frames(clips), workers=workers, **options), model=whole)
        closed = all(part.wrote("update") for part in self.coupled.streams.values())
        if options.get("passes") is None and options.get("method") in (None, "em") and closed:
            options["passes"] = self.default_passes
        options["checkpoint"] = options.get("checkpoint") if workers.leads else None
        recordings = selection.at_most(enrolment.LONGEST_FRAMES, clips, workers)
        shown = counted("Separating", recordings, options.get("progress", True))
        # On a copy, so that a fit that is refused leaves the predictor as it was.
        stages = replace(self.stages, lip_predictor=copy.deepcopy(self.lip_predictor))
        with seeded(options.get("seed", 0)), default_dtype(torch.float32):
            result, self.enrolled = enrolment.enrol(stages, self.enrolled, shown, **options)
        self.lip_predictor = stages.lip_predictor
        return replace(result, model=whole)


def are_recordings(clips: Any) -> bool:
    return isinstance(clips, list) and all(isinstance(clip, Recording) for clip in clips)
