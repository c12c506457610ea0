import ast
from pathlib import Path

import pytest
import torch

import pyroav as pav

FILES = sorted((Path(__file__).parents[1] / "models").glob("*.py"))
CUSTOM = {"student_t", "frame_gain", "neural_lips", "motion"}
BY_GRADIENT = CUSTOM - {"motion"}
gallery = pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)


@gallery
def test_simulate_fit_check_save_and_load(file, tmp_path):
    clip, model = pav.build_model(file, seed=1).simulate(96), pav.build_model(file)
    fit = pav.fit(model, clip, passes=3)
    assert fit.method == ("hybrid" if file.stem in BY_GRADIENT else "em")
    assert fit.bound > fit.history[0].bound
    report = pav.check(model, clip)
    assert report, report

    pav.save_model(model, saved := tmp_path / "model.safetensors")
    if file.stem in CUSTOM:
        with pytest.raises(pav.InputError, match="pass its code again"):
            pav.load_model(saved)
    loaded = pav.load_model(saved, code=file if file.stem in CUSTOM else None)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(loaded.simulate(5), model.simulate(5), rtol=0, atol=0)
    assert loaded.log_prior() == model.log_prior()


@gallery
def test_files_are_short_and_use_only_the_public_api(file):
    text = file.read_text()
    nodes = list(ast.walk(ast.parse(text)))
    assert len(text.splitlines()) <= 60
    assert "from pyroav" not in text
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "pav"}
    assert used <= set(pav.__all__)
    assert not [node.attr for node in nodes if isinstance(node, ast.Attribute) and node.attr.startswith("_")]


@pytest.mark.parametrize("name", sorted(BY_GRADIENT))
def test_em_names_the_part_it_cannot_fit_and_the_alternative(name):
    model = pav.build_model(FILES[0].with_stem(name))
    with pytest.raises(pav.InputError, match=r"(audio \(\w+Speech\)|video \(NeuralLips\)) has no closed.*hybrid"):
        pav.fit(model, model.simulate(40), "em")


def test_motion_is_the_same_in_pieces(scene, monkeypatch):
    motion = pav.build_model(FILES[0].with_stem("motion")).motion
    whole = motion.observe(scene.noisy)
    monkeypatch.setitem(pav.piecewise.__kwdefaults__, "size", 50)
    assert whole.isnan().sum() == 6
    torch.testing.assert_close(motion.observe(scene.noisy), whole, equal_nan=True)


def test_a_model_with_no_closed_form_enhances_a_real_recording(recordings):
    model = pav.build_model(FILES[0].with_stem("student_t"))
    pav.fit(model, pav.load(recordings / "talkers/s1/enrol-01.mkv", end=15), passes=2)
    clean, other = pav.load(recordings / "talkers/s1/enrol-02.mkv", end=8), pav.load(recordings / "noises/rain.flac")
    noisy = clean.with_sound(pav.Sound(pav.datasets.mix(clean.waveform, other.waveform, snr_db=0), 16_000))
    assert pav.datasets.si_sdr(pav.enhance(model, noisy).sound.samples[0], clean.waveform) > 3
