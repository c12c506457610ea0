import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyroav.distributions.tridiagonal import Blocks, TridiagonalNormal
from pyroav.parts.coupled import seeded


def problem(frames, size, kinds):
    """Blocks drawn from a few kinds, and the same precision as one dense matrix."""
    roots, links = torch.randn(2, kinds, size, size, dtype=torch.float64)
    diagonal = Blocks(roots @ roots.mT + 4 * size * torch.eye(size), torch.randint(kinds, (frames,)))
    below = Blocks(links, torch.randint(kinds, (frames - 1,))).padded(0 * links[0], 1, 0)
    lower = torch.block_diag(*below.dense).roll(-size, 1)
    return diagonal, below, torch.randn(frames, size).double(), torch.block_diag(*diagonal.dense) + lower + lower.T


@given(st.integers(0, 99), st.integers(1, 40), st.integers(1, 3), st.integers(1, 5))
def test_it_is_the_dense_gaussian(seed, frames, size, kinds):
    with seeded(seed):
        *blocks, precision = problem(frames, size, kinds)
    normal, covariance, at = TridiagonalNormal(*blocks), precision.inverse(), torch.arange(frames)
    torch.testing.assert_close(normal.mean.flatten(), covariance @ blocks[2].flatten())
    assert normal.log_determinant.sum().item() == pytest.approx(covariance.logdet().item())
    found, by_frame = normal.marginals(), covariance.view(frames, size, frames, size)
    torch.testing.assert_close(found.covariance.dense, by_frame[at, :, at])
    torch.testing.assert_close(found.with_previous.dense[1:], by_frame[at[1:], :, at[:-1]])


def test_whole_paths_have_the_dense_covariance():
    with seeded(0):
        *blocks, precision = problem(5, 2, 3)
        normal = TridiagonalNormal(*blocks)
        draws = torch.stack([(normal.sample() - normal.mean).flatten() for _ in range(600)])
    whitened = draws @ torch.linalg.cholesky(precision)
    assert (whitened.T @ whitened / len(draws) - torch.eye(10)).abs().max() < 0.2


def test_a_chain_that_does_not_change_keeps_few_blocks():
    assert len(TridiagonalNormal(*problem(1000, 2, 1)[:3]).marginals().covariance.distinct) < 100
