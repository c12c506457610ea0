"""A model: one discrete state and the streams that depend on it, as a Pyro program with its guide."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import pyro
import torch
from pyro import poutine
from pyro.distributions import TorchDistribution
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pyroav.errors import InputError
from pyroav.paging import piecewise
from pyroav.parts.frames import Frames
from pyroav.parts.moving import moved
from pyroav.parts.part import Part, Prior, register_with_pyro
from pyroav.parts.posterior import Posterior, infer
from pyroav.parts.stream import Stream
from pyroav.parts.variables import Independent, Variable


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


class _Prefix(Messenger):
    """Name a stream's sites after it. Pyro's own `scope` joins with "/", which NetCDF files cannot hold."""

    def __init__(self, stream: str) -> None:
        super().__init__()
        self.stream = stream

    def _pyro_sample(self, msg: Any) -> None:
        msg["name"] = f"{self.stream}.{msg['name']}"


class Coupled(Part):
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
        if not isinstance(state, Variable) or not streams or not all(isinstance(s, Stream) for s in streams.values()):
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
        for name, stream in streams.items():
            stream.declare(state.size)
            for key, value in vars(stream).items():
                if (
                    isinstance(value, Tensor) and value.requires_grad
                ):  # such as pyro.param's, which no engine would find
                    raise InputError(f"{name}.{key} would never be learned; declare it as PyroParam(value, constraint)")
        self.variables()

    @property
    def streams(self) -> dict[str, Stream]:
        """The streams, by name."""
        return {name: child for name, child in self.named_children() if isinstance(child, Stream)}

    def variables(self, streams: Iterable[str] | None = None) -> dict[str, Variable]:
        """The state, then the other discrete variables that these streams (by default all) depend on."""
        owned = [(name, part) for stream in self.streams.values() for name, part in stream.named_children()]
        every = [("state", self.state), *((name, part) for name, part in owned if isinstance(part, Variable))]
        known = dict(every)
        used = [
            name for stream in (self.streams if streams is None else streams) for name in self.streams[stream].variables
        ]
        if len(known) < len(every) or not set(used) <= set(known):
            raise InputError(
                "each discrete variable needs one owner and its own name; other streams list it in `shares`"
            )
        return {name: known[name] for name in ("state", *used)}

    def frames(self, clips: Any) -> Frames:
        """Observations from a clip or a list of clips, on this model's device and in its precision.

        A clip is a `Recording`, or a dict from stream names to arrays with one row per frame. It may lack a stream,
        and rows that hold NaN are missing.
        """
        if isinstance(clips, Frames):
            return clips if clips.index.device == self.started.device else moved(clips, self.started.device)
        return Frames.join(map(self._observe, clips if isinstance(clips, Sequence | Iterator) else [clips]))

    def observe(self, recording: Any) -> dict[str, Tensor | None]:
        """What each stream makes of a `Recording`."""
        return {name: stream.observe(recording) for name, stream in self.streams.items()}

    def _observe(self, clip: Any) -> dict[str, Tensor]:
        if not isinstance(clip, Mapping):
            if not hasattr(clip, "front_end"):
                raise InputError(f"a clip is a Recording or a dict of arrays by stream name, not {type(clip).__name__}")
            clip = self.observe(copy.copy(clip))  # what the copy caches goes with it, so that clips do not add up
        if unknown := set(clip) - set(self.streams):
            raise InputError(f"the model has no stream {min(unknown)!r}; it has {', '.join(self.streams)}")
        tensors = {name: torch.as_tensor(array) for name, array in clip.items() if array is not None}
        return {name: self.streams[name].accept(self._converted(value)) for name, value in tensors.items()}

    def _converted(self, value: Tensor) -> Tensor:
        device, real = self.started.device, self.started.dtype
        dtype = real.to_complex() if value.is_complex() else real
        if (value.device, value.dtype) == (device, dtype) or not value.dim():
            return value
        return piecewise(lambda piece: piece.to(device, dtype), value)

    def model(
        self, data: Frames | int = 100, posterior: Posterior | None = None, tail: float = 0.0
    ) -> dict[str, Tensor]:
        """The generative program: it scores `data` or, given a number of frames, simulates them.

        It returns the discrete variables and the observations by name. The other arguments are the guide's.
        """
        register_with_pyro(self)
        for name, parameter in self.named_values().items():  # a drawn parameter has a site of its own instead
            if isinstance(data, Frames) and (prior := parameter.prior) and not parameter.substituted:
                pyro.factor(f"{name}.prior", prior.distribution.log_prob(parameter.value))
        given = data if isinstance(data, Frames) else None
        lengths = data.lengths if isinstance(data, Frames) else (data,)
        streams = list(given.values if given else self.streams)
        plate = pyro.plate("frames", sum(lengths), dim=-1, device=str(self.started.device))
        with poutine.scale(scale=given.scale if given else 1.0):
            for name, variable in self.variables(streams).items():
                variable.preamble(name, lengths)
            drawn = {}
            for name, variable in self.variables(streams).items():
                with poutine.mask(mask=self.informed(name, given)):
                    drawn[name] = variable.model(name, lengths, plate)
            for name in streams:
                stream = self.streams[name]
                with plate, self._weighted_scope(name, given):
                    variables = {variable: drawn[variable] for variable in stream.variables}
                    drawn[name] = stream.model(given.values[name] if given else None, drawn["state"], **variables)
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
        plate = pyro.plate("frames", len(data), dim=-1, device=str(self.started.device))
        with poutine.scale(scale=data.scale):
            for name, variable in self.variables(data.values).items():
                variable.preamble(name, data.lengths, posterior.beliefs[name])
            drawn = {}
            for name, variable in self.variables(data.values).items():
                belief, informed = posterior.beliefs[name], self.informed(name, data)
                with poutine.mask(mask=informed):
                    belief = belief if informed is True else belief.drawn_unless(informed)
                    drawn[name] = variable.guide(name, belief, data.lengths, plate, tail)
            for name in data.values:
                with plate, self._weighted_scope(name, data):
                    variables = {variable: drawn[variable] for variable in self.streams[name].guide_variables}
                    self.streams[name].guide(posterior.summaries[name], drawn["state"], **variables)

    def informed(self, name: str, data: Frames | None) -> Any:
        """False on frames where an independent variable's streams are all missing; otherwise True.

        Its belief there is its prior, which adds nothing to the bound and is too flat to be worth enumerating.
        """
        if data is None or name == "state" or not isinstance(self.variables()[name], Independent):
            return True
        users = [present for stream, present in data.present.items() if name in self.streams[stream].variables]
        informed = torch.stack(users).any(0)
        return True if informed.all() else informed

    @contextmanager
    def _weighted_scope(self, name: str, data: Frames | None) -> Iterator[None]:
        weight = self.streams[name].weight
        counted: Any = weight > 0 and (True if data is None or data.present[name].all() else data.present[name])
        with _Prefix(name), poutine.mask(mask=counted), poutine.scale(scale=weight or 1.0):
            yield

    @torch.no_grad()
    def infer(self, data: Any, sweeps: int = 1) -> Posterior:
        """The E-step, from a fresh start: beliefs about every discrete variable, and the bound."""
        return infer(self, self.frames(data), sweeps=sweeps)

    @torch.no_grad()
    def simulate(self, frames: int = 100, seed: int = 0) -> dict[str, Tensor]:
        """Draw one clip, as arrays that `fit` accepts. `model(frames)` returns the discrete variables too."""
        with seeded(seed), poutine.block():
            drawn = self.model(frames)
        return {name: drawn[name] for name in self.streams}

    def log_prior(self) -> Tensor:
        """The log density of the parameters under their priors; zero if none has one."""
        terms = (p.prior.distribution.log_prob(p.value).sum() for p in self.named_values().values() if p.prior)
        return sum(terms, self.started.new_zeros((), dtype=torch.float64))

    def set_prior(self, name: str, prior: TorchDistribution) -> None:
        """Put a Pyro prior on a declared parameter. A prior for one element applies to each."""
        parameter = self.named_values().get(name)
        if parameter is None or not parameter.declared:
            declared = ", ".join(name for name, value in self.named_values().items() if value.declared)
            raise InputError(f"there is no declared parameter {name!r}; there are {declared}")
        shape = parameter.value.shape
        whole = prior.expand(shape[: len(shape) - prior.event_dim]).to_event()
        parameter.owner.priors[parameter.attribute] = Prior(moved(whole, self.started.device), conjugate=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Priors follow `to`, `cuda` and `cpu`."""
        super()._apply(fn, recurse)
        for priors in (part.priors for part in self.modules() if isinstance(part, Part)):
            for name, prior in priors.items():
                priors[name] = prior._replace(distribution=moved(prior.distribution, self.started.device))
        return self

    def names(self, groups: Iterable[str] | str) -> list[str]:
        """The parameters in these groups. A group is a dotted name or its start: "video", "audio.gain"."""
        every, found = list(self.named_values()), []
        for group in [groups] if isinstance(groups, str) else groups:
            if not (members := [name for name in every if f"{name}.".startswith(f"{group}.")]):
                raise InputError(f"no parameter is called {group!r}; the model has {', '.join(every)}")
            found += members
        return found

    @property
    def environment(self) -> list[str]:
        """The parameters that describe a recording rather than its talker."""
        return self.names(f"{name}.{group}" for name, stream in self.streams.items() for group in stream.environment)

    @property
    def trainable(self) -> list[str]:
        """The names of the parameters that are not frozen."""
        return [name for name, parameter in self.named_values().items() if parameter.stored.requires_grad]

    @contextmanager
    def frozen(self, groups: Iterable[str] | str) -> Iterator[None]:
        """Hold these parameters still under every engine."""
        named = self.named_values()
        was_trainable, held = self.trainable, set(self.names(groups))
        try:
            for name in held:
                named[name].freeze(True)
            yield
        finally:
            for name in held.intersection(was_trainable):
                named[name].freeze(False)
