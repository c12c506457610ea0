import pytest

from pyroav import paging
from pyroav.inference import corpus


@pytest.fixture
def cramped(monkeypatch):
    """So little memory that a few hundred frames of a toy are a long corpus, paged and taken in chunks."""
    monkeypatch.setattr(corpus, "LARGEST_WHOLE", 250_000)
    monkeypatch.setattr(paging, "LARGEST_IN_MEMORY", 8_000)
