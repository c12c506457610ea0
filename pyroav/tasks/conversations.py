"""Enhancing when there are several faces: whom to keep, and each voice's mask."""

from collections.abc import Callable, Mapping
from typing import cast

import torch

from pyroav.enhancer.enhancer import Enhancer
from pyroav.enhancer.recipe import Recipe, Request
from pyroav.enhancer.result import Decisions, Recovery
from pyroav.enhancer.talker import Model, holder
from pyroav.media import Recording
from pyroav.speakers.conversation import Conversation
from pyroav.speakers.tracks import Tracks, tracks_of
from pyroav.tasks.scenes import conversation_in


def request_for(
    model: Model | None,
    recipe: Recipe | None,
    sample: Recording | None,
    device: torch.device,
    report: Callable[[float], None],
) -> Request:
    """With the model's own weights."""
    held, recipe = holder(model), recipe or Recipe()
    held.require(recipe)
    return Request(
        recipe,
        {name: stream.listening_weight for name, stream in held.coupled.streams.items()},
        True,
        sample,
        device,
        report,
    )


def voice_tracks(talk: Conversation, enrolled: Mapping[int, tuple[Enhancer, Request]], request: Request) -> Tracks:
    """Each voice's mask: by its own enhancer if it has one, and otherwise by the default with this `request`."""
    unenrolled = cast(Enhancer, holder(None)), request
    return tracks_of(talk, [enrolled.get(voice, unenrolled) for voice in range(len(talk.casting.cast))])


def in_conversation(
    enhancer: Enhancer, faces: list[Recording], face: int | None, request: Request
) -> tuple[int, Recovery | None]:
    """A face that is kept, and the result; None if only that face speaks, which is the enhancer's usual case."""
    talk = conversation_in(faces, request.device, lambda done: request.report(done / 2), enhancer.separator)
    known = talk.recognise([enrolment] if (enrolment := enhancer.enrolled.evidence) else [])
    faces_of = talk.casting.cast
    seen = [voice for voice, own in enumerate(faces_of) if own is not None]
    if face is not None:
        kept = talk.voices_of(face)
    elif enhancer.coupled.is_fitted and (known or seen):  # of strangers, the one who talks most
        voice = next(iter(known)) if known else max(seen, key=lambda voice: float(talk.speaking[:, voice].sum()))
        kept = [voice] if (own := faces_of[voice]) is None else talk.voices_of(own)
    else:
        kept = seen
    shown = sorted({talk.people[own] for voice in kept if (own := faces_of[voice]) is not None})
    if kept == seen and len(seen) < 2:
        return cast(int, faces_of[seen[0]]) if seen else face or 0, None

    request = request._replace(report=lambda done, report=request.report: report(0.5 + done / 2))  # type: ignore[misc]
    own_voices = known if enhancer.enrolled.evidence else kept if enhancer.coupled.is_fitted else range(len(faces_of))
    usual = request_for(None, request.recipe, request.noise, request.device, request.report)
    tracks = voice_tracks(talk, dict.fromkeys(own_voices, (enhancer, request)), usual)
    speaking, others = talk.heard(kept), talk.heard([voice for voice in range(len(faces_of)) if voice not in kept])
    visible = sum((faces[own].lips_visible for own in shown), torch.zeros_like(speaking)).clamp_max(1)
    enrolled = torch.full_like(speaking, float(enhancer.coupled.is_fitted and bool(set(kept) & set(own_voices))))
    decisions = Decisions(speaking, 1 - (1 - tracks.noisy) * (1 - others), visible, enrolled, 0 * speaking)
    posterior = next(tracks.posteriors[voice] for voice in (*kept, *tracks.posteriors) if voice in tracks.posteriors)
    by_face = {own + 1: talk.heard(talk.voices_of(own)) for own in shown}
    return next(iter(shown), face or 0), Recovery(tracks.mask(kept), posterior, decisions, faces=by_face)
