"""Models small enough for brute force, with every parameter away from any special value."""

import pyro
import torch

import pyroav as pav
from pyroav.parts.coupled import seeded


def scrambled(model, seed=0, spread=0.5):
    model = model.double()
    with seeded(seed), torch.no_grad():
        for stored in model.parameters():
            stored += spread * torch.randn_like(stored)
    model.started.fill_(1)
    return model


def toy(kind="coupled", state=pav.Independent, max_shift=1, seed=0, noise=1.0):
    """Noisy enough that posteriors are soft, unless `noise` is lowered."""
    streams = {"audio": pav.Speech(bins=4), "video": pav.Lips(factors=2, size=(2, 3), max_shift=max_shift)}
    model = pav.Coupled(state(3), **{name: s for name, s in streams.items() if kind in (name, "coupled")}).double()
    if kind != "video":
        model.audio.gain, model.audio.noise_variance = 1.7, 0.3 * noise
    if kind != "audio":
        model.video.template_variance, model.video.pixel_variance = 0.3 * noise, 0.6 * noise
    return scrambled(model, seed)


def ragged(model, seed=0, lengths=(7, 4)):
    """Clips of unequal length, with each stream missing on some frames."""
    clips = [model.simulate(length, seed + number) for number, length in enumerate(lengths)]
    for row, name in enumerate(model.streams):
        clips[0][name][[row + 1, 5]] = torch.nan
    return model.frames(clips)


def elbo(model, data, guide=None, **options):
    loss = pyro.infer.TraceEnum_ELBO(max_plate_nesting=1, **options)
    return -loss.loss(model.model, guide or model.guide, data)


@torch.no_grad()
def total_bound(model, data):
    return model.infer(data).bound * len(data) + float(model.log_prior())
