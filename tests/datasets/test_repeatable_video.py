import numpy as np

import pyroav as pav


def test_the_same_frames_give_the_same_file(tmp_path):
    said, files = pav.SyntheticTalker().speak(3, seed=1), set()
    for seed in range(5):
        # Freed memory full of other numbers is what made the encoder differ.
        [np.random.default_rng(seed).random(size) for size in (50, 300, 1000, 5000, 20_000) * 40]
        said.save(tmp_path / "said.mkv")
        files.add((tmp_path / "said.mkv").read_bytes())
    assert len(files) == 1
