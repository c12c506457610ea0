import shlex
import shutil

import numpy as np
import pytest

import pyroav as pav
from pyroav.cli import run
from pyroav.media import save_video


@pytest.fixture(scope="session")
def files(scene, tmp_path_factory):
    folder = shutil.copytree(scene.folder, tmp_path_factory.mktemp("cli") / "files")
    (folder / "empty.mp4").touch()
    (folder / "text.mp4").write_text("not a video " * 50)
    (folder / "typo.py").write_text("import pyroav\ndef build():\n    pyroav.Lips(factor=3)")
    (folder / "nothing.py").write_text("x = 1")
    pav.Sound(np.zeros(48_000), 16_000).save(folder / "silent.wav")
    pav.Sound(scene.clean[:800], 16_000).save(folder / "short.wav")
    save_video(folder / "wall.mkv", np.full((75, 64, 64), 128, np.uint8), 25, pav.Sound(scene.clean[:48_000], 16_000))
    return folder


@pytest.fixture
def pyroav(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "here"))
    return lambda line: run(shlex.split(line))
