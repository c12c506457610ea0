"""The default model: a talker's speech states, with what the stages around them learned at enrolment."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from pyroav import inference
from pyroav.enhancer import muting, selection
from pyroav.enhancer.bands import BANDS, FRONT_END, Bands, Spectrum, at_unit_power, band_power, envelope
from pyroav.enhancer.lip_reader import LipLessons, LipReader, Readings
from pyroav.enhancer.pauses import without_background
from pyroav.enhancer.refiner import Cues
from pyroav.enhancer.remixing import Voice, at_speeds, waveform
from pyroav.enhancer.scene import LipFeatures, Scene
from pyroav.enhancer.series import moving, spread_stretches
from pyroav.errors import InputError
from pyroav.inference import start
from pyroav.inference.corpus import Corpus
from pyroav.media import Recording, stft
from pyroav.parts import Coupled, Features, Independent, Lips, Markov, Speech, SpeechInNoise
from pyroav.parts.clustering import k_means
from pyroav.parts.coupled import seeded
from pyroav.parts.sprite import centre

_READING_DIMENSIONS = 8
_SPEEDS = (0.93, 0.97, 1, 1.03, 1.07)
_RIDGE = 0.05
_EM_PASSES = 1  # more would sharpen the states onto the enrolment, which enhances no better
_SPRITE_SECONDS = 120
LONGEST_ENROLMENT_FRAMES = 30_000  # ten minutes


def as_cues(readings: Readings, trusted: Bool[Tensor, " frames"]) -> Cues:
    return nn.functional.pad(readings, (0, 1), value=1) * trusted[:, None]


def as_spectrum(bands: Bands) -> Spectrum:
    """Bands as the audio stream takes them. Its evidence depends on power alone, so the phase can be left at zero."""
    return bands.sqrt().to(bands.dtype.to_complex())


class Memory(nn.Module):
    """Tensors whose sizes depend on the enrolment: the lip reader, and the speech that the refiner practises on.

    They move with the model, but `reader` and `voice` are on the CPU, where the stages that use them run.
    """

    samples: Float[Tensor, " samples"]
    lips: LipFeatures
    cues: Cues
    axes: Float[Tensor, "targets dimensions"]

    def __init__(self) -> None:
        super().__init__()
        for name in ("samples", "lips", "cues", "axes", *LipReader._fields):
            self.register_buffer(name, torch.zeros(0))

    def keep(self, **tensors: Tensor) -> None:
        for name, tensor in tensors.items():
            setattr(
                self, name, tensor.to(self.samples.device).contiguous()
            )  # as loading gives it, so that both round alike

    @property
    def reader(self) -> LipReader:
        return LipReader(*(self.get_buffer(name).float().cpu() for name in LipReader._fields))

    @property
    def voice(self) -> Voice:
        return Voice(stft(self.samples.float().cpu(), FRONT_END.window, FRONT_END.hop), self.cues.float().cpu())

    def scene_without(self, again: Sequence[Scene]) -> Scene:
        """The enrolment so far, less any frames that are being given again."""
        given = {row.tobytes() for scene in again for row in scene.lips.half().numpy()}
        new = torch.tensor([row.tobytes() not in given for row in self.lips.half().cpu().numpy()])
        voice = self.voice
        return Scene(voice.spectrum, self.lips.float().cpu(), voice.cues[:, -1] > 0)[new]


class Talker(Coupled):
    """Markov speech states over three streams: the sound in 128 bands, the envelope read from the lips, and the sprite.

    The first two decide the state when enhancing. The sprite is for `track`, `animate` and the plots.

    Args:
        states: the number of speech states.
    """

    audio: Speech
    reading: Features
    video: Lips

    def __init__(self, states: int = 192) -> None:
        chain = Markov(states, pseudocounts=2 / states)
        super().__init__(chain, audio=Speech(BANDS), reading=Features(_READING_DIMENSIONS), video=Lips())
        self.audio.listening_weight, self.reading.listening_weight, self.video.listening_weight = 0.07, 0.7, 0.0
        self.front_end, self.memory = FRONT_END, Memory()

    def make_room(self, saved: Mapping[str, Tensor]) -> None:
        """Take on the sizes of a saved model's memory, so that its tensors can be loaded."""
        self.memory.keep(**{name: torch.empty_like(saved[f"memory.{name}"]) for name in self.memory.state_dict()})

    def observe(self, recording: Recording) -> dict[str, Tensor | None]:
        observed = {"video": self.video.observe(recording)}
        if recording.sound is not None:
            scene = Scene.of(recording)
            observed["audio"] = as_spectrum(band_power(scene.spectrum))
            if len(self.memory.axes):
                observed["reading"] = self.projected(self.memory.reader(scene.lips), scene.visible)
        return observed

    def projected(self, readings: Readings, trusted: Bool[Tensor, " frames"]) -> Float[Tensor, "frames dimensions"]:
        """Readings as the `reading` stream takes them."""
        return (readings @ self.memory.axes.to(readings)).where(trusted[:, None], torch.nan)

    def in_noise(self, noise_states: int = 32) -> Coupled:
        """A copy whose noise is a mixture. Enrolment is clean, and would pay for noise states that it cannot learn."""
        audio, chain = SpeechInNoise(Independent(noise_states), BANDS), Markov(**self.state.settings())
        model = Coupled(chain, audio=audio, reading=Features(_READING_DIMENSIONS), video=Lips()).to(self.started)
        model.load_state_dict({k: v for k, v in self.state_dict().items() if "noise" not in k}, strict=False)
        for name, stream in model.streams.items():
            stream.listening_weight = self.streams[name].listening_weight
        return model

    def learn_states(self, speech: Spectrum, readings: Readings, trusted: Tensor, **options: Any) -> inference.Fit:
        """Fit the states to copies of the speech at several pitches and wandering levels, which 30 s do not cover."""
        if not self.started:
            self.memory.keep(axes=torch.linalg.eigh(torch.cov(readings.T))[1][:, -_READING_DIMENSIONS:])
        data = self.frames(_variations(speech, self.projected(readings, trusted)))
        if not self.started:  # on compressed power, which sees harmonics; the default start's few components do not
            sample = Corpus(self, data).sample
            labels = k_means((sample.values["audio"].real.square() + 0.003) ** 0.25, self.state.size)
            with self.frozen(options.get("frozen", ())):
                start.initialise(self, sample, labels)
            options["initialise"] = False
        if options.get("passes") is None and options.get("method") in (None, "em"):
            options["passes"] = _EM_PASSES
        return inference.fit(self, data, **options)

    def enrol(self, recordings: Sequence[Recording], seed: int = 0, **options: Any) -> inference.Fit:
        """Learn the lip reader, states and sprite from clean recordings. A fitted model adds them to its own."""
        recordings = selection.at_most(LONGEST_ENROLMENT_FRAMES, recordings)
        scene = self._scene(recordings)
        if not scene.visible.any():
            raise InputError("no clip has both sound and a face, which the default model needs to learn to read lips")
        with seeded(seed):
            if self.started and set(self.names(options.get("frozen", ()))) & set(self.names("video")):
                readings = self.memory.reader(scene.lips)  # the sprite's factors are the reader's, so both are held
            else:
                reader, readings = LipLessons(scene).learn(envelope(scene.spectrum), _RIDGE)
                self.memory.keep(**reader._asdict(), cues=as_cues(readings, scene.visible))
                self.memory.keep(samples=waveform(scene.spectrum).half(), lips=scene.lips.half())
            result = self.learn_states(scene.spectrum, readings, scene.visible, seed=seed, **options)
            del scene
            with self.frozen(options.get("frozen", ())):
                self._learn_sprite(recordings)
        return result

    def _scene(self, recordings: Sequence[Recording]) -> Scene:
        """These recordings and the enrolment so far, end to end. Each is read as a copy, so its spectrum is let go."""
        scenes = [_clean_scene(copy.copy(recording)) for recording in recordings]
        if len(self.memory.samples):
            scenes.append(self.memory.scene_without(scenes))
        scene = Scene(*(torch.cat(parts) for parts in zip(*(vars(scene).values() for scene in scenes), strict=True)))
        del scenes
        too_long = len(scene) > LONGEST_ENROLMENT_FRAMES
        return scene[spread_stretches(len(scene), LONGEST_ENROLMENT_FRAMES)] if too_long else scene

    @torch.no_grad()
    def _learn_sprite(self, recordings: Sequence[Recording]) -> None:
        """Take the reader's shape components as the factors, so that `animate` can draw what the reader remembers.

        The states are held, so that pose and lighting have no say in what they are.
        """
        seen = [recording for recording in recordings if recording.lips_visible.any()]
        each = max(_SPRITE_SECONDS / len(seen), 3)
        clips = [_from_first_face(recording, each) for recording in seen[: round(_SPRITE_SECONDS / each)]]
        data, lips = self.frames(clips), self.video
        images, shown = data.values["video"][data.present["video"]], data.present["video"]
        states = self.infer(data.only(["audio", "reading"])).probs["state"][shown]
        every = max(1, len(images) // 500)
        lips.initialise(images[::every], states[::every])  # for the floors and the background

        # A box that follows the face is already steadier than whole-pixel shifts could make it.
        steady = all(clip.mouths is not None and clip.mouths.tracked for clip in clips)
        windows = centre(images, lips.size).flatten(1) if steady else lips.features(images)
        features = torch.cat([Scene.of(clip).lips for clip in clips]).to(windows)[shown]
        factors = features @ self.memory.reader.basis[:, : lips.factors].to(windows)
        inputs = nn.functional.pad(factors, (0, 1), value=1.0)
        moments = inputs.T @ inputs + 1e-3 * torch.eye(lips.factors + 1).to(inputs)
        basis = torch.linalg.solve(moments, inputs.T @ windows)
        lips.loadings, lips.mean = basis[:-1].T, basis[-1]
        lips.initialise_from_factors(windows, factors, states)


def _clean_scene(recording: Recording) -> Scene:
    """At unit power, without its muted stretches or its background."""
    live = muting.sounding(recording)
    scene = Scene.as_recorded(recording, muting.watched_only(recording, live))[live]
    return without_background(replace(scene, spectrum=at_unit_power(scene.spectrum)))


def _variations(speech: Spectrum, projected: Float[Tensor, "frames dimensions"]) -> Iterator[dict[str, Tensor]]:
    for spectrum, frames in at_speeds(speech, _SPEEDS):
        bands = band_power(spectrum)
        bands = bands * torch.exp(1.25 * moving(torch.randn(len(bands), 1, dtype=bands.dtype), 25))
        yield {"audio": as_spectrum(bands / (bands.mean() + 1e-20)), "reading": projected[frames]}


def _from_first_face(recording: Recording, seconds: float) -> Recording:
    start = float(recording.times[recording.lips_visible.numpy()][0])
    return recording if recording.duration <= seconds else recording.excerpt(max(start, 0), start + seconds)
