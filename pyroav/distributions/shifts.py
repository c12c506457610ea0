"""Windows of an image at every shift, and expectations over shifts by FFT.

An image is larger than its window by `2 * max_shift` each way. Shift `row * (2 * max_shift + 1) + column` puts the
window's top left corner at (row, column), so the middle shift is the centred window. Nothing wraps around.
"""

from itertools import repeat

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyroav.distributions.numerics import product

_TRANSFORMS_PER_BLOCK = 256  # keeps each block in cache


def offsets(max_shift: int) -> Int[Tensor, "shifts 2"]:
    """How far down and right of the centre each shift puts the window."""
    steps = torch.arange(-max_shift, max_shift + 1)
    return torch.cartesian_prod(steps, steps)


def windows(
    images: Float[Tensor, "*#batch height width"], shift: Int[Tensor, "*#batch"], max_shift: int
) -> Float[Tensor, "*batch rows columns"]:
    """The window of each image at its shift."""
    side = 2 * max_shift + 1
    flat = images.reshape(-1, *images.shape[-2:])
    every = flat.unfold(1, flat.shape[1] - side + 1, 1).unfold(2, flat.shape[2] - side + 1, 1)
    image = torch.arange(len(flat), device=images.device).reshape(images.shape[:-2])
    return every[image, shift // side, shift % side]


def correlate(
    images: Float[Tensor, "frames height width"], kernels: Float[Tensor, "#frames kernels rows columns"]
) -> Float[Tensor, "frames kernels down across"]:
    """The inner product of each kernel with the image's window, at every position where the window fits.

    With a template as the kernel this scores every shift. With a belief over shifts as the kernel it is the
    expected window.
    """
    size = images.shape[-2:]
    down, across = (whole - part + 1 for whole, part in zip(size, kernels.shape[-2:], strict=True))

    frames = max(1, _TRANSFORMS_PER_BLOCK // kernels.shape[1])
    spectra = (torch.fft.rfft2(block, s=size).conj().resolve_conj() for block in kernels.split(frames))

    blocks = []
    for block, kernel in zip(
        images.split(frames), repeat(next(spectra)) if len(kernels) == 1 else spectra, strict=False
    ):
        wanted_rows = torch.fft.ifft(torch.fft.rfft2(block)[:, None] * kernel, dim=-2)[..., :down, :]
        blocks.append(torch.fft.irfft(wanted_rows, n=size[1])[..., :across].contiguous())
    return torch.cat(blocks)


def window_moments(
    images: Float[Tensor, "frames height width"], probs: Float[Tensor, "frames shifts"], max_shift: int
) -> tuple[Float[Tensor, "frames pixels"], Float[Tensor, " frames"]]:
    """Under a belief over shifts, the expected window and its expected sum of squares.

    Most frames are sure of their shift to the last bit, and their window is simply cut out.
    """
    peak, likeliest = probs.max(1)
    mean = windows(images, likeliest, max_shift).flatten(1)
    squares, side = mean.square().sum(1), 2 * max_shift + 1
    if len(unsure := ((peak < 1) | probs.requires_grad).nonzero()[:, 0]):
        images, probs = images[unsure], probs[unsure]
        mean = mean.index_copy(0, unsure, correlate(images, probs.view(-1, 1, side, side)).flatten(1))
        squares = squares.index_copy(0, unsure, (probs * window_sums(images.square(), max_shift)).sum(1))
    return mean, squares


def window_sums(images: Float[Tensor, "frames height width"], max_shift: int) -> Float[Tensor, "frames shifts"]:
    """The sum of each image's window at every shift."""
    side = 2 * max_shift + 1
    down, across = (images.new_ones(side, size).triu().tril(size - side) for size in images.shape[-2:])
    return (down @ product(images.flatten(0, 1), across.T).unflatten(0, images.shape[:2])).flatten(1)
