"""A second device for machines that have no GPU. It computes on the CPU, but is as strict as CUDA about crossing over.

    @on_each_device
    def test_something(device): ...  # runs on "pretend" or, where there is one, on "cuda"

Mixing its tensors with the CPU's raises, except for what CUDA allows: copies, CPU scalars and CPU indices. So do
`.numpy()` and drawing with a CPU generator. It says nothing of speed, of CUDA's rounding, or of kernels CUDA lacks.
Import this at the top of a test module: autograd counts the devices once, at the first backward pass.

This is the one file that uses private names of torch, which has no public way to define a device in Python.
"""

from functools import partial

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

NAME = "pretend"
aten = torch.ops.aten
_COPIES = {aten.copy_, aten._to_copy}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class Pretend(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        self = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=f"{NAME}:0", **layout)
        torch._C._set_conj(self, held.is_conj())
        torch._C._set_neg(self, held.is_neg())
        self.held = held
        return self

    def __repr__(self):
        return f"Pretend({self.held!r})"

    def __format__(self, spec):
        return format(self.held, spec)

    def __deepcopy__(self, memo):
        twin = Pretend(self.held.clone()).requires_grad_(self.requires_grad)
        twin._is_param = isinstance(self, torch.nn.Parameter)
        return memo.setdefault(id(self), twin)

    def tolist(self):
        return self.held.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy. Use Tensor.cpu() first.")
        return self.held.numpy(force=True).copy()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _compute(operation, *args, **(kwargs or {}))


def _refuse_mixing(operation, args, kwargs):
    if operation.overloadpacket in _COPIES:
        return
    if operation.overloadpacket in _INDEXING and isinstance(args[0], Pretend):
        args = (args[0], *args[2:])
    written = args[0] if operation._schema.is_mutable and args else None
    for value in tree_leaves((args, kwargs)):
        on_cpu = isinstance(value, torch.Tensor) and not isinstance(value, Pretend)
        if isinstance(value, torch.Generator) or (on_cpu and (value.dim() or value is written)):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {operation} got {NAME}:0 and cpu")
        if on_cpu and operation.overloadpacket is aten.stack:  # only arithmetic takes CPU scalars
            raise RuntimeError(f"Expected all tensors to be on the same device, but {operation} got a cpu scalar")


def _compute(operation, *args, **kwargs):
    if operation is aten._has_compatible_shallow_copy_type.default:
        return False  # so that Module.to makes new parameters
    _refuse_mixing(operation, args, kwargs)
    given = {id(_held(value)): value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)}
    leaving = kwargs.get("device") is not None and kwargs["device"].type == "cpu"
    kernel = _lstm_cell if operation is aten._thnn_fused_lstm_cell.default else operation
    result = kernel(*tree_map(_held, args), **tree_map(_held, kwargs))
    if leaving:
        return result

    def wrap(tensor):
        if not operation._schema.is_mutable or id(tensor) not in given:
            return Pretend(tensor)
        if (same := given[id(tensor)]).shape != tensor.shape or same.stride() != tensor.stride():
            with torch._C._DisableTorchDispatch(), torch.utils._mode_utils.no_dispatch():
                _reshape_in_place(same, tensor)
        return same

    return tree_map_only(torch.Tensor, wrap, result)


def _reshape_in_place(wrapper, like):
    """Follow an operation such as `unsqueeze_`, or one that resizes its `out`."""
    with torch._C._PreserveDispatchKeyGuard():
        torch._C._set_meta_in_tls_dispatch_include(True)
        wrapper.set_(Pretend(like).untyped_storage(), like.storage_offset(), like.shape, like.stride())


def _held(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.held if isinstance(value, Pretend) else value


def _lstm_cell(from_input, from_hidden, cell, input_bias=None, hidden_bias=None):
    """The fused kernel that torch expects of every accelerator."""
    enter, forget, new, leave = (from_input + from_hidden + input_bias + hidden_bias).chunk(4, 1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * cell.tanh(), cell, cell


class _Backend(_DummyBackendModule):
    """It draws from the CPU's generator, so it has no state of its own to seed or keep."""

    def get_rng_state(self, device=None):
        return torch.zeros(0, dtype=torch.uint8)

    def set_rng_state(self, state, device=None):
        pass

    def get_amp_supported_dtype(self):
        return []


# PyTorch takes one accelerator, so the pretence would hide a real one.
if not torch.cuda.is_available():
    _setup_privateuseone_for_python_backend(NAME, _Backend())
    _factories, _copies = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    _factories.fallback(_compute, "PrivateUse1")
    _copies.impl("copy_", partial(_compute, aten.copy_.default), "PrivateUse1")  # torch.tensor bypasses subclasses

on_each_device = pytest.mark.parametrize(
    "device",
    [
        pytest.param(NAME, marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")),
        pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")),
    ],
)
