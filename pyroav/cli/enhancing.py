"""The `enhance` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pyroav.cli import listening
from pyroav.cli import options as o
from pyroav.errors import InputError


def enhance(
    sources: Annotated[list[Path], Argument(metavar="IN", help="Videos, sound alone, or folders of them.")],
    output: Annotated[
        str,
        Option(
            "--output", "-o", metavar="PATH", help="Sound, a video with the picture untouched, or a folder for them."
        ),
    ],
    models: o.Models = None,
    noise: o.Noise = None,
    use: o.Use = "both",
    alpha: o.Alpha = None,
    limit: Annotated[
        float | None, Option(min=0, metavar="DB", help="Turn nothing down by more than this many dB.")
    ] = None,
    removed: Annotated[Path | None, Option(help="Also write what was taken out.")] = None,
    stereo: Annotated[bool, Option(help="Use the differences between two channels, if there are any.")] = True,
    plot_delay: Annotated[Path | None, Option(help="Draw the delay between two channels, as .png.")] = None,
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
    extension: Annotated[
        str | None,
        Option("--format", help="In a folder, the outputs' extension, such as wav.  [default: each input's]"),
    ] = None,
) -> None:
    """Recover a talker's voice from noisy recordings. Without -m or --face, all who are seen speaking are kept."""
    from pyroav.cli import batches
    from pyroav.tasks import enhancement, microphones
    from pyroav.tasks.tables import check_sound_output

    sources = [file for source in sources for file in batches.expanded(source)]
    single = {"--audio": audio, "--removed": removed, "--preview": preview, "--plot-delay": plot_delay}
    if len(sources) > 1 and (given := [name for name, value in single.items() if value]):
        raise InputError(f"{given[0]} names one file, so it cannot go with {len(sources)} inputs")
    inputs = [*sources, audio, noise, *(models or ())]
    o.check_outputs({removed: None, preview: (".png",), plot_delay: (".png",)}, inputs)
    batch = batches.plan(sources, output, extension, inputs)
    for target in batch.targets.values() if batch else [Path(output)]:
        o.check_distinct(target, removed, preview, plot_delay)
    if not batch:
        o.check_outputs({Path(output): None}, inputs)
    how, model = listening.effort(fast, seed, device), o.fitted_model(models) if models else None
    sample = listening.read_noise(model, noise)
    reading = {"mouth": mouth, "start": start, "end": end, "audio": audio, "track": track, "cache": cache}

    def enhance_one(source: Path, target: Path) -> None:
        sounds = list(filter(None, (target, removed)))
        for path in sounds:
            check_sound_output(path, source)
        recording, *_ = faces = listening.read_faces(model, source, use, preview, face, **reading)
        for path in sounds:
            check_sound_output(path, recording)  # now that its channels are known
        if plot_delay and not (stereo and microphones.differing_channels(recording.sound)):
            raise InputError(f"{source}: --plot-delay needs two channels that differ, and cannot go with --no-stereo")
        enhanced = enhancement.enhance(
            model, faces, face=face, noise=sample, limit=limit, use=use, alpha=alpha, stereo=stereo, **how
        )
        if plot_delay and enhanced.stereo is None:
            raise InputError(f"{source}: several people were kept, so there is no one delay to draw; add --face")
        enhanced.save(target)
        if removed:
            enhanced.save(removed, removed=True)
        if plot_delay:
            from pyroav import plots

            plots.save_figure(plots.delays(enhanced.stereo), plot_delay)
        o.say(str(enhanced))

    if batch:
        batch.run(enhance_one)
    else:
        enhance_one(sources[0], Path(output))
