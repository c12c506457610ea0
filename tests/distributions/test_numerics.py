import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pretend_device import on_each_device

from pyroav.distributions.numerics import flushed_exp, normalise, product
from pyroav.parts.coupled import seeded

close = torch.testing.assert_close
LAYOUTS = {
    "rows": lambda matrix: matrix,
    "columns": lambda matrix: matrix.T.contiguous().T,
    "gaps": lambda matrix: matrix.repeat_interleave(2, 1)[:, ::2],
    "repeated": lambda matrix: matrix[:1].expand_as(matrix),
}


def factors(rows=1000):
    with seeded(0):
        return torch.rand(rows, 257), torch.rand(257, 70), torch.rand(70, 2)[:, 0]


@pytest.mark.parametrize("rows", [3, 1000])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_product_has_single_precision_in_any_layout(rows, layout):
    left, right, offset = factors(rows)
    left, right = layout(left), layout(right)
    exact = left.double() @ right.double()
    close(product(left, right).double(), exact, rtol=3e-6, atol=0)
    close(product(left, right, offset).double(), exact + offset, rtol=3e-6, atol=0)


def test_a_large_product_has_a_gradient():
    left, right, offset = factors()
    close(torch.autograd.grad(product(left, right.requires_grad_()).sum(), right)[0][:, 0], left.sum(0))
    assert torch.autograd.grad(product(left, right.detach(), offset.requires_grad_()).sum(), offset)[0][0] == len(left)


@on_each_device
def test_a_large_product_stays_on_its_device(device):
    found = product(*(factor.to(device) for factor in factors()))
    assert found.device.type == device
    close(found.cpu(), product(*factors()), rtol=3e-6, atol=0)


@given(st.integers(0, 1000), st.sampled_from([0, 1, 100, 1e5]), st.sampled_from([0, 1]))
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_normalising_matches_torch(dtype, seed, sharpness, dim):
    with seeded(seed):
        logits = sharpness * torch.randn(6, 5, dtype=dtype)
    logits[0, 0] = -torch.inf
    log_probs, log_total = normalise(logits.requires_grad_(), dim)
    close((log_probs, log_total), (logits.log_softmax(dim), logits.logsumexp(dim)))
    close(torch.autograd.grad(log_total.sum(), logits)[0], logits.softmax(dim))
    probs = flushed_exp(log_probs)
    close(probs, logits.softmax(dim))
    assert probs[0, 0] == 0
    assert probs[probs > 0].min() > torch.finfo(dtype).tiny
