"""Sentences that say which differences between engines are real, and which are noise between seeds."""

from collections.abc import Iterator, Mapping
from statistics import fmean

from pyroav.experiments.comparison.figures import Figures
from pyroav.experiments.intervals import Estimate

NAMES = {"em": "EM", "stepwise": "stepwise EM", "svi": "SVI", "hybrid": "hybrid"}
_MEASURES = {
    "bound": ("training bound", "nats a frame"),
    "held_out_bound": ("held-out bound", "nats a frame"),
    "si_sdr_improvement": ("SI-SDR gain", "dB"),
}
_MOSTLY = 0.9


def mean_of(result: Figures, measure: str) -> float:
    return fmean(run[measure] for run in result["seeds"])


def is_clear(difference: Estimate) -> bool:
    """Whether its interval excludes zero."""
    return difference.low is not None and difference.high is not None and difference.low * difference.high > 0


def findings(results: Mapping[str, Figures]) -> list[str]:
    """About each engine that ran on as many seeds as the first, against the first."""
    (first, base), *others = results.items()
    paired = [(name, result) for name, result in others if len(result["seeds"]) == len(base["seeds"])]
    said = [line for name, result in paired for line in _contrast(NAMES[first], base, NAMES[name], result)]
    return [line[0].upper() + line[1:] for line in (*said, _hardness(NAMES[first], base))]


def _contrast(first: str, base: Figures, name: str, result: Figures) -> Iterator[str]:
    differences = {measure: Estimate(**value) for measure, value in result["difference"].items()}
    for measure, (noun, unit) in _MEASURES.items():
        if measure not in differences:
            continue
        mean, low, high = differences[measure]
        line = f"{name}'s {noun} is {abs(mean):.2f} {unit} {'above' if mean > 0 else 'below'} {first}'s"
        if low is None or high is None:
            yield f"{line}. One seed cannot tell that from noise."
        elif not is_clear(differences[measure]):
            yield f"{line}, which is within the noise between seeds (95% interval {low:+.2f} to {high:+.2f})."
        else:
            where = _by_stream(base, result) if measure == "bound" else ""
            yield f"{line}, which is more than noise (95% interval {low:+.2f} to {high:+.2f}).{where}"
    if is_clear(gap := differences["held_out_gap"]):
        more = name if gap.mean > 0 else first
        yield f"{more} overfits more: its training bound is {abs(gap.mean):.2f} nats further above its held-out one."
    yield _race({first: base, name: result})


def _by_stream(base: Figures, result: Figures) -> str:
    pairs = [(a["bound_by_stream"], b["bound_by_stream"]) for a, b in zip(base["seeds"], result["seeds"], strict=True)]
    shares = {stream: fmean(b[stream] - a[stream] for a, b in pairs) for stream in pairs[0][0]}
    return " It splits into " + ", ".join(f"{value:+.2f} from the {name}" for name, value in shares.items()) + "."


def _race(pair: Mapping[str, Figures]) -> str:
    parts = []
    for name, result in pair.items():
        times = [run["seconds_to_target"] for run in result["seeds"]]
        reached = [seconds for seconds in times if seconds is not None]
        some = f" on {len(reached)} of {len(times)} seeds" if len(reached) < len(times) else ""
        parts.append(f"{name} takes {fmean(reached):.1f} s{some}" if reached else f"{name} never gets there")
    return f"To reach the target bound, {mean_of(next(iter(pair.values())), 'target'):.2f}, {' and '.join(parts)}."


def _hardness(name: str, result: Figures) -> str:
    share, entropy = mean_of(result, "certain_frames"), mean_of(result, "entropy")
    line = f"Under {name}, {share:.0%} of the frames give one state over 0.99 (a mean entropy of {entropy:.3f} nats)"
    if share < _MOSTLY:
        return f"{line}, so frames can still move between states."
    return f"{line}. Such frames seldom change state, so the optimum depends on the start and on annealing."
