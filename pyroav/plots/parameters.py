"""What a model has learned."""

import math
from typing import TypeVar

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.patches import Ellipse
from matplotlib.ticker import MaxNLocator

from pyroav.enhancer.talker import Model, holder
from pyroav.errors import InputError
from pyroav.parts import Independent, Lips, Markov, Speech, Stream
from pyroav.plots.figures import COLOURS, GREY, ManyAxes, array, decibels, many_axes, one_axes

Kind = TypeVar("Kind", bound=Stream)
_STATES_ACROSS = 4
_IMAGES_ACROSS = 6
_MOST_ELLIPSES = 64
_SETTLING_STEPS = 1000


def states(model: Model, axes: ManyAxes | None = None, most: int = 16) -> np.ndarray:
    """The `most` likeliest states, loudest first: each one's spectrum beside its mean lips.

    The axes are [states, 2], or [states, 1] for a model with only one of the two. Given axes, it shows as many states
    as they hold.
    """
    speech, lips = _find(model, Speech), _find(model, Lips)
    if speech is None and lips is None:
        raise InputError(f"this plot needs a Speech or Lips stream; the model has {', '.join(model.streams)}")
    if most < 1:
        raise InputError(f"most must be at least 1, not {most}")
    shares, widths = _shares(model), [1.5] * (speech is not None) + [1.1] * (lips is not None)
    count = most if axes is None else max(1, np.asarray(axes, dtype=object).size // len(widths))
    shown = np.argsort(-shares, kind="stable")[:count]
    if speech is not None:
        shown = shown[np.argsort(-array(speech.variance).sum(1)[shown], kind="stable")]
    across = min(_STATES_ACROSS, len(shown))
    panels = _grid(axes, len(shown), across, widths, 1.3).reshape(len(shown), -1)
    for state, pair in zip(shown, panels, strict=True):
        pair[0].set_title(f"State {state}: {shares[state]:.1%}", loc="left", fontsize="medium")
    if speech is not None:
        _spectra(panels[:, 0], decibels(array(speech.variance))[shown], _kilohertz(model, speech.bins), across)
    if lips is not None:
        images = (array(lips.factor_mean) @ array(lips.loadings).T + array(lips.mean))[shown].reshape(-1, *lips.size)
        for ax, image in zip(panels[:, -1], images, strict=True):
            _show(ax, image, "gray", Normalize(images.min(), images.max()))
    return panels


def _kilohertz(model: Model, bins: int) -> np.ndarray | None:
    if model.front_end is None:
        return None
    return holder(model).frequencies(bins) / 1000


def _spectra(panels: np.ndarray, levels: np.ndarray, kilohertz: np.ndarray | None, across: int) -> None:
    frequencies, unit = (np.arange(levels.shape[1]), "Bin") if kilohertz is None else (kilohertz, "Frequency (kHz)")
    # Resampling empties the top bins, which would otherwise take half of the height.
    limits = np.percentile(levels, 5) - 5, levels.max() + 5
    for number, (ax, level) in enumerate(zip(panels, levels, strict=True)):
        ax.plot(frequencies, level, color=COLOURS[0], linewidth=0.7)
        first, last = number % across == 0, number >= len(panels) - across
        ax.set(ylim=limits, ylabel="Power (dB)" * first, xlabel=unit * last)
        ax.margins(x=0)
        ax.tick_params(labelleft=first, labelbottom=last, labelsize="small")


def lip_basis(model: Model, axes: ManyAxes | None = None) -> np.ndarray:
    """The mean lips, then what one standard deviation of each factor adds. It takes an axes for each."""
    lips, shares = _lips(model), _shares(model)
    means = array(lips.factor_mean)
    centre = shares @ means
    spread = np.sqrt(shares @ (array(lips.factor_variance) + (means - centre) ** 2))
    changes = (array(lips.loadings) * spread).T.reshape(-1, *lips.size)
    panels = _grid(axes, 1 + lips.factors, min(_IMAGES_ACROSS, 1 + lips.factors), [1.5], 1.3)
    _show(panels[0], (array(lips.mean) + array(lips.loadings) @ centre).reshape(lips.size), "gray", Normalize())
    panels[0].set_title("Mean", fontsize="medium")
    limit = np.percentile(np.abs(changes), 99.8) or 1
    scale = Normalize(-limit, limit)
    for number, (ax, change) in enumerate(zip(panels[1:], changes, strict=True)):
        _show(ax, change, "RdBu_r", scale)
        ax.set_title(f"Factor {number}", fontsize="medium")
    panels[0].figure.colorbar(panels[-1].images[-1], ax=list(panels), label="Change in grey", pad=0.02)
    return panels


def state_ellipses(model: Model, factors: tuple[int, int] = (0, 1), ax: Axes | None = None) -> Axes:
    """The likeliest states in the plane of two lip factors, at one standard deviation: the paper's figure 2.

    With a `Speech` stream their colour shows how loud they are.
    """
    lips, speech = _lips(model), _find(model, Speech)
    if len(factors) != 2 or factors[0] == factors[1] or not all(0 <= factor < lips.factors for factor in factors):
        raise InputError(f"factors must be two different numbers from 0 to {lips.factors - 1}, not {factors}")
    ax, shown = one_axes(ax, (7, 5.4)), np.argsort(-_shares(model), kind="stable")[:_MOST_ELLIPSES]
    centres, variances = (array(of)[shown][:, list(factors)] for of in (lips.factor_mean, lips.factor_variance))
    colours = [COLOURS[0]] * len(shown)
    if speech is not None:
        levels = decibels(array(speech.variance).mean(1))[shown]
        scale = ScalarMappable(Normalize(levels.min(), levels.max()), colormaps["viridis"])
        colours = list(scale.to_rgba(levels))
        ax.figure.colorbar(scale, ax=ax, label="The state's mean power (dB)")
    for state, centre, (across, up), colour in zip(shown, centres, np.sqrt(variances), colours, strict=True):
        ax.add_patch(Ellipse(centre, 2 * across, 2 * up, facecolor=(colour, 0.04), edgecolor=colour, linewidth=1.2))
        ax.plot(*centre, "o", color=colour, markersize=5, markeredgecolor="black", markeredgewidth=0.4)
        ax.annotate(str(state), centre, (3, 3), textcoords="offset points", fontsize="x-small")
    ax.autoscale_view()
    ax.set(xlabel=f"Lip factor {factors[0]}", ylabel=f"Lip factor {factors[1]}")
    return ax


def transitions(model: Model, ax: Axes | None = None) -> Axes:
    """The probability of each move between a `Markov` model's states, on a square-root scale."""
    _require_model(model)
    if not isinstance(model.state, Markov):
        raise InputError(f"transitions need a Markov state, and this model's is {type(model.state).__name__}")
    ax = one_axes(ax, (6, 5))
    image = ax.imshow(array(model.state.transitions), cmap="viridis", norm=PowerNorm(0.5, 0, 1))
    ax.set(xlabel="To state", ylabel="From state")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    ax.figure.colorbar(image, ax=ax, label="Probability per frame", ticks=[0, 0.01, 0.05, 0.1, 0.25, 0.5, 1])
    return ax


def _require_model(model: Model) -> None:
    if not isinstance(model, Model):
        raise InputError(f"expected a model, such as fit(...).model, not {type(model).__name__}")


def _find(model: Model, kind: type[Kind]) -> Kind | None:
    _require_model(model)
    return next((stream for stream in model.streams.values() if isinstance(stream, kind)), None)


def _lips(model: Model) -> Lips:
    if (lips := _find(model, Lips)) is None:
        raise InputError(f"this plot needs a Lips stream; the model has {', '.join(model.streams)}")
    return lips


def _shares(model: Model) -> np.ndarray:
    """The share of frames that the prior gives each state."""
    if model.state.inputs or model.state.outputs:
        raise InputError(f"this plot needs a single state with no inputs, and not {type(model.state).__name__}")
    silence = model.started.new_zeros(1 if isinstance(model.state, Independent) else _SETTLING_STEPS, model.state.size)
    return array(model.state.posterior(silence, [len(silence)]).probs.mean(0))


def _grid(axes: ManyAxes | None, count: int, across: int, widths: list[float], height: float) -> np.ndarray:
    """Axes for `count` items, each a run of panels of these widths in inches."""
    needed, rows = count * len(widths), math.ceil(count / across)
    if axes is not None:
        return many_axes(axes, (1, needed), (0, 0))
    size = 1 + across * sum(widths), 0.5 + rows * height
    panels = many_axes(None, (rows, across * len(widths)), size, width_ratios=widths * across)
    for spare in panels[needed:]:
        spare.remove()
    return panels[:needed]


def _show(ax: Axes, image: np.ndarray, colours: str, scale: Normalize) -> None:
    ax.imshow(image, cmap=colours, norm=scale)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_color(GREY)
