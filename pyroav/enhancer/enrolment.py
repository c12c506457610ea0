"""Learning a talker from clean recordings. Only sums and parameters are kept."""

import copy
import hashlib
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import chain, compress
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from pyroav import inference, paging
from pyroav.enhancer import presence, states
from pyroav.enhancer.analysis import analyse, shows_lips, target_envelope, windows
from pyroav.enhancer.animator import lip_boxes
from pyroav.enhancer.assignment import VoiceEvidence
from pyroav.enhancer.embedder import DIMENSIONS
from pyroav.enhancer.filterbank import FRONT_END, Bands, Envelope, fine, speech_power
from pyroav.enhancer.muting import sounding, without_muted_lips
from pyroav.enhancer.separator import Mixture
from pyroav.enhancer.series import moving
from pyroav.enhancer.stages import READING, Stages
from pyroav.errors import InputError
from pyroav.inference.corpus import Corpus
from pyroav.inference.start import keeping_changes, start_stream
from pyroav.media import Recording
from pyroav.parts import Frames, SpeechInNoise

LONGEST_FRAMES = 30_000  # ten minutes
_FOLLOWED_FRAMES, _FOLLOWING_SAMPLE = 6000, 750
_DROWNING = 20  # times the power of loud speech, or of the usual noise if that is more
Rows = dict[str, Tensor]


class Enrolled(NamedTuple):
    """What is remembered of an enrolment, besides the parameters.

    Attributes:
        voice: the total precision of its speaker embeddings, then their precision-weighted sum.
        clips: each clip's digest and number of frames, so that one given again does not count twice.
    """

    voice: Float[Tensor, " 1+dimensions"]
    clips: Int[Tensor, "clips 2"]

    @classmethod
    def nobody(cls) -> "Enrolled":
        return cls(torch.zeros(1 + DIMENSIONS, dtype=torch.float32), torch.zeros(0, 2, dtype=torch.long))

    @property
    def evidence(self) -> VoiceEvidence | None:
        return VoiceEvidence(self.voice[1:], self.voice[0]) if self.voice[0] else None

    @property
    def frames(self) -> int:
        return int(self.clips[:, 1].sum())

    def has(self, clip: "Clip") -> bool:
        return clip.digest in self.clips[:, 0].tolist()

    def adding(self, clips: Sequence["Clip"]) -> "Enrolled":
        voices = [torch.cat([clip.voice.precision[None], clip.voice.total]) for clip in clips if clip.voice]
        rows = torch.tensor([(clip.digest, int(clip.live.sum())) for clip in clips], dtype=torch.long)
        return Enrolled(self.voice + sum(voices), torch.cat([self.clips, rows.view(-1, 2)]))


class Clip(NamedTuple):
    """Up to 90 s of an enrolment, with only the talker left in its sound."""

    recording: Recording
    bands: Bands
    live: Bool[Tensor, " frames"]  # not muted
    voice: VoiceEvidence | None
    digest: int


def _drowned(bands: Bands, mask: Bands, live: Bool[Tensor, " frames"]) -> Bool[Tensor, " frames"]:
    """Frames under something so loud that what leaks through the mask would outweigh the speech."""
    if live.sum() < FRONT_END.frame_rate:  # too little to say how loud the speech is
        return torch.zeros_like(live)
    kept, removed = (speech_power(share**2 * bands) for share in (mask, 1 - mask))
    loud = kept.where(live, torch.nan).nanquantile(0.9).maximum(removed.where(live, torch.nan).nanmedian())
    return live & (moving(removed, 5) > _DROWNING * loud)


def cleaned(stages: Stages, recordings: Iterable[Recording]) -> Iterator[Clip]:
    """Whatever is not the talker, such as a thump, a hum or a second voice, must not be learned as their voice."""
    for window in chain.from_iterable(windows(recording, context=0) for recording in recordings):
        recording = without_muted_lips(window.recording)
        mixture = Mixture.of(cast(Tensor, recording.spectrum))
        digest = hashlib.blake2b(cast(np.ndarray, recording.waveform).tobytes(), digest_size=7).digest()
        analysis, mask = analyse(stages, recording, mixture, None, False), torch.ones_like(mixture.bands)
        if analysis.masks is not None:
            mask = presence.sparing_rumble(mixture.bands, analysis.masks[..., :2] @ analysis.identity.kept)
        if analysis.identity.kept.min() == 1:
            message = "%s: holds two voices, and nothing says which is the talker's. Both are learned."
            logging.getLogger("pyroav").warning(message, recording.name)
        drowned = _drowned(mixture.bands, mask, live := sounding(recording))
        mask, live = mask * ~drowned[:, None], live & ~drowned
        speech = recording.with_sound(recording.filtered(mask @ fine().spread))
        yield Clip(speech, mask**2 * mixture.bands, live, analysis.voice, int.from_bytes(digest))


def read_lips(stages: Stages, clips: Sequence[Clip], learned: Sequence[bool]) -> list[Envelope | None]:
    """Each clip's predicted envelope. The predictor learns from the chosen clips, and predicts those out of fold."""
    if (predictor := stages.lip_predictor) is None:
        return [None] * len(clips)
    seen = [number for number, clip in enumerate(clips) if shows_lips(clip.recording)]
    chosen = [number for number in seen if learned[number]]
    targets = [target_envelope(clips[number].bands, clips[number].recording.lips_visible) for number in chosen]
    found = predictor.learn([clips[number].recording for number in chosen], targets) if chosen else []
    by_clip = dict(zip(chosen, found, strict=True))
    by_clip |= {number: predictor(clips[number].recording) for number in seen if number not in by_clip}
    return [by_clip.get(number) for number in range(len(clips))]


def learn_states(
    stages: Stages, clips: Sequence[Clip], others: Iterable[Mapping[str, Tensor]], earlier_frames: int, **options: Any
) -> inference.Fit:
    """Fit the model to the clips' sound and their `others` streams, and to what it knew of `earlier_frames`."""
    model = stages.coupled

    def copies(clip: Clip, rows: Mapping[str, Tensor]) -> Iterator[dict[str, Tensor]]:
        yield from states.augmented(stages, clip.recording, rows, clip.live)
        paging.release()

    audio = model.streams["audio"]
    steady = audio.steady_noise() if isinstance(audio, SpeechInNoise) and options.get("clean", True) else nullcontext()
    with steady:
        earlier = states.replayed(model, min(earlier_frames, LONGEST_FRAMES)) if earlier_frames else ()
        data = model.frames(chain(chain.from_iterable(map(copies, clips, others)), earlier))
        if options.get("initialise") is True or (options.get("initialise") is None and not model.is_fitted):
            with (
                model.frozen(options.get("frozen", ())),
                keeping_changes(model, not options.get("initialise"), model.environment),
            ):
                states.start_states(model, Corpus(model, data).sample)
            options["initialise"] = bool(options.get("restarts"))  # which all start from k-means
        return inference.fit(model, data, **options)


@torch.no_grad()
def _follow_states(stages: Stages, clips: Sequence[Clip], predicted: Sequence[Envelope | None]) -> None:
    """Start the streams with no listening weight from the states, so that they have no say in what those are."""
    model, following = stages.coupled, {name for name, weight in stages.listening_weights.items() if not weight}
    seen = [(clip, rows) for clip, rows in zip(clips, predicted, strict=True) if clip.recording.lips_visible.any()]
    if not (seen and following - {"audio"}):
        return
    seen = seen[:: -(-sum(len(clip.live) for clip, _ in seen) // _FOLLOWED_FRAMES)]
    data = model.frames(_observed(stages, clip, rows, None) for clip, rows in seen)
    belief = model.infer(data.only(set(data.values) - following | {"audio"})).probs["state"]
    for name in following.intersection(data.values) - {"audio"}:
        rows = data.present[name].nonzero()[:, 0]
        rows = rows[:: -(-len(rows) // _FOLLOWING_SAMPLE)]
        start_stream(model, name, data, belief, rows)


def _observed(stages: Stages, clip: Clip, predicted: Envelope | None, weights: Mapping[str, float] | None) -> Rows:
    recording = copy.copy(clip.recording)  # so that what it caches is let go
    return {"audio": stages.levelled_audio(recording), **stages.others(recording, predicted, weights)}


def enrol(
    stages: Stages, enrolled: Enrolled, recordings: Iterable[Recording], **options: Any
) -> tuple[inference.Fit, Enrolled]:
    """Fit the stages and their model in place. The options are those of `pyroav.inference.fit`."""
    model, clips = stages.coupled, list(cleaned(stages, recordings))
    frozen, new = set(model.names(options.get("frozen", ()))), [not enrolled.has(clip) for clip in clips]
    holds_lips = any(frozen & set(model.names(name)) for name in ("video", READING) if name in model.streams)
    predicted = read_lips(stages, clips, [is_new and not holds_lips for is_new in new])
    others = (
        stages.others(copy.copy(clip.recording), rows, stages.listening_weights)
        for clip, rows in zip(clips, predicted, strict=True)
    )
    added = list(compress(clips, new))
    enrolled = enrolled.adding(added)
    earlier = enrolled.frames - sum(int(clip.live.sum()) for clip in clips)
    result = learn_states(stages, clips, others, max(earlier, 0), **options)
    with model.frozen(frozen):
        _follow_states(stages, clips, predicted)
    seen = [clip for clip in added if clip.recording.lips_visible.any()]
    if stages.animator and seen and not holds_lips:
        stages.animator.learn([(clip.bands, lip_boxes(clip.recording), clip.recording.lips_visible) for clip in seen])
    return result, enrolled


def unaugmented(stages: Stages, enrolled: Enrolled, recordings: Sequence[Recording]) -> tuple[Frames, Enrolled]:
    """The weighted streams on the recordings' own frames, once the lip predictor has learned from them."""
    for recording in recordings:
        if recording.sound is None:
            raise InputError(f"{recording.name}: has no sound")
    clips = list(cleaned(stages, recordings))
    new = [not enrolled.has(clip) for clip in clips]
    pairs = zip(clips, read_lips(stages, clips, new), strict=True)
    data = stages.coupled.frames(_observed(stages, *pair, stages.listening_weights) for pair in pairs)
    return data, enrolled.adding(list(compress(clips, new)))
