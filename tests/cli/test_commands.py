import shlex
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest

import pyroav as pav

MODELS = Path(__file__).parents[2] / "models"


def packets(path):
    with av.open(path) as container:
        return [bytes(packet) for packet in container.demux(video=0) if packet.size]


def test_the_commands_give_what_the_calls_give(pyroav, capsys):
    assert pyroav("fit clean.mkv --preset paper --passes 2 --start 1 --end 7 --preview crops.png -o m.safetensors") == 0
    assert "301 frames" in capsys.readouterr().out
    assert Path("crops.png").read_bytes().startswith(b"\x89PNG")
    assert pyroav("enhance noisy.mkv -m m.safetensors --noise noise.wav --alpha 0.01 -o v.mkv --removed rest.wav") == 0
    expected = pav.enhance(pav.load_model("m.safetensors"), "noisy.mkv", noise="noise.wav", alpha=0.01)
    np.testing.assert_allclose(pav.load("v.mkv", video=False).waveform, expected.sound.samples[0], atol=1e-6)
    np.testing.assert_allclose(pav.load("rest.wav").waveform, expected.removed.samples[0], atol=1e-6)
    assert packets("v.mkv") == packets("noisy.mkv")
    assert pyroav("detect noisy.mkv --model m.safetensors -o labels.txt") == 0
    assert Path("labels.txt").read_text().endswith("\tspeech\n")
    assert pyroav("track noisy.mkv -m m.safetensors -o track.csv") == 0
    assert Path("track.csv").read_text().startswith("time,x,y,x_sd,y_sd\n0.0000,")


def test_a_custom_model_needs_its_code_again(pyroav, capsys):
    code = shlex.quote(str(MODELS / "motion.py"))
    assert pyroav(f"fit clean.mkv --end 4 --model {code} --method svi --passes 1 -o m.safetensors") == 0
    assert pyroav("enhance noisy.mkv -m m.safetensors -o v.wav") == 1
    assert "'Motion'; pass its code again" in capsys.readouterr().err
    assert pyroav(f"enhance noisy.mkv -m m.safetensors --model {code} -o v.wav") == 0
    assert pyroav(f"detect noisy.mkv -m m.safetensors --model {code} -o v.txt") == 0


ENHANCE = "enhance -m paper.safetensors"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit gone.mp4 -o m.safetensors", "gone.mp4"),
        ("fit empty.mp4 -o m.safetensors", "empty"),
        ("fit text.mp4 -o m.safetensors", "text.mp4"),
        ("fit clean.mkv --end 1 -o m.safetensors", "too short"),
        ("fit clean.mkv --start 99 -o m.safetensors", "stretch"),
        ("fit silent.wav -o m.safetensors", "silent"),
        ("fit noise.wav -o m.safetensors", "no picture"),
        ("fit wall.mkv -o m.safetensors", "no face"),
        ("fit clean.mkv --mouth 1,2,3 -o m.safetensors", "X,Y,W,H"),
        ("fit clean.mkv --mouth 900,0,50,50 -o m.safetensors", "outside"),
        ("fit clean.mkv --preset best -o m.safetensors", "unknown preset"),
        ("fit clean.mkv --method fast -o m.safetensors", "--method"),
        ("fit clean.mkv --model nothing.py -o m.safetensors", "build()"),
        ("fit clean.mkv -o clean.mkv", "also an input"),
        ("fit clean.mkv -m paper.safetensors -o paper.safetensors", "also an input"),
        ("fit clean.mkv -o nowhere/m.safetensors", "does not exist"),
        ("fit clean.mkv", "--output"),
        ("fit clean.mkv --freeze video -o m.safetensors", "needs a fitted"),
        ("fit clean.mkv --model typo.py -o m.safetensors", "typo.py, line 3: TypeError"),
        ("enhance noisy.mkv -m gone.safetensors -o v.wav", "no such model"),
        ("enhance noisy.mkv -m clean.mkv -o v.wav", "not a model"),
        (f"{ENHANCE} silent.wav -o v.wav", "silent"),
        (f"{ENHANCE} short.wav -o v.wav", "too short"),
        (f"{ENHANCE} noisy.mkv --noise silent.wav -o v.wav", "silent.wav: is silent"),
        (f"{ENHANCE} noisy.mkv --noise noise.wav -o noise.wav", "also an input"),
        (f"{ENHANCE} noisy.mkv -o ./noisy.mkv", "also an input"),
        (f"{ENHANCE} noisy.mkv -o v.wav --removed ./v.wav", "same name"),
        (f"{ENHANCE} noisy.mkv -o v.wav --removed v.wav", "same name"),
        (f"{ENHANCE} noisy.mkv -o v.doc", "unknown extension"),
        (f"{ENHANCE} noise.wav -o v.mp4", "no picture"),
        (f"{ENHANCE} wall.mkv --use video -o v.wav", "no face"),
        (f"{ENHANCE} noisy.mkv --use lips -o v.wav", "--use"),
        (f"{ENHANCE} noisy.mkv --alpha 2 -o v.wav", "--alpha"),
        (f"{ENHANCE} noisy.mkv --loud -o v.wav", "--loud"),
        (f"{ENHANCE} noisy.mkv --audio noise.wav -o noise.wav", "also an input"),
        (f"{ENHANCE} noisy.mkv --audio noise.wav -o v.wav --removed noise.wav", "also an input"),
        (f"{ENHANCE} noisy.mkv --audio silent.wav -o v.wav", "silent.wav: is silent"),
        (f"{ENHANCE} noisy.mkv --track 2 -o v.wav", "no sound track 2"),
        (f"{ENHANCE} noisy.mkv --device cuda:99 -o v.wav", "cuda:99"),
        (f"{ENHANCE} noisy.mkv --cache noise.wav -o v.wav", "as a folder"),
        (f"{ENHANCE} noisy.mkv clean.mkv -o v.wav", "the output is a folder"),
        (f"{ENHANCE} noisy.mkv clean.mkv -o .", "also an input"),
        (f"{ENHANCE} noisy.mkv clean.mkv --audio noise.wav -o out", "--audio names one file"),
        (f"{ENHANCE} noisy.mkv clean.mkv --format doc -o out", "unknown extension"),
        (f"{ENHANCE} noisy.mkv other/Noisy.mp4 --format wav -o out", "would both become"),
        (f"{ENHANCE} other/noise.mp4 noise.wav --format wav --overwrite -o .", "also an input"),
        ("sync noisy.mkv --audio noise.wav -o noise.wav", "also an input"),
        ("locate noisy.mkv --audio clean.mkv -o who.csv --video clean.mkv", "also an input"),
        ("detect noisy.mkv -m paper.safetensors -o v.wav", "unknown extension"),
        ("track noise.wav -m paper.safetensors -o t.csv", "no picture"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(pyroav, capsys, line, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert pyroav(line) != 0
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_help_does_not_import_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pyroav", "--help"], capture_output=True, text=True
    )
    assert "enhance" in done.stdout
    assert "typer" in done.stderr
    assert "torch" not in done.stderr
