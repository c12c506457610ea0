import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)  # the suite runs one worker per core


@pytest.fixture(scope="session")
def recordings():
    """The folder of real recordings that PYROAV_DATA names."""
    if not (folder := os.environ.get("PYROAV_DATA")):
        pytest.skip("PYROAV_DATA is not set")
    return Path(folder)
