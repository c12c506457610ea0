"""Commands that need no enrolment: how late the sound is, who is talking, and each face's track."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from pyroav.cli import listening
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
    from pyroav.tasks.main_speaker import load_speaker
    from pyroav.tasks.tables import check_sound_output

    o.check_distinct(output, plot)
    o.check_outputs({output: None, plot: o.PLOT_SUFFIXES}, [source, audio, *(models or ())])
    if output:
        check_sound_output(output, source)
    front_end = (o.fitted_model(models).front_end if models else None) or FrontEnd()
    options: dict[str, Any] = {"mouth": mouth, "start": start, "end": end, "audio": audio, "track": track}
    options |= {"cache": cache, "front_end": front_end, "progress": True}
    found = locating.sync(load_speaker(source, face, **options) if face else source, **options)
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
    output: Annotated[Path, typer.Option("--output", "-o", help="The speaking faces' boxes, .csv; or turns, .rttm.")],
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
    o.check_outputs({output: (".csv", ".rttm"), video: H264_SUFFIXES, plot: o.PLOT_SUFFIXES}, [source, audio])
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


def separate(
    source: Video,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write the tracks in.")],
    models: Annotated[
        list[Path] | None,
        typer.Option("--model", "-m", metavar="FILE", help="An enrolment of one of the people; repeatable."),
    ] = None,
    extension: Annotated[
        str | None, typer.Option("--format", help="The tracks' extension, such as wav.  [default: the input's]")
    ] = None,
    noise: o.Noise = None,
    plot: o.Plot = None,
    start: o.Start = None,
    end: o.End = None,
    audio: o.Audio = None,
    track: o.Track = None,
    cache: o.Cache = None,
    fast: o.Fast = False,
    seed: o.Seed = 0,
    device: o.Device = "cpu",
) -> None:
    """Split a conversation into a track for each face, and the background."""
    from pyroav.tasks import separation
    from pyroav.tasks.scenes import heard_and_seen
    from pyroav.tasks.tables import check_sound_output, suffix_for

    inputs, suffix = [source, audio, noise, *(models or ())], suffix_for(source, extension)
    with o.results_folder(output, separation.file_names([1], suffix), inputs) as (first, *_):
        o.check_outputs({plot: o.PLOT_SUFFIXES}, inputs)
        check_sound_output(first, source)
        how, sample = listening.effort(fast, seed, device), listening.read_noise(None, noise)
        code = [path for path in models or () if path.suffix.lower() == ".py"]
        saved = [path for path in models or () if path not in code]
        enrolled: list[Any] = [o.fitted_model([path, *code]) for path in saved] or [o.fitted_model(code) for _ in code]
        faces = heard_and_seen(source, start=start, end=end, audio=audio, track=track, cache=cache, progress=True)
        paths = [output / name for name in separation.file_names(range(1, len(faces) + 1), suffix)]
        o.check_distinct(plot, *paths)
        o.check_outputs(dict.fromkeys(paths), inputs)
        check_sound_output(first, faces[0])  # now that its channels are known
        found = separation.separate(faces, enrolled, noise=sample, **how)
        written = found.save(output, suffix)
    typer.echo(f"{found}\nWrote {', '.join(map(str, written))}")
    if plot:
        from pyroav import plots

        plots.save_figure(plots.separation(found), plot)
