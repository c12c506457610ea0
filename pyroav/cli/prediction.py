"""Commands that predict one stream from the other."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from pyroav.cli import options as o
from pyroav.errors import InputError

if TYPE_CHECKING:
    from pyroav.tasks.prediction_results import PredictedLips, PredictedSpectra

Video = Annotated[Path, typer.Argument(metavar="IN", help="A video of the model's talker.")]


def _check(lips: bool, output: Path, plot: Path | None, inputs: list[Path | None]) -> None:
    from pyroav.tasks.prediction_results import PredictedLips, PredictedSpectra

    o.check_distinct(output, plot)
    suffixes = (PredictedLips if lips else PredictedSpectra).suffixes
    o.check_outputs({output: suffixes, plot: o.PLOT_SUFFIXES}, inputs)


def _write(prediction: "PredictedLips | PredictedSpectra", output: Path, plot: Path | None) -> None:
    prediction.save(output)
    if plot:
        from pyroav import plots

        plots.save_figure(plots.prediction(prediction), plot)


def _span(text: str) -> tuple[float, float]:
    try:
        start, end = map(o.seconds, text.split("-"))
    except (ValueError, typer.BadParameter):
        raise InputError(f"a gap is START-END, such as 1.2-1.5 or 1:30-1:32, not {text!r}") from None
    return start, end


def animate(
    source: Annotated[Path, typer.Argument(metavar="AUDIO", help="Speech; any picture is ignored.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A video with the sound, or the arrays as .npz.")],
    models: o.Models = None,
    plot: o.Plot = None,
    start: o.Start = None,
    end: o.End = None,
    track: o.Track = None,
) -> None:
    """Draw the talker's lips saying a sound."""
    from pyroav.tasks import prediction
    from pyroav.tasks.recordings import read

    _check(True, output, plot, [source, *(models or ())])
    model = o.fitted_model(models)
    _write(prediction.animate(model, read(model, source, video=False, start=start, end=end, track=track)), output, plot)


def predict_spectra(
    source: Video,
    output: Annotated[Path, typer.Option("--output", "-o", help="The mean and deviation in decibels, .npz.")],
    models: o.Models = None,
    plot: o.Plot = None,
    mouth: o.Mouth = "auto",
    face: o.Face = None,
    start: o.Start = None,
    end: o.End = None,
    cache: o.Cache = None,
) -> None:
    """Predict the spectra of speech from silent lips."""
    from pyroav.tasks import prediction
    from pyroav.tasks.listening import read_speaker

    _check(False, output, plot, [source, *(models or ())])
    model = o.fitted_model(models)
    recording = read_speaker(model, source, face, mouth=mouth, start=start, end=end, cache=cache, progress=True)
    _write(prediction.predict_spectra(model, recording), output, plot)


def fill(
    source: Video,
    output: Annotated[Path, typer.Option("--output", "-o", help="The arrays as .npz; or, for lips, a video.")],
    stream: Annotated[Literal["audio", "video"], typer.Option(help="The stream that has the gaps.")],
    models: o.Models = None,
    gap: Annotated[
        list[str] | None,
        typer.Option(metavar="START-END", help="Seconds to replace, besides any with no face or digital silence."),
    ] = None,
    plot: o.Plot = None,
    mouth: o.Mouth = "auto",
    face: o.Face = None,
    start: o.Start = None,
    end: o.End = None,
    audio: o.Audio = None,
    track: o.Track = None,
    cache: o.Cache = None,
) -> None:
    """Predict the spectra or the lips where they are missing."""
    from pyroav.tasks import prediction
    from pyroav.tasks.listening import read_speaker

    _check(stream == "video", output, plot, [source, audio, *(models or ())])
    model, spans = o.fitted_model(models), [_span(text) for text in gap or ()]
    recording = read_speaker(
        model, source, face, mouth=mouth, start=start, end=end, cache=cache, audio=audio, track=track, progress=True
    )
    filled = prediction.fill(model, recording, stream, spans)
    _write(filled, output, plot)
    seconds = filled.predicted.sum() / recording.front_end.frame_rate
    typer.echo(f"filled {seconds:.2f} s of {filled.recording.duration:.2f} s")
