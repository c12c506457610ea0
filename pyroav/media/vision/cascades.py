"""Loading the Haar cascades that ship with OpenCV."""

from pathlib import Path

import cv2
from cv2.data import haarcascades


def load_cascade(name: str) -> cv2.CascadeClassifier:
    """A new classifier from OpenCV's `haarcascade_{name}.xml`, such as "frontalface_alt2".

    Python reads the file, because on Windows OpenCV cannot open a path that is not ASCII, as under many users' homes.

    Raises:
        FileNotFoundError: if OpenCV has no such cascade.
        ValueError: if it is in the old format, which OpenCV reads only from a path.
    """
    text = Path(haarcascades, f"haarcascade_{name}.xml").read_text(encoding="utf-8")
    storage, cascade = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY), cv2.CascadeClassifier()
    if not cascade.read(storage.getFirstTopLevelNode()):
        raise ValueError(f"OpenCV cannot read its cascade {name!r} from memory")
    return cascade
