"""Commands that apply a model to a recording and write a table, and what they share with `enhance`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pyroav.cli import options as o

if TYPE_CHECKING:
    from pyroav.enhancer.talker import Model
    from pyroav.media import Recording


def read(model: "Model | None", source: Path, use: str, preview: Path | None, **options: Any) -> "Recording":
    """`options` are those of `read_speaker`."""
    from pyroav.tasks.listening import read_speaker, watches

    recording = read_speaker(model, source, video=bool(preview) or watches(model, use), progress=True, **options)
    if preview:
        recording.save_preview(preview)
    return recording


def read_faces(
    model: "Model | None", source: Path, use: str, preview: Path | None, face: int | None, **options: Any
) -> list["Recording"]:
    """`options` are those of `load`. The preview is of `face`, or else of the one that talks most."""
    from pyroav.tasks.listening import watches
    from pyroav.tasks.main_speaker import main_speaker
    from pyroav.tasks.scenes import check_face, faces_in

    video = bool(preview) or watches(model, use)
    faces = faces_in(source, model.front_end if model else None, video=video, progress=True, **options)
    if face and video:
        check_face(source, face, faces)
    if preview:
        faces[face - 1 if face else main_speaker(faces)].save_preview(preview)
    return faces


def read_noise(model: "Model | None", noise: Path | None) -> "Recording | None":
    """Read first, so that a bad sample is refused before any video is decoded."""
    from pyroav.tasks.listening import noise_sample

    return noise_sample(model, noise) if noise else None


def effort(fast: bool, seed: int, device: str) -> dict[str, Any]:
    """The arguments of `enhance` and `detect` that say how to compute. A missing device is refused here."""
    from pyroav.enhancer.recipe import Recipe
    from pyroav.tasks.devices import resolve_device

    return {"recipe": Recipe.fast() if fast else None, "seed": seed, "device": str(resolve_device(device))}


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
    audio: o.Audio = None,
    track: o.Track = None,
    preview: o.Preview = None,
    cache: o.Cache = None,
    fast: o.Fast = False,
    seed: o.Seed = 0,
    device: o.Device = "cpu",
) -> None:
    """Find when a talker speaks. Without -m or --face, it reports everyone who is seen speaking."""
    from pyroav.tasks import detection

    inputs = [source, audio, noise, *(models or ())]
    o.check_outputs({output: detection.DETECTION_SUFFIXES, preview: (".png",)}, inputs)
    how, model = effort(fast, seed, device), o.fitted_model(models) if models else None
    sample = read_noise(model, noise)
    faces = read_faces(
        model, source, use, preview, face, mouth=mouth, start=start, end=end, audio=audio, track=track, cache=cache
    )
    detection.detect(model, faces, face=face, noise=sample, use=use, alpha=alpha, **how).save(output)


def track(
    source: o.Input,
    output: Annotated[Path, typer.Option("--output", "-o", help="The track to write, .csv.")],
    models: o.Models = None,
    mouth: o.Mouth = "auto",
    face: o.Face = None,
    start: o.Start = None,
    end: o.End = None,
    preview: o.Preview = None,
    cache: o.Cache = None,
) -> None:
    """Write the mouth's posterior position on each frame."""
    from pyroav.tasks import tracking

    o.check_outputs({output: (".csv",), preview: (".png",)}, [source, *(models or ())])
    model = o.fitted_model(models)
    recording = read(model, source, "video", preview, mouth=mouth, face=face, start=start, end=end, cache=cache)
    tracking.track(model, recording).save(output)
