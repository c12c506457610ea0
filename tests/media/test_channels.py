"""Every channel keeps its place, its treble and, where the format has it, its label."""

import numpy as np
import pytest

from pyroav.errors import InputError
from pyroav.media import Sound, load

RATE = 48_000


def tones(pitches):
    return 0.3 * np.sin(2 * np.pi * np.outer(pitches, np.arange(9600) / RATE)) * np.hanning(9600)


def written(sound, path):
    sound.save(path)
    found = load(path).sound
    errors = found.samples[:, :9600] - sound.samples
    assert (errors.std(1) < 0.2 * sound.samples.std(1)).all()
    return found.layout


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".aiff", ".m4a", ".opus"])
@pytest.mark.parametrize("count", range(3, 9))
def test_unlabelled_channels_have_no_subwoofer(tmp_path, caplog, suffix, count):
    layout = written(Sound(tones(2000 + 500 * np.arange(count)), RATE), tmp_path / f"a{suffix}")
    assert layout is None or (suffix in (".flac", ".m4a") and ".1" not in layout)
    assert not caplog.records


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".m4a", ".opus"])
@pytest.mark.parametrize(("layout", "count"), [("3.0", 3), ("quad", 4), ("5.0", 5), ("5.1", 6), ("7.1", 8)])
def test_a_layout_is_kept(tmp_path, caplog, suffix, layout, count):
    pitches = 2000 + 500 * np.arange(count)
    pitches[3:4] = 50 if ".1" in layout else 3500
    assert written(Sound(tones(pitches), RATE, layout), tmp_path / f"a{suffix}") == layout
    assert not caplog.records


@pytest.mark.parametrize("suffix", [".m4a", ".opus"])
def test_treble_in_a_subwoofer_s_channel_is_kept_in_place_of_the_label(tmp_path, caplog, suffix):
    assert written(Sound(tones(2000 + 500 * np.arange(6)), RATE, "5.1"), tmp_path / f"a{suffix}") is None
    assert "the label 5.1" in caplog.text


def test_the_layout_follows_the_sound(tmp_path):
    Sound(tones([500] * 4), RATE, "3.1").save(tmp_path / "a.wav")
    recording = load(tmp_path / "a.wav").excerpt(0.05)
    assert (recording.sound - recording.filtered(np.ones(recording.spectrum.shape))).layout == "3.1"
    for layout, cause in {"5.1": "has 6 channels", "loud": "no channel layout"}.items():
        with pytest.raises(InputError, match=cause):
            Sound(tones([500] * 4), RATE, layout)
