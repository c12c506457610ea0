"""Who has the floor throughout a recording: the separator's outputs, shared among the people by one posterior."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, cast

import torch
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from pyroav import paging
from pyroav.enhancer import presence
from pyroav.enhancer.analysis import LONGEST_WHOLE_FRAMES, Window, windows
from pyroav.enhancer.assignment import VoiceEvidence
from pyroav.enhancer.filterbank import band_power, fine, speech_power
from pyroav.enhancer.identity import OTHER_PERSON
from pyroav.enhancer.network import Masks
from pyroav.enhancer.separator import Mixture
from pyroav.enhancer.series import moving
from pyroav.enhancer.steps import by_frame
from pyroav.media import Mouths, Recording, likeness
from pyroav.speakers import casting, cues
from pyroav.speakers.streams import conversation_model

# Log odds that two faces are one person. The embedder cannot tell similar people apart, so it says little.
_MOST_BY_VOICE, _MOST_BY_LIPS, _SAME_PERSON = 1.5, 5.0, 2.5
_RESIDUE = 0.05  # of the voices' power: less is likelier to have leaked from another voice than to be speech
_NOISY_SHARE = 0.25  # of a window


class Stretch(NamedTuple):
    """One window of a conversation.

    Attributes:
        faces: the window as each face shows it.
        floor: the probability that each voice has the floor.
        lags: the frames by which the sound is later than each face's lips predict.
    """

    window: Window
    faces: list[Recording]
    voices: Float[Tensor, "frames bands voices"]
    noise: Float[Tensor, "frames bands"]
    floor: Float[Tensor, "frames voices"]
    lags: list[int]


def _separated(separator: Callable[[Mixture], Masks], mixture: Mixture) -> Masks:
    """In noise the separator tends to put both voices in one output, so it runs again on the speech alone."""
    masks = separator(mixture)
    speech = masks[..., :2].sum(-1)
    if presence.noise(mixture.bands, speech).mean() < _NOISY_SHARE:
        return masks
    again = separator(Mixture.of(mixture.spectrum * (speech @ fine().spread), mixture.device))[..., :2] + 1e-6
    return torch.cat([again * (speech / again.sum(-1))[..., None], masks[..., 2:]], -1)


class Conversation:
    """The voices in a recording, and their faces. Making one draws from torch's generator.

    A long recording is separated a minute at a time and then inferred whole, so a voice that is learned late is
    known in earlier reaction shots too.

    Args:
        faces: one recording for each, all with the same sound.
        report: takes the progress, from 0 to 1.
    """

    def __init__(
        self,
        faces: Sequence[Recording],
        separator: Callable[[Mixture], Masks],
        predictor: cues.Predictor,
        device: torch.device,
        report: Callable[[float], None] = lambda done: None,
    ) -> None:
        self.faces, self._separated, self._lags = list(faces), list[Masks](), list[list[int]]()
        self._whole = list(self._windows()) if faces[0].frames <= LONGEST_WHOLE_FRAMES else None
        shelf, observed = paging.Shelf(), []
        for window, parts in self._whole or self._windows():
            report(window.frames.start / faces[0].frames)
            mixture = Mixture.of(cast(Tensor, window.recording.spectrum), device)
            self._separated.append(shelf.keep_tensor(masks := _separated(separator, mixture)))
            steps, lags = cues.observe(parts, predictor, mixture.bands, masks)
            observed.append(steps)
            self._lags.append(lags)
        self.casting = casting.cast_of(conversation_model([None], len(faces)).frames(observed))

    def _windows(self) -> Iterator[tuple[Window, list[Recording]]]:
        for each in zip(*map(windows, self.faces), strict=True):
            yield each[0], [window.recording for window in each]

    def stretches(self) -> Iterator[Stretch]:
        owners = self.casting.owners.split(self.casting.posterior.data.lengths)
        each = zip(self._whole or self._windows(), self._separated, owners, self._lags, strict=True)
        for (window, parts), masks, by_step, lags in each:
            owned, floor = by_frame(by_step, len(masks)), by_frame(by_step.sum(1).clamp_max(1), len(masks))
            yield Stretch(window, parts, masks[..., :2] @ owned, masks[..., 2], floor, lags)

    def recognise(self, enrolled: Sequence[VoiceEvidence]) -> dict[int, int]:
        """Which enrolment each voice is of, where one is. Their embeddings then guide who owns what."""
        if not enrolled:
            return {}
        odds = torch.stack([known.same_as(self.casting.voices) for known in enrolled], 1)
        pairs = zip(*linear_sum_assignment(odds.numpy(), maximize=True), strict=True)
        found = {int(voice): int(known) for voice, known in pairs if odds[voice, known] > math.log(OTHER_PERSON)}
        self.casting = casting.knowing(self.casting, {voice: enrolled[known] for voice, known in found.items()})
        return found

    @cached_property
    def people(self) -> list[int]:
        """For each face, the first face of the same person. Looks alone may split someone whom the voice joins."""
        voice_of = {face: voice for voice, face in enumerate(self.casting.cast) if face is not None}
        voices, scores = self.casting.voices, casting.face_scores(self.casting)
        mouths = [cast(Mouths, face.mouths) for face in self.faces]

        def by_sound(one: int, other: int) -> float:
            """Whether their voices are alike or, if only one has a voice, whether the other's lips follow it too."""
            if one in voice_of and other in voice_of:
                first = VoiceEvidence(*(part[voice_of[one]] for part in voices))
                return min(float(first.same_as(voices)[voice_of[other]]), _MOST_BY_VOICE)
            follows = [float(scores[voice_of[a], b]) for a, b in ((one, other), (other, one)) if a in voice_of]
            return min(max(follows, default=0.0), _MOST_BY_LIPS)

        looks = {pair: likeness(mouths[pair[0]], mouths[pair[1]]) for pair in combinations(range(len(mouths)), 2)}
        first = list(range(len(mouths)))
        for (one, other), odds in sorted(looks.items(), key=lambda entry: -entry[1]):
            members = [face for face, person in enumerate(first) if person in (first[one], first[other])]
            never_together = all(looks[pair] > -math.inf for pair in combinations(members, 2))
            if never_together and (heard := by_sound(one, other)) > 0 and odds + heard > _SAME_PERSON:
                first = [members[0] if face in members else person for face, person in enumerate(first)]
        return first

    def voices_of(self, face: int) -> list[int]:
        """The voices of the person with this face: none for a listener, and seldom more than one."""
        people = self.people
        return [v for v, own in enumerate(self.casting.cast) if own is not None and people[own] == people[face]]

    @cached_property
    def speaking(self) -> Float[Tensor, "frames voices"]:
        """The probability that each voice is heard. Several may be at once."""
        found = torch.empty(self.faces[0].frames, len(self.casting.cast))
        for window, _, voices, _, floor, _ in self.stretches():
            bands = band_power(cast(Tensor, window.recording.spectrum))
            power = moving(speech_power(voices.mT**2 * bands[:, None]), 5)
            masks = voices * (power > _RESIDUE * power.sum(1, keepdim=True))[:, None]
            each = [presence.speaking(bands, masks[..., v], None, floor[:, v]) for v in range(floor.shape[1])]
            found[window.frames] = torch.stack(each, 1)[window.kept]
        return found

    def heard(self, voices: Sequence[int]) -> Float[Tensor, " frames"]:
        """The probability that any of these voices is heard."""
        return 1 - (1 - self.speaking[:, list(voices)]).prod(1)
