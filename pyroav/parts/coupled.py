"""A model: one discrete state and the streams that depend on it, as a Pyro program with its guide."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from inspect import isfunction
from typing import Any

import pyro
import torch
from pyro import poutine
from torch import Tensor

from pyroav.errors import InputError
from pyroav.parts import clips as reading
from pyroav.parts import collapsed, programs, simulation, tracing
from pyroav.parts.analysis import analyse, shapes_of
from pyroav.parts.frames import Frames
from pyroav.parts.inputs import Clip, Input, Observed, as_array
from pyroav.parts.moving import moved
from pyroav.parts.parameters import Parameters
from pyroav.parts.part import Part, register_with_pyro
from pyroav.parts.posterior import Posterior, infer, unobserved
from pyroav.parts.stream import Stream
from pyroav.parts.variables import Independent, Variable
from pyroav.parts.wiring import group_sizes

_PROBED_FRAMES, _SEARCHED_FRAMES = 5, 2000


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's generators for a while. Pyro draws from the global ones, whose state is put back afterwards."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):
        torch.manual_seed(seed)
        yield


@contextmanager
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    """Set the precision of new tensors for a while."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


class Coupled(Parameters):
    """Streams that are independent given a shared discrete state.

        Coupled(Independent(32), audio=Speech(), video=Lips(factors=16))

    With one stream it is the audio-only or video-only model. `model` and `guide` are ordinary Pyro programs. Their
    sites are the discrete variables by name ("state", "shift"), and each stream's own after its name ("audio.clean").

    Attributes:
        front_end: the settings that turned recordings into this model's frames; None until it is fitted to some.
        frames_learned: the most frames that `fit` has had at once; None if it never ran.
    """

    def __init__(self, state: Variable, **streams: Stream) -> None:
        super().__init__()
        if not (isinstance(state, Variable) and state.is_discrete and streams) or not all(
            isinstance(s, Stream) for s in streams.values()
        ):
            raise InputError("Coupled takes a state, such as Independent(32), then named streams: audio=Speech()")
        if bare := [part for part in (state, *streams.values()) if "claimed" not in vars(part)]:
            raise InputError(f"{type(bare[0]).__name__}.__init__ must call super().__init__()")
        self.state = state
        self.front_end: Any = None
        self.frames_learned: int | None = None
        self.register_buffer("started", torch.tensor(0.0))  # also carries the model's dtype and device
        for name, stream in streams.items():
            if hasattr(self, name):
                raise InputError(f"a stream cannot be called {name!r}")
            self.add_module(name, stream)
        for name, part in {"state": state, **streams}.items():
            if part.claimed:
                raise InputError(f"{name} already belongs to a model; make a new one, or deepcopy the whole model")
            part.claimed = True
        state.declare(state.size)
        for name, stream in streams.items():
            self._declare(name, stream)
        for name, part in self.parts().items():
            if not isinstance(part.inputs, Mapping) or not all(isinstance(one, Input) for one in part.inputs.values()):
                raise InputError(f'the inputs of {name} are a dict of names, such as {{"past": Past(2)}}')
            if Observed(name) in (replace(one, fill=None) for one in part.inputs.values() if isinstance(one, Observed)):
                raise InputError(f"{name} cannot be its own input on the same frame; use Past")
        self._declared = self._signatures()

    def _declare(self, name: str, stream: Stream) -> None:
        outputs = self.state.outputs
        if stream.follows is not None and stream.follows not in outputs:
            raise InputError(
                f"{name} is on {stream.follows!r}, but the state's chains are: {', '.join(outputs) or 'none'}"
            )
        with poutine.trace() as tracer:
            stream.declare(self.state.size_of(stream.follows))
        for site in programs.sample_sites(tracer.trace):
            raise InputError(f"{name} draws {site!r} once, in declare; for a global variable assign PyroSample(prior)")
        for key in (*vars(stream), *stream.named_values(), *dict(stream.named_children())):
            if (
                key in vars(Stream) | vars(Part)
                and callable(getattr(Stream, key))
                and not isfunction(vars(stream).get(key))
            ):
                raise InputError(f"{name}.{key} hides a method of Stream; give it another name")
        for key, value in vars(stream).items():
            if isinstance(value, Tensor) and value.requires_grad:  # such as pyro.param's, which no engine would find
                raise InputError(f"{name}.{key} would never be learned; declare it as PyroParam(value, constraint)")
        for child in stream.children():
            if isinstance(child, Variable):
                if child.switching and stream.follows:
                    raise InputError(f"{name}'s dynamics can switch with the whole state, but not with one chain of it")
                child.declare(self.state.size)

    def frames(self, clips: Any) -> Frames:
        """Observations from a clip, or a list, `Dataset` or `DataLoader` of them, on this model's device.

        A clip is a `Recording`, or a dict from the names of streams and inputs to arrays with one row per frame. It may
        lack a stream, and rows that hold NaN are missing.
        """
        if isinstance(clips, Frames):
            data = clips if clips.index.device == self.started.device else moved(clips, self.started.device)
        else:
            data = Frames.join(reading.arrays_of(self, clip, n) for n, clip in enumerate(reading.each_clip(clips)))
        for name, observed in data.values.items():
            stream = self.streams[name]
            if not stream.is_built_in and stream.program_analysis.shapes != shapes_of(
                stream, observed, self.inputs_of(name, data)
            ):
                self._analyse(name, data)
        return data

    def few_frames(self, name: str, data: Frames) -> tuple[Tensor, dict[str, Any]]:
        """A few of a stream's observations, with its extremes, and what is known of them before any is seen."""
        rows = data.present[name].nonzero()[:, 0]
        rows = rows[:: max(1, len(rows) // _SEARCHED_FRAMES)]
        values = programs.as_real(data.values[name][rows]).reshape(len(rows), -1)
        extremes = rows[torch.stack([values.amin(1).argmin(), values.amax(1).argmax()])]
        rows = torch.cat([rows[:: max(1, len(rows) // _PROBED_FRAMES)][:_PROBED_FRAMES], extremes])
        few = data.only([name]).mapped(lambda series: series[rows], (len(rows),))
        with torch.no_grad():
            return few.values[name], unobserved(self, few).known(name)

    def _analyse(self, name: str, data: Frames) -> None:
        if data.present[name].any():
            with seeded(0), suppress(Exception):  # a broken program is for `fit` and `check` to explain
                analyse(self.streams[name], *self.few_frames(name, data))

    def observe(self, recording: Any, streams: Iterable[str] | None = None) -> dict[str, Tensor | None]:
        """What these streams (by default all) make of a `Recording`, and the arrays that their inputs need."""
        return reading.observe(self, recording, streams)

    def model(
        self,
        data: Frames | int = 100,
        posterior: Posterior | None = None,
        tail: float = 0.0,
        *,
        inputs: Mapping[str, Any] | None = None,
    ) -> dict[str, Tensor]:
        """The generative program: it scores `data` or, given a number of frames and any `Given` inputs, simulates.

        It returns the variables and the observations by name. The other arguments are the guide's.
        """
        register_with_pyro(self)
        if not isinstance(data, Frames):
            return self._simulated(data, inputs or {})
        for name, parameter in self.named_values().items():  # a drawn parameter has a site of its own instead
            if (prior := parameter.prior) and not parameter.substituted:
                pyro.factor(f"{name}.prior", prior.distribution.log_prob(parameter.value))
        plate, variables = programs.plate_of_frames(len(data), self.started), self.variables(data.values)
        with poutine.scale(scale=data.scale):
            if collapsed.is_wanted():
                return collapsed.program(self, self.frames(data), plate)
            for name, variable in variables.items():
                variable.preamble(name, data.lengths, **self.inputs_of(name, data))
            drawn: dict[str, Tensor] = {}
            for name, variable in variables.items():
                given = self.inputs_of(name, data) | ({"state": drawn["state"]} if variable.switching else {})
                with poutine.mask(mask=self.informed(name, data)):
                    drawn[name] = variable.model(name, data.lengths, plate, **given)
            for name, observed in data.values.items():
                with plate, self._weighted_scope(name, data):
                    values = self.values_in(name, drawn) | self.inputs_of(name, data)
                    drawn[name] = programs.run_model(self.streams[name], observed, values)
        return drawn

    def _simulated(self, frames: int, inputs: Mapping[str, Any]) -> dict[str, Tensor]:
        if unknown := set(inputs) - (reading.sources(self) - set(self.streams)):
            raise InputError(f"the model takes no input {min(unknown)!r}")
        arrays = {
            name: reading.on_frames(as_array(rows), frames).to(self.started.device) for name, rows in inputs.items()
        }
        if wrong := [name for name, rows in arrays.items() if len(rows) != frames]:
            raise InputError(f"the input {wrong[0]!r} has {len(arrays[wrong[0]])} frames, not {frames}")
        clip, drawn = Clip(arrays, frames, 0, self.started), dict[str, Tensor]()
        plate = programs.plate_of_frames(frames, self.started)
        given = {name: simulation.inputs_so_far(name, part, clip) for name, part in self.variables().items()}
        for name, variable in self.variables().items():
            if "group" in given[name]:
                given[name]["group_frames"] = group_sizes(given[name]["group"], given[name]["group"])
            variable.preamble(name, (frames,), **given[name])
        for name, variable in self.variables().items():
            state = {"state": drawn["state"]} if variable.switching else {}
            drawn[name] = variable.model(name, (frames,), plate, **given[name], **state)
        for name, stream in self.streams.items():
            values = self.values_in(name, drawn) | simulation.inputs_so_far(name, stream, clip)
            program = simulation.program(name, stream, values, self.started)
            with plate, self._weighted_scope(name, None):
                drawn[name] = arrays[name] = program()
        return drawn

    def guide(self, data: Frames, posterior: Posterior | None = None, tail: float = 1e-12) -> None:
        """The posterior as a Pyro program, with its discrete sites marked for enumeration.

        Args:
            posterior: beliefs to use in place of the E-step's.
            tail: probability that enumeration may skip; see `SparseCategorical`.
        """
        register_with_pyro(self)
        # The E-step needs no gradient: at its optimum the bound is flat in the beliefs.
        posterior = posterior or self.infer(data)
        plate = programs.plate_of_frames(len(data), self.started)
        with poutine.scale(scale=data.scale):
            for name, variable in self.variables(data.values).items():
                variable.preamble(name, data.lengths, posterior.beliefs[name], **self.inputs_of(name, data))
            drawn = {}
            for name, variable in self.variables(data.values).items():
                belief, informed = posterior.beliefs[name], self.informed(name, data)
                with poutine.mask(mask=informed):
                    belief = belief if informed is True else belief.drawn_unless(informed)
                    drawn[name] = variable.guide(name, belief, data.lengths, plate, tail, **self.inputs_of(name, data))
            for name, observed in data.values.items():
                with plate, self._weighted_scope(name, data):
                    values = self.values_in(name, drawn) | self.inputs_of(name, data)
                    tracing.run_guide(self.streams[name], observed, posterior.summaries[name], values)

    def informed(self, name: str, data: Frames | None) -> Any:
        """False on frames where an independent variable's streams are all missing; otherwise True.

        Its belief there is its prior, which adds nothing to the bound and is too flat to be worth enumerating.
        """
        if data is None or name == "state" or not isinstance(self.variables()[name], Independent):
            return True
        users = [present for stream, present in data.present.items() if name in self.names_in(stream).values()]
        informed = torch.stack(users).any(0)
        return True if informed.all() else informed

    @contextmanager
    def _weighted_scope(self, name: str, data: Frames | None) -> Iterator[None]:
        weight = self.streams[name].weight
        counted: Any = weight > 0 and (True if data is None or data.present[name].all() else data.present[name])
        with programs.Prefix(name), poutine.mask(mask=counted), poutine.scale(scale=weight or 1.0):
            yield

    @torch.no_grad()
    def infer(self, data: Any, sweeps: int = 1) -> Posterior:
        """The E-step, from a fresh start: beliefs about every variable, and the bound."""
        return infer(self, self.frames(data), sweeps=sweeps)

    @torch.no_grad()
    def simulate(
        self, frames: int = 100, seed: int | None = None, inputs: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Draw one clip, as arrays that `fit` accepts. `model(frames)` returns the variables too.

        Args:
            seed: fixes the clip. Without one it comes from torch's generator, so each call gives another.
            inputs: an array for each `Given` input. They are returned with the clip.
        """
        with nullcontext() if seed is None else seeded(seed), poutine.block():
            drawn = self.model(frames, inputs=inputs)
        return {name: drawn[name] for name in self.streams} | dict(inputs or {})
