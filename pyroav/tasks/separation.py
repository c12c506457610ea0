"""A track for every face."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import torch

from pyroav.enhancer.enhancer import Enhancer
from pyroav.enhancer.recipe import Recipe
from pyroav.errors import InputError
from pyroav.media import Recording, Sound, save_as_source
from pyroav.media.output import PathLike
from pyroav.parts.coupled import default_dtype, seeded
from pyroav.progress import progress_bar
from pyroav.speakers.tracks import Tracks
from pyroav.tasks.conversations import request_for, voice_tracks
from pyroav.tasks.devices import resolve_device
from pyroav.tasks.listening import noise_sample
from pyroav.tasks.locating import Speakers
from pyroav.tasks.recordings import Source, listed, require_fitted
from pyroav.tasks.scenes import Scene, conversation_in, heard_and_seen, is_shown
from pyroav.tasks.synchrony import in_sync
from pyroav.tasks.tables import check_sound_output, prepare_folder, suffix_for

BACKGROUND, RTTM = "background", "speakers.rttm"


def file_names(faces: Sequence[int], suffix: str, pictured: Sequence[int] | None = None) -> list[str]:
    """What `Separated.save` writes for the faces with these numbers."""
    portraits = [f"face-{face}.png" for face in (faces if pictured is None else pictured)]
    return [*(f"face-{face}{suffix}" for face in faces), BACKGROUND + suffix, *portraits, RTTM]


@dataclass(eq=False)
class Separated:
    """A recording split among its faces. Printed, it says who talks and for how long.

    Attributes:
        speakers: who speaks when, as `locate` gives it.
        voices: by each person's face number, which of the masks' voices are theirs; none for a listener. A face that
            the voice shows to be an earlier one's person has no entry.
        enrolled: by face number, the place among the given models of the one that was used for that person.
    """

    speakers: Speakers
    voices: dict[int, list[int]]
    masks: Tracks
    enrolled: dict[int, int]

    @property
    def recording(self) -> Recording:
        return self.speakers.faces[0]

    def _heard(self, voices: Sequence[int]) -> Sound:
        return self.recording.filtered(self.masks.mask(voices))

    @cached_property
    def tracks(self) -> dict[str, Sound]:
        """By name: "face-1", "face-2" and so on, then "background". They have the input's form, and add up to it."""
        faces = {f"face-{face}": self._heard(voices) for face, voices in self.voices.items()}
        rest = cast(Sound, self.recording.sound)
        for sound in faces.values():
            rest -= sound
        return faces | {BACKGROUND: rest}

    def save(self, folder: PathLike, format: str | None = None) -> list[Path]:
        """Write the tracks, a picture of each face that came from a file, and speakers.rttm.

        Args:
            format: an extension such as "wav"; by default the input's. Under a video's, each track has the picture.

        Returns:
            The files.

        Raises:
            InputError: if they cannot be written, or one would replace the input.
        """
        source = self.recording.source
        pictured = [face for face in self.voices if source and is_shown(self.speakers.faces[face - 1])]
        names = file_names(list(self.voices), suffix_for(source, format), pictured)
        paths = prepare_folder(folder, names, self.recording.files)
        check_sound_output(paths[0], self.recording)
        for sound, path in zip(self.tracks.values(), paths, strict=False):
            save_as_source(self.recording, sound, path)
        for face in pictured:
            self.speakers.faces[face - 1].save_portrait(Path(folder, f"face-{face}.png"))
        self.speakers.save(paths[-1])
        if others := sorted({*Path(folder).glob("face-[0-9]*")} - {*paths}):
            logging.getLogger("pyroav").warning(
                "%s: is left from an earlier run, and is no part of this one.", others[0]
            )
        return paths

    def __str__(self) -> str:
        used = [f"face {face} is the talker of model {model + 1}" for face, model in self.enrolled.items()]
        return "\n".join([str(self.speakers), *used])


@torch.no_grad()
def separate(
    scene: Scene,
    models: Enhancer | Sequence[Enhancer] = (),
    *,
    noise: Source | None = None,
    recipe: Recipe | None = None,
    device: str = "cpu",
    seed: int = 0,
    progress: bool = True,
    **options: Any,
) -> Separated:
    """Split a conversation into a track for each face, and the background. It needs no enrolment.

    Args:
        scene: a video, or a recording for each face with the same sound, as `load_faces` returns.
        models: enrolments of any of the people, in any order. Each is matched to its person by voice.
        noise: a sample of the background alone.
        recipe: how hard to work.
        device: where to run the network, such as "cuda".
        options: those of `load`, for a path.

    Returns:
        The tracks, and who speaks when.

    Raises:
        InputError: if the scene lacks sound or a face, or a model is not a fitted `Enhancer`.
    """
    given = [models] if isinstance(models, Enhancer) else listed(models)
    for model in given:
        if not isinstance(model, Enhancer) or not model.separates_voices or model.enrolled.evidence is None:
            raise InputError(
                "separate knows a model by its voice, so each must be an Enhancer, such as the default, that "
                "was fitted to recordings"
            )
        require_fitted(model, "audio")
    where, sample = resolve_device(device), None if noise is None else noise_sample(None, noise)
    faces = [in_sync(face) for face in heard_and_seen(scene, progress=progress, **options)]
    with seeded(seed), default_dtype(torch.float32), progress_bar("Separating", 2, progress) as report:
        talk = conversation_in(faces, where, lambda done: report(done, ""))
        known = talk.recognise([cast(Any, model.enrolled.evidence) for model in given])
        request = partial(request_for, recipe=recipe, sample=sample, device=where, report=lambda d: report(1 + d, ""))
        masks = voice_tracks(talk, {voice: (given[n], request(given[n])) for voice, n in known.items()}, request(None))
        speakers = Speakers.of(talk)
    voices = {face + 1: talk.voices_of(face) for face in sorted(set(talk.people))}
    enrolled = {face: known[voice] for face, own in voices.items() for voice in own if voice in known}
    for number in sorted(set(range(len(given))) - set(enrolled.values())):
        logging.getLogger("pyroav").warning("%s: no face has the voice of model %d.", faces[0].name, number + 1)
    return Separated(speakers, voices, masks, enrolled)
