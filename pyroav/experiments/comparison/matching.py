"""How far apart two fits are, once their states are matched, in quantities that the data identify."""

import torch
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from pyroav.parts import Lips, Posterior, Speech, Stream


def _by_state(stream: Stream) -> dict[str, Float[Tensor, "states elements"]]:
    """What each state predicts. Raw parameters would not do: gain trades off against variance, and factors rotate."""
    held = {name: parameter.value for name, parameter in stream.named_values().items()}
    if isinstance(stream, Speech) and held.keys() >= {"gain", "variance", "noise_variance"}:
        noise = held["noise_variance"].view(-1, stream.bins).mean(0)
        return {"spectrum (dB)": 10 * (held["gain"] ** 2 * held["variance"] + noise).log10()}
    if isinstance(stream, Lips) and held.keys() >= {"loadings", "mean", "template_variance"}:
        loadings, noise = held["loadings"], held["template_variance"] + held["pixel_variance"]
        return {
            "mean image (normalised grey)": held["factor_mean"] @ loadings.T + held["mean"],
            "pixel variance (dB)": 10 * (held["factor_variance"] @ loadings.square().T + noise).log10(),
        }
    return {}


@torch.no_grad()
def distances(reference: Posterior, other: Posterior) -> dict[str, float]:
    """Differences between two fits to the same frames, by label. States are matched by the frames that they share.

    A stream's are root mean squares, with each state counted as often as the reference uses it.
    """
    ours, theirs = reference.probs["state"], other.probs["state"]
    order = torch.from_numpy(linear_sum_assignment((ours.T @ theirs).cpu().numpy(), maximize=True)[1])
    theirs, use = theirs[:, order], ours.mean(0)
    found = {
        "state posterior (total variation)": float((ours - theirs).abs().sum(1).mean() / 2),
        "state use (total variation)": float((use - theirs.mean(0)).abs().sum() / 2),
    }
    for name in reference.data.values:
        matched = _by_state(other.model.streams[name])
        for label, values in _by_state(reference.model.streams[name]).items():
            follows = reference.model.streams[name].follows
            own = reference.model.state.outputs[follows] if follows else torch.arange(len(order))
            found[f"{name} {label}"] = float((use @ (values[own] - matched[label][own[order]]).square().mean(1)).sqrt())
    return found
