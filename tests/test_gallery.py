import ast
import re
import runpy
from pathlib import Path

import pytest
import torch

import pyroav as pav
from pyroav.parts.clips import made_up_inputs
from pyroav.parts.coupled import seeded

FILES = sorted((Path(__file__).parents[1] / "models").glob("*.py"))
BY_GRADIENT = {"student_t", "frame_gain", "neural_lips", "av_vae_nmf", "lip_driven_transitions", "hierarchical_colour"}
SEPARATELY_ENROLLED = {"two_talkers"}
gallery = pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)


def simulated(model, frames, seed=0):
    with seeded(seed):
        return model.simulate(frames, inputs=made_up_inputs(model, frames))


@pytest.mark.parametrize("file", [file for file in FILES if file.stem not in SEPARATELY_ENROLLED], ids=lambda f: f.stem)
def test_simulate_fit_check_save_and_load(file, tmp_path):
    clip, model = simulated(pav.build_model(file, seed=1), 96), pav.build_model(file)
    fit, is_custom = pav.fit(model, clip, passes=3), "class " in file.read_text()
    assert fit.method == ("hybrid" if file.stem in BY_GRADIENT else "em")
    assert fit.bound > fit.history[0].bound
    report = pav.check(model, clip)
    assert report, report

    pav.save_model(model, saved := tmp_path / "model.safetensors")
    if is_custom:
        with pytest.raises(pav.InputError, match="pass its code again"):
            pav.load_model(saved)
    loaded = pav.load_model(saved, code=file if is_custom else None)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(simulated(loaded, 5), simulated(model, 5), rtol=0, atol=0)
    assert loaded.log_prior() == model.log_prior()


@gallery
def test_files_are_short_and_use_only_the_public_api(file):
    text = file.read_text()
    nodes = list(ast.walk(ast.parse(text)))
    assert len(text.splitlines()) <= 80
    assert "from pyroav" not in text
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "pav"}
    assert used <= set(pav.__all__)
    assert not [node.attr for node in nodes if isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr)]


@pytest.mark.parametrize("name", ["frame_gain", "neural_lips", "student_t"])
def test_em_names_the_part_it_cannot_fit_and_the_alternative(name):
    model = pav.build_model(FILES[0].with_stem(name))
    with pytest.raises(pav.InputError, match=r"(audio \(\w+Speech\)|video \(NeuralLips\)) has no closed.*hybrid"):
        pav.fit(model, model.simulate(40, seed=0), "em")


def test_two_talkers_are_enrolled_apart_and_both_come_back(scene):
    other = pav.SyntheticTalker(pitch=200, tract_scale=1.15)
    enrol = runpy.run_path(str(FILES[0].with_stem("two_talkers")))["enrol"]
    enrol.__globals__["STATES"] = 40
    model = enrol(pav.load(scene.folder / "clean.mkv", video=False), pav.Recording(other.speak(10, seed=5).sound))
    report = pav.check(model, model.simulate(64, 0))
    assert report, report
    found, heard = pav.enhance(model, scene.noisy).sources, scene.noisy.waveform
    for name, said in {"first": scene.clean, "second": heard - scene.clean / 2}.items():
        assert pav.datasets.si_sdr(found[name].samples[0], said) > pav.datasets.si_sdr(heard, said) + 2


@pytest.mark.parametrize("name", ["av_vae_nmf", "lip_driven_transitions", "many_talkers", "switching_lips"])
@pytest.mark.parametrize("staged", [False, True])
def test_it_enhances_a_video_bare_and_in_an_enhancer(scene, name, staged):
    model, clean = (
        pav.build_model(FILES[0].with_stem(name)),
        pav.load(scene.folder / "clean.mkv", end=4 if staged else 12),
    )
    model = pav.fit(pav.Enhancer(model) if staged else model, clean.with_inputs(talker="anna"), passes=2).model
    noise = torch.randn(len(scene.clean), generator=torch.Generator().manual_seed(0)).numpy() * scene.clean.std()
    noisy = scene.noisy.with_sound(pav.Sound(scene.clean + noise, 16_000))
    enhanced = pav.enhance(model, noisy, recipe=pav.Recipe(adaptation_passes=2))
    assert pav.datasets.si_sdr(enhanced.sound.samples[0], scene.clean) > 0.5


def test_the_sound_alone_turns_off_lips_that_are_an_input(scene):
    model = pav.fit(pav.build_model(FILES[0].with_stem("lip_driven_transitions")), scene.noisy, passes=0).model
    blind, both = (pav.enhance(model, scene.noisy, use=use) for use in ("audio", "both"))
    assert (blind.used, both.used) == (("enrolment",), ("lips", "enrolment"))
    torch.testing.assert_close(blind.gain, pav.enhance(model, scene.noisy.with_mouths(None)).gain)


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
