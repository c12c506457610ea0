"""Which device to compute on."""

import torch

from pyroav.errors import InputError


def resolve_device(name: str | torch.device) -> torch.device:
    """The device called `name`, such as "cpu", "cuda" or "cuda:1", if this machine can compute on it."""
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"there is no device called '{name}': try cpu, cuda or cuda:1") from None
    if device.type == "cpu":
        return torch.device("cpu")
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if (
        accelerator is None
        or accelerator.type != device.type
        or (device.index or 0) >= torch.accelerator.device_count()
    ):
        raise InputError(f"device '{name}' is not available to PyTorch {torch.__version__} on this machine: use cpu")
    if device.type == "mps":
        raise InputError("device 'mps' lacks the double precision in which bounds are summed: use cpu")
    return device
