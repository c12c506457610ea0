import itertools

import torch
from hypothesis import given
from hypothesis import strategies as st

from pyroav.distributions import ShiftedImage
from pyroav.distributions.shifts import correlate, window_sums, windows
from pyroav.parts.coupled import seeded

geometries = st.tuples(st.integers(0, 1000), st.integers(1, 5), st.integers(1, 6), st.integers(0, 3))


def sliced(images, rows, columns, max_shift):
    corners = itertools.product(range(2 * max_shift + 1), repeat=2)
    return torch.stack([images[:, top : top + rows, left : left + columns] for top, left in corners], 1)


@given(geometries, st.sampled_from([1, 3, 300]))
def test_fft_shifts_equal_direct_ones(geometry, frames):
    seed, rows, columns, max_shift = geometry
    side = 2 * max_shift + 1
    with seeded(seed):
        images = torch.randn(frames, rows + side - 1, columns + side - 1).double()
        templates, belief = torch.randn(frames, 2, rows, columns).double(), torch.rand(frames, side**2).double()
    direct = sliced(images, rows, columns, max_shift)
    close = torch.testing.assert_close
    close(correlate(images, templates).flatten(2), torch.einsum("tlrc,tkrc->tkl", direct, templates))
    close(correlate(images, templates[:1]).flatten(2), torch.einsum("tlrc,krc->tkl", direct, templates[0]))
    close(correlate(images, belief.view(-1, 1, side, side))[:, 0], torch.einsum("tlrc,tl->trc", direct, belief))
    close(window_sums(images, max_shift), direct.sum((2, 3)))
    close(windows(images, torch.arange(side**2)[:, None], max_shift), direct.transpose(0, 1))


@given(geometries)
def test_shifted_image_is_a_normal_on_the_pasted_picture(geometry):
    seed, rows, columns, max_shift = geometry
    side = 2 * max_shift + 1
    with seeded(seed):
        images = torch.randn(4, rows + side - 1, columns + side - 1).double()
        templates = torch.randn(2, 4, rows, columns).double()
    noise = torch.tensor([0.3, 0.5, 2.0]).double()
    enumerated = ShiftedImage(templates, torch.arange(side**2)[:, None, None], max_shift, *noise)
    for shift in range(side**2):
        mean, variance = torch.full((2, *images.shape), 0.5).double(), torch.full_like(images, 2.0)
        box = ..., slice(shift // side, shift // side + rows), slice(shift % side, shift % side + columns)
        mean[box], variance[box] = templates, noise[0]
        expected = torch.distributions.Normal(mean, variance.sqrt()).log_prob(images).sum((-2, -1))
        torch.testing.assert_close(enumerated.log_prob(images)[shift], expected)
        torch.testing.assert_close(enumerated.mean[shift], mean)


def test_shifted_image_draws_have_each_region_s_noise():
    image = ShiftedImage(torch.full((1, 1), 9.0), torch.tensor(2), 1, *torch.tensor([0.25, -1.0, 4.0]))
    with seeded(0):
        draws = image.sample((20_000,))
    torch.testing.assert_close(
        draws.mean(0), torch.tensor([[-1.0, -1, 9], [-1, -1, -1], [-1, -1, -1]]), atol=0.06, rtol=0
    )
    torch.testing.assert_close(draws.std(0), torch.tensor([[2, 2, 0.5], [2, 2, 2], [2, 2, 2]]), atol=0.05, rtol=0)
