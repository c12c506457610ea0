import gc
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest

import pyroav as pav
from pyroav.enhancer.recipe import Recipe
from pyroav.tasks import detection, enhancement

ENHANCE = "enhance -m paper.safetensors --end 1"


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_a_bad_file_does_not_stop_the_rest(pyroav, capsys):
    shutil.copy("noisy.mkv", "Café 1.MKV")
    shutil.copy("noisy.mkv", "old.avi")
    shutil.copy("noise.wav", "voice.mp4")
    assert pyroav(f"{ENHANCE} text.mp4 'Café 1.MKV' gone.mov old.avi voice.mp4 ./old.avi -o new/out") == 1
    assert names("new/out") == ["Café 1.MKV", "old.mkv", "voice.wav"]
    last = capsys.readouterr().err.splitlines()[-1]
    assert last == f"pyroav: enhanced 3 of 5 into {Path('new/out')}; failed: text.mp4, gone.mov"
    assert pyroav(f"{ENHANCE} noisy.mkv -o alone.mkv") == 0
    assert Path("alone.mkv").read_bytes() == Path("new/out/old.mkv").read_bytes()


def test_files_in_the_folder_are_replaced_only_when_asked(pyroav, capsys):
    Path("out").mkdir()
    Path("out/noisy.flac").write_text("mine")
    assert pyroav(f"{ENHANCE} noisy.mkv --format FLAC -o out") == 1
    assert "--overwrite" in capsys.readouterr().err and Path("out/noisy.flac").read_text() == "mine"
    assert pyroav(f"{ENHANCE} noisy.mkv --format FLAC --overwrite -o out") == 0
    assert pav.load("out/noisy.flac").duration == 1


def test_each_file_is_let_go_and_ctrl_c_stops_them_all(pyroav, capsys, monkeypatch):
    enhance, earlier, failures = enhancement.enhance, [], [MemoryError(), None, KeyboardInterrupt()]

    def failing(model, recording, **options):
        assert not any(one() for one in earlier)
        earlier.append(weakref.ref(recording[0]))
        if failures[len(earlier) - 1]:
            raise type(failures[len(earlier) - 1])
        return enhance(model, recording, **options)

    monkeypatch.setattr(enhancement, "enhance", failing)
    gc.disable()
    try:
        assert pyroav(f"{ENHANCE} clean.mkv noisy.mkv noise.wav wall.mkv -o out") == 130
    finally:
        gc.enable()
    assert names("out") == ["noisy.mkv"]
    assert capsys.readouterr().err.strip().endswith("1 of 4 into out; failed: clean.mkv; stopped before the rest")


@pytest.mark.parametrize(("module", "line"), [(enhancement, "enhance -o v.wav"), (detection, "detect -o v.txt")])
def test_the_options_reach_the_call(pyroav, monkeypatch, module, line):
    command, calls = line.split()[0], []
    original = getattr(module, command)
    monkeypatch.setattr(
        module, command, lambda *given, **named: calls.append((given, named)) or original(*given, **named)
    )
    options = "--audio noise.wav --track 1 --cache crops --fast --seed 7 --device cpu --end 1"
    assert pyroav(f"{line} noisy.mkv -m paper.safetensors {options}") == 0
    (((_, (recording,)), named),) = calls
    assert (named["recipe"], named["seed"], named["device"]) == (Recipe.fast(), 7, "cpu")
    np.testing.assert_array_equal(recording.waveform, pav.load("noise.wav", end=1).waveform)
    assert recording.track == 1 and len(names("crops")) == 1


def test_too_many_channels_for_the_format_are_refused_before_the_work(pyroav, capsys, monkeypatch):
    pav.Sound(np.tile(pav.load("noise.wav", end=1).waveform, (6, 1)), 16_000).save("six.wav")
    monkeypatch.delattr(enhancement, "enhance")
    assert pyroav(f"{ENHANCE} six.wav -o v.mp3") == 1
    assert "cannot hold 6 channels" in capsys.readouterr().err


@pytest.mark.parametrize("output", ["v.wav", "v.mkv", "v.mp4"])
def test_a_full_disk_leaves_the_old_file(pyroav, capsys, output):
    resource = pytest.importorskip("resource")
    Path(output).write_text("old")
    before, (soft, hard) = names("."), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, hard))
    try:
        status = pyroav(f"{ENHANCE} noisy.mkv --overwrite -o {output}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
    assert status == 1 and f"{output}: cannot be written" in capsys.readouterr().err
    assert names(".") == before and Path(output).read_text() == "old"


def test_a_folder_stands_for_the_recordings_in_it(pyroav, capsys):
    Path("in").mkdir()
    for name in ("noisy.mkv", "noise.wav", "typo.py"):
        Path("in", name).write_bytes(Path(name).read_bytes())
    assert pyroav(f"{ENHANCE} in -o from-folder") == 0
    assert names("from-folder") == ["noise.wav", "noisy.mkv"]
    assert pyroav(f"{ENHANCE} in -o from-folder") == 1
    assert capsys.readouterr().err.strip().endswith("2 already there")
