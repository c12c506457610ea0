"""What `sync` finds, and the two ways to act on it: retime the mouths, or write the sound retimed."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from jaxtyping import Float

from pyroav.errors import InputError
from pyroav.media import VIDEO_SUFFIXES, Mouths, Recording, Sound, save_as_source, save_with_picture
from pyroav.media.output import PathLike
from pyroav.media.samples import resampled, window
from pyroav.parts import Posterior
from pyroav.parts.lag import STEP_SECONDS
from pyroav.tasks.synchrony.drift import MOST_DRIFT, Course
from pyroav.tasks.synchrony.lead import TalkerLead
from pyroav.tasks.tables import check_sound_output

CONFIDENT = 0.5
_HARMLESS_MS = 40.0  # a lag that the models bear without the mouths being moved
_LONGEST_LEAD_MS = 500.0
_CLOCK_TICKS = 10**7  # the resampler takes whole rates, of which only the ratio matters


@dataclass(eq=False)
class Synchrony:
    """A recording's offset and drift. Neither means anything unless `confident`.

    Attributes:
        audio_late_ms: at the recording's start, if the lips have their usual lead; negative if the sound is early.
        confidence: from 0 to 1, that this sound belongs to these lips with this timing.
        agreement: how well the lips predict the sound at each of `offsets_ms`, in deviations above chance.
        posterior: of `lag_model`, over each frame's "lead" and the offset ("state"), which is counted from the middle
            of `offsets_ms`. The drift is taken out first.
    """

    recording: Recording
    audio_late_ms: float
    confidence: float
    offsets_ms: Float[np.ndarray, " lags"]
    agreement: Float[np.ndarray, " lags"]
    posterior: Posterior
    course: Course
    lead: TalkerLead = field(default_factory=TalkerLead)

    @property
    def confident(self) -> bool:
        """Whether the confidence is high enough to report an offset."""
        return self.confidence >= CONFIDENT

    @property
    def drift_percent(self) -> float:
        """How fast the sound falls behind: 0.1 is 1 ms a second. It is zero unless a drift is likelier than not."""
        return 100 * self.course.drift

    @property
    def drift_probability(self) -> float:
        """The posterior that the lag drifts, and is not steady or changed by one jump."""
        return self.course.drift_probability

    @property
    def offset_probability(self) -> float:
        """The posterior that there is an offset at the start, and not just a talker whose lips lead."""
        return 1 - self.lead.in_sync_probability(self.lag_ms)

    @property
    def audio_late_range_ms(self) -> tuple[float, float]:
        """A 95% interval for `audio_late_ms`, given that the talker's own lead is not known."""
        return self.lag_ms - self.lead.quantile(0.975), self.lag_ms - self.lead.quantile(0.025)

    @property
    def lag_ms(self) -> float:
        """What was measured: how long the sound follows the lips at the start, by offset and lead together."""
        return self.audio_late_ms + self.lead.usual

    @property
    def correction(self) -> float:
        """The seconds by which `save` moves the start of the sound: none, unless an offset is likelier than not."""
        return self.audio_late_ms / 1000 if self.confident and self.offset_probability > 0.5 else 0.0

    @property
    def out_of_sync(self) -> bool:
        """Whether there is an offset or a drift to correct."""
        return self.confident and bool(self.correction or self.course.drift)

    def audio_late_ms_at(self, times: Any) -> Any:
        """How late the sound is against the picture at these seconds on the file's timeline."""
        return self.audio_late_ms + 1000 * self.course.drift * (np.asarray(times) - self.recording.start)

    def agreement_near(self, milliseconds: float) -> float:
        """The best agreement within a step of this offset; that of chance if it was not tried."""
        return float(self.agreement[np.abs(self.offsets_ms - milliseconds) <= 1000 * STEP_SECONDS].max(initial=0))

    def with_lead(self, milliseconds: float) -> "Synchrony":
        """The result for a talker whose lips are known to lead by this much, so that the rest is an offset.

        Raises:
            InputError: if no talker could have that lead.
        """
        if not abs(milliseconds) <= _LONGEST_LEAD_MS:
            raise InputError(f"the lips' lead must be within {_LONGEST_LEAD_MS:g} ms of zero, not {milliseconds:g}")
        lead, more = TalkerLead(milliseconds, self.lead.shorter, self.lead.shorter), milliseconds - self.lead.usual
        return replace(self, lead=lead, audio_late_ms=self.audio_late_ms - more, offsets_ms=self.offsets_ms - more)

    def __str__(self) -> str:
        if self.course.too_fast:
            finding = f"no offset found: the sound seems to drift by more than the limit of {MOST_DRIFT:.1%}"
        elif not self.confident:
            finding = "no offset found: the sound does not clearly follow these lips"
        elif self.course.drift:
            start = _late(self.audio_late_ms) if self.correction else "in sync"
            end = _late(self.audio_late_ms_at(self.recording.start + self.recording.duration))
            finding = f"audio drifts by {self.drift_percent:+.3f}%: {start} at the start, {end} at the end"
        elif self.correction:
            finding = f"audio is {_late(self.audio_late_ms)}"
        elif abs(self.audio_late_ms) < _HARMLESS_MS:
            finding = f"audio is {_late(self.audio_late_ms)}, which counts as in sync"
        else:
            finding = f"audio counts as in sync: the lips lead it by {self.lag_ms:.0f} ms, as a talker's own can"
        return f"{finding} (confidence {self.confidence:.2f})"

    def aligned(self, recording: Recording | None = None) -> Recording:
        """The recording, or another face of the same file, with its mouths retimed to meet the sound.

        A long lead is taken out too, because models expect the usual one.
        """
        recording, late_ms = recording or self.recording, self.lag_ms - TalkerLead().usual
        matters = self.out_of_sync or (self.confident and abs(late_ms) >= _HARMLESS_MS)
        if not matters or recording.mouths is None:
            return recording
        return recording.with_mouths(recording.mouths.delayed(late_ms / 1000, self.course.drift, self.recording.start))

    def save(self, path: PathLike) -> None:
        """Write the sound moved to meet the picture, and resampled if it drifts. A video gets the picture untouched.

        Raises:
            InputError: if no offset was found, or the file cannot be written.
        """
        recording, sound, pace = self.recording, cast(Sound, self.recording.sound), 1 + self.course.drift
        check_sound_output(path, recording)
        if not self.confident:
            raise InputError(f"{recording.name}: no offset was found, so {path} is not written")
        samples = resampled(sound.samples, round(pace * _CLOCK_TICKS), _CLOCK_TICKS)
        # Where the file itself starts the sound apart from the picture, undoing that cuts nothing.
        apart = 0.0 if recording.is_excerpt else recording.start - cast(Mouths, recording.mouths).times[0]
        undone = float(np.clip(self.correction / pace, min(apart, 0), max(apart, 0)))
        late = round((self.correction / pace - undone) * sound.rate)
        moved = Sound(window(samples, late, samples.shape[1]), sound.rate)
        if Path(path).suffix.lower() in VIDEO_SUFFIXES:
            save_with_picture(replace(recording, start=recording.start - undone), moved, path)
        else:
            save_as_source(recording, moved, path)


def _late(milliseconds: float) -> str:
    return f"{abs(milliseconds):.0f} ms {'early' if milliseconds < 0 else 'late'}"
