import shutil
from pathlib import Path

import cv2
import numpy as np

import pyroav as pav
from pyroav.media.vision import cascades


def test_a_cascade_from_memory_finds_what_one_from_its_file_does(tmp_path, monkeypatch):
    file = Path(cascades.haarcascades, "haarcascade_frontalface_alt2.xml")
    (folder := tmp_path / "Zoë 山田").mkdir()
    shutil.copy(file, folder)
    monkeypatch.setattr(cascades, "haarcascades", str(folder))
    image = pav.SyntheticTalker().speak(1).video[0]
    expected = cv2.CascadeClassifier(str(file)).detectMultiScale(image)
    assert len(expected)
    np.testing.assert_array_equal(cascades.load_cascade("frontalface_alt2").detectMultiScale(image), expected)
