import pytest

import pyroav as pav
from pyroav.envelopes import find_tokens


@pytest.fixture(scope="session")
def spoken():
    said = pav.SyntheticTalker().speak(24, seed=5)
    return said, said.recording()


@pytest.fixture(scope="session")
def tokens(spoken):
    said, recording = spoken
    return find_tokens(recording, said.words)
