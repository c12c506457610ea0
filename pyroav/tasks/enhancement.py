"""Recovering a talker's voice."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

from jaxtyping import Float
from torch import Tensor

from pyroav.distributions import power
from pyroav.enhancer.recipe import Recipe
from pyroav.enhancer.result import Decisions
from pyroav.enhancer.talker import Model
from pyroav.errors import InputError
from pyroav.media import Recording, Sound, save_as_source
from pyroav.media.output import PathLike
from pyroav.paging import pieces, piecewise
from pyroav.parts import Posterior
from pyroav.tasks.listening import recover
from pyroav.tasks.microphones import Stereo, use_microphones
from pyroav.tasks.recordings import Source
from pyroav.tasks.scenes import Scene
from pyroav.tasks.tables import check_sound_output


@dataclass(eq=False)
class Enhanced:
    """A recording, and the mask on its spectrum that leaves the talker. Printed, it says in one line what happened.

    Attributes:
        gain: the mask, from 0 to 1.
        posterior: what the adapted model believed; its `model` holds the estimated gain and noise. Of a recording
            over about 90 s it covers only a part.
        decisions: on each frame, the probability that the talker speaks, that the lips were followed, and so on.
        stereo: what a second microphone adds to that gain; None unless two channels differ.
        masks: of each source, if a bare model's audio stream observes a `Superposition`.
        faces: if several people are seen speaking, the numbers of those who were kept.
    """

    recording: Recording
    gain: Float[Tensor, "frames bins"]
    posterior: Posterior
    decisions: Decisions
    stereo: Stereo | None = None
    masks: Mapping[str, Float[Tensor, "frames bins"]] = field(default_factory=dict)
    faces: tuple[int, ...] = ()

    @property
    def used(self) -> tuple[str, ...]:
        """What told the talker from the rest: "lips", "enrolment", both, or else "sound alone"."""
        found = {"lips": self.decisions.lips, "enrolment": self.decisions.enrolled}
        return tuple(name for name, probability in found.items() if probability.max() > 0.5) or ("sound alone",)

    @cached_property
    def removed_share(self) -> float:
        """The share of the recording's power that the mask takes out."""
        spectrum, kept, total = cast(Tensor, self.recording.spectrum), 0.0, 0.0
        for rows in pieces(len(spectrum)):
            heard = power(spectrum[rows])
            kept, total = kept + float((self.gain[rows] ** 2 * heard).sum()), total + float(heard.sum())
        return 1 - kept / total if total else 0.0

    def __str__(self) -> str:
        decided, used = self.decisions, " and the ".join(self.used)
        kept = "kept face" + "s" * (len(self.faces) > 1) + " " + " and ".join(map(str, self.faces))
        notes = {
            kept: bool(self.faces),
            "the talker was not heard": decided.speaking.max() < 0.5,
            "two voices were kept, since nothing says which is wanted": decided.other_voice.max() > 0.25,
            "the voice does not follow the lips": decided.lips.any() and "lips" not in self.used,
        }
        said = "".join(f"; {note}" for note, applies in notes.items() if applies)
        return f"{self.recording.name}: used the {used}, and removed {self.removed_share:.0%} of the power{said}"

    @cached_property
    def sound(self) -> Sound:
        """The voice, with the input's rate, channels and length, and no lag."""
        filtered = self.recording.filtered(self.gain)
        return self.stereo.applied(filtered) if self.stereo else filtered

    @property
    def removed(self) -> Sound:
        """What was taken out: adding it to `sound` gives the input."""
        return cast(Sound, self.recording.sound) - self.sound

    @cached_property
    def sources(self) -> dict[str, Sound]:
        """Each source of a `Superposition` by its name. Of any other model, "speech" and "noise"."""
        sounds = {name: self.recording.filtered(mask) for name, mask in self.masks.items()}
        return sounds or {"speech": self.sound, "noise": self.removed}

    def save(self, path: PathLike, removed: bool = False) -> None:
        """Write the voice, or what was removed: as sound, or under a video extension with the picture untouched."""
        check_sound_output(path, self.recording)
        save_as_source(self.recording, self.removed if removed else self.sound, path)


def enhance(
    model: Model | None,
    recording: Scene,
    *,
    face: int | None = None,
    noise: Source | None = None,
    limit: float | None = None,
    use: str = "both",
    alpha: float | None = None,
    weights: Mapping[str, float] | None = None,
    recipe: Recipe | None = None,
    stereo: bool = True,
    device: str | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Enhanced:
    """Recover a talker's voice from a noisy recording. The model is left as it was.

    With a model or a `face`, only that person is kept. With neither, so is everyone who is seen speaking.

    Args:
        model: the talker, from `fit`. With None, the talker is learned from this recording's lips.
        recording: a file, a recording, or one for each face as `load_faces` returns.
        face: the one to keep, counted from 1, left to right.
        noise: a sample of the interference alone.
        limit: the most that anything is turned down, in decibels, to leave some background.
        use: "both", "audio" or "video": the streams that decide the state.
        alpha: the paper's balance, from 0 (video alone) through 0.5 (both at full weight) to 1 (audio alone).
        weights: the factor on each named stream's log likelihood, in place of its default.
        recipe: how hard to work.
        stereo: whether to use the differences between two channels, if there are any.
        device: where to compute, such as "cuda"; by default where the model is.
        seed: fixes every random choice.
    """
    if limit is not None and not limit >= 0:
        raise InputError(f"the attenuation limit is 0 dB or more, not {limit}")
    heard, (gain, posterior, decisions, masks, faces) = recover(
        model, recording, face, noise, use, alpha, weights, recipe, device, seed, progress
    )
    floor = 0.0 if limit is None else 10 ** (-limit / 20)
    added = use_microphones(heard, gain, floor, progress) if stereo and len(faces) < 2 else None  # it follows one place
    gain = piecewise(lambda rows: rows.clamp_min(floor), gain) if floor else gain
    if floor and masks:  # what is left in the talker's comes out of the others'
        talker, first = next(iter(masks.items()))
        left = (1 - gain) / (1 - first).clamp_min(1e-9)
        masks = {name: gain if name == talker else left * mask for name, mask in masks.items()}
    return Enhanced(heard, gain, posterior, decisions, added, masks, tuple(faces))
