"""Commands that apply a model to a recording."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pyroav.cli import options as o
from pyroav.errors import InputError

if TYPE_CHECKING:
    from pyroav.media import Recording
    from pyroav.parts import Coupled


def _read(
    model: "Coupled | None",
    source: Path,
    use: str,
    mouth: str,
    face: o.Face,
    start: o.Start,
    end: o.End,
    preview: o.Preview,
) -> "Recording":
    from pyroav.media import parse_mouth
    from pyroav.tasks.listening import read_speaker, watches

    options = {"mouth": parse_mouth(mouth), "start": start, "end": end, "video": bool(preview) or watches(model, use)}
    recording = read_speaker(model, source, face, progress=True, **options)
    if preview:
        recording.save_preview(preview)
    return recording


def enhance(
    source: o.Input,
    output: Annotated[Path, typer.Option("--output", "-o", help="Sound, or a video with the picture untouched.")],
    models: o.Models = None,
    noise: o.Noise = None,
    use: o.Use = "both",
    alpha: o.Alpha = None,
    limit: Annotated[float | None, typer.Option(min=0, help="Turn nothing down by more than this many dB.")] = None,
    removed: Annotated[Path | None, typer.Option(help="Also write what was taken out.")] = None,
    stereo: Annotated[bool, typer.Option(help="Use the differences between two channels, if there are any.")] = True,
    plot_delay: Annotated[Path | None, typer.Option(help="Draw the delay between two channels, as .png.")] = None,
    mouth: o.Mouth = "auto",
    face: o.Face = None,
    start: o.Start = None,
    end: o.End = None,
    preview: o.Preview = None,
) -> None:
    """Recover a talker's voice from a noisy recording. Without -m, it is learned from the lips in IN."""
    from pyroav.tasks import enhancement, microphones
    from pyroav.tasks.tables import check_sound_output

    o.check_distinct(output, removed, preview, plot_delay)
    pictures = dict.fromkeys((preview, plot_delay), (".png",))
    o.check_outputs({output: None, removed: None, **pictures}, [source, noise, *(models or ())])
    for path in filter(None, (output, removed)):
        check_sound_output(path, source)
    model = o.fitted_model(models) if models else None
    recording = _read(model, source, use, mouth, face, start, end, preview)
    if plot_delay and not (stereo and microphones.differing_channels(recording.sound)):
        raise InputError(f"{source}: --plot-delay needs two channels that differ, and cannot go with --no-stereo")
    enhanced = enhancement.enhance(model, recording, noise=noise, limit=limit, use=use, alpha=alpha, stereo=stereo)
    enhanced.save(output)
    if removed:
        enhanced.save(removed, removed=True)
    if plot_delay:
        from pyroav import plots

        plots.save_figure(plots.delays(enhanced.stereo), plot_delay)


def detect(
    source: o.Input,
    output: Annotated[Path, typer.Option("--output", "-o", help="Audacity labels (.txt), or probabilities (.csv).")],
    models: o.Models = None,
    noise: o.Noise = None,
    use: o.Use = "both",
    alpha: o.Alpha = None,
    mouth: o.Mouth = "auto",
    face: o.Face = None,
    start: o.Start = None,
    end: o.End = None,
    preview: o.Preview = None,
) -> None:
    """Find when a talker speaks. Without -m, the talker is learned from the lips in IN."""
    from pyroav.tasks import detection

    o.check_outputs({output: detection.DETECTION_SUFFIXES, preview: (".png",)}, [source, noise, *(models or ())])
    model = o.fitted_model(models) if models else None
    recording = _read(model, source, use, mouth, face, start, end, preview)
    detection.detect(model, recording, noise=noise, use=use, alpha=alpha).save(output)


def track(
    source: o.Input,
    output: Annotated[Path, typer.Option("--output", "-o", help="The track to write, .csv.")],
    models: o.Models = None,
    mouth: o.Mouth = "auto",
    face: o.Face = None,
    start: o.Start = None,
    end: o.End = None,
    preview: o.Preview = None,
) -> None:
    """Write the mouth's posterior position on each frame."""
    from pyroav.tasks import tracking

    o.check_outputs({output: (".csv",), preview: (".png",)}, [source, *(models or ())])
    model = o.fitted_model(models)
    tracking.track(model, _read(model, source, "video", mouth, face, start, end, preview)).save(output)
