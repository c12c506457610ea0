import pyro
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyroav.distributions import ComplexNormal, SparseCategorical
from pyroav.parts.coupled import seeded


@given(st.integers(0, 1000), st.floats(1e-6, 1e6))
def test_density_is_that_of_two_real_normals(seed, variance):
    with seeded(seed):
        loc, value = torch.randn(2, 5, dtype=torch.complex128)
    variance = torch.tensor(variance, dtype=torch.float64)
    real = torch.distributions.Normal(torch.view_as_real(loc), (variance / 2).sqrt())
    torch.testing.assert_close(
        ComplexNormal(loc, variance).log_prob(value), real.log_prob(torch.view_as_real(value)).sum(-1)
    )


def test_draws_are_circular_with_the_stated_moments():
    with seeded(0), pyro.plate("draws", 40_000):
        draws = pyro.sample("z", ComplexNormal(1 + 2j, torch.tensor(3.0))) - (1 + 2j)
    assert draws.mean().abs() < 0.03
    assert abs(draws.abs().square().mean() - 3) < 0.06
    assert draws.square().mean().abs() < 0.06


@given(st.integers(0, 1000), st.sampled_from([0.0, 1e-6, 1e-2, 0.9]))
def test_sparse_categorical_enumerates_all_its_mass_and_drops_no_more_than_the_tail(seed, tail):
    with seeded(seed):
        logits = 8 * torch.randn(6, 10, dtype=torch.float64)
    sparse = SparseCategorical(logits, tail)
    values = sparse.enumerate_support()
    torch.testing.assert_close(sparse.log_prob(values).exp().sum(0), torch.ones(6, dtype=torch.float64))
    assert logits.softmax(1).gather(1, values.T).sum(1).mean() >= 1 - tail - 1e-12
    assert tail < 1e-2 or len(values) < 10
