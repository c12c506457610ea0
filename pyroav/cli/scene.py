"""Commands that need no enrolment: how late the sound is, and who is talking."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from pyroav.cli import options as o

Video = Annotated[Path, typer.Argument(metavar="IN", help="A video with sound.")]


def sync(
    source: Video,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the sound put in sync, with the picture untouched.")
    ] = None,
    models: Annotated[
        list[Path] | None, typer.Option("--model", "-m", help="Read IN with this model's crop and frame settings.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the offset, drift and confidence as JSON.")] = False,
    face: Annotated[int | None, typer.Option(min=1, help="Judge by this face, counted from 1, left to right.")] = None,
    lead: Annotated[
        float | None,
        typer.Option(
            min=-500, max=500, help="The ms by which this talker's lips lead their sound, if known; 10 is usual."
        ),
    ] = None,
    plot: o.Plot = None,
    mouth: o.Mouth = "auto",
    start: o.Start = None,
    end: o.End = None,
    audio: o.Audio = None,
    track: o.Track = None,
    cache: o.Cache = None,
) -> None:
    """Measure how late the sound is against the lips, and how that drifts."""
    from pyroav.media import FrontEnd
    from pyroav.tasks import locating
    from pyroav.tasks.tables import check_sound_output

    o.check_distinct(output, plot)
    o.check_outputs({output: None, plot: o.PLOT_SUFFIXES}, [source, audio, *(models or ())])
    if output:
        check_sound_output(output, source)
    front_end = (o.fitted_model(models).front_end if models else None) or FrontEnd()
    options: dict[str, Any] = {"mouth": mouth, "start": start, "end": end, "audio": audio, "track": track}
    options |= {"cache": cache, "front_end": front_end, "progress": True}
    found = locating.sync(locating.load_speaker(source, face, **options) if face else source, **options)
    found = found if lead is None else found.with_lead(lead)
    report = {
        "audio_late_ms": round(found.audio_late_ms, 1),
        "confidence": round(found.confidence, 4),
        "audio_late_range_ms": [round(limit, 1) for limit in found.audio_late_range_ms],
        "offset_probability": round(found.offset_probability, 4),
        "drift_percent": round(found.drift_percent, 5),
        "drift_probability": round(found.drift_probability, 4),
        "out_of_sync": found.out_of_sync,
    }
    typer.echo(json.dumps(report) if as_json else str(found))
    if plot:
        from pyroav import plots

        plots.save_figure(plots.synchrony(found), plot)
    if output:
        found.save(output)


def locate(
    source: Video,
    output: Annotated[Path, typer.Option("--output", "-o", help="The speaking face's box over time, .csv.")],
    video: Annotated[Path | None, typer.Option(help="Also write the video with the speaking face marked.")] = None,
    plot: o.Plot = None,
    mouth: o.Mouth = "auto",
    start: o.Start = None,
    end: o.End = None,
    audio: o.Audio = None,
    track: o.Track = None,
    cache: o.Cache = None,
) -> None:
    """Find which face is talking, and when."""
    from pyroav.media.rendering import H264_SUFFIXES
    from pyroav.tasks import locating

    o.check_distinct(output, video, plot)
    o.check_outputs({output: (".csv",), video: H264_SUFFIXES, plot: o.PLOT_SUFFIXES}, [source, audio])
    found = locating.locate(
        source, mouth=mouth, start=start, end=end, audio=audio, track=track, cache=cache, progress=True
    )
    found.save(output)
    typer.echo(str(found))
    if plot:
        from pyroav import plots

        plots.save_figure(plots.speakers(found), plot)
    if video:
        found.save_video(video)
