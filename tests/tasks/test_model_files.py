import json

import pytest
import safetensors
import safetensors.torch
import torch
from toys import toy

import pyroav as pav


def rewritten(source, target, change):
    with safetensors.safe_open(source, "pt") as file:
        header = json.loads(file.metadata()["pyroav"])
    tensors = safetensors.torch.load_file(source)
    change(header, tensors)
    safetensors.torch.save_file(tensors, target, {"pyroav": json.dumps(header)})
    return target


def test_a_model_comes_back_whole(tmp_path):
    model = toy(state=lambda size: pav.Markov(size, torch.eye(size)))
    model.front_end, model.audio.weight = pav.FrontEnd(hop=160, mouth_size=(2, 3)), 0.25
    model.video.listening_weight = 0.125
    model.audio.set_floor("variance", 1e-3)
    pav.save_model(model, tmp_path / "é 1.safetensors")
    loaded, clip = pav.load_model(tmp_path / "é 1.safetensors"), model.simulate(9, seed=0)
    assert (loaded.front_end, loaded.video.listening_weight) == (model.front_end, 0.125)
    assert loaded.infer(clip).bound == model.infer(clip).bound
    assert pav.fit(loaded, clip, passes=2).bound == pav.fit(model, clip, passes=2).bound


def test_the_model_s_front_end_reads_later_files(scene, tmp_path):
    front_end = pav.FrontEnd(window=512, hop=256)
    model = pav.Coupled(pav.Independent(8), audio=pav.Speech(front_end.bins))
    pav.fit(model, pav.load(scene.folder / "clean.mkv", front_end=front_end, video=False), passes=2)
    pav.save_model(model, tmp_path / "m.safetensors")
    assert pav.enhance(pav.load_model(tmp_path / "m.safetensors"), scene.folder / "noisy.mkv").gain.shape == (376, 257)
    with pytest.raises(pav.InputError, match="other settings"):
        pav.enhance(model, scene.noisy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, _: header.update(format=99), "format 99"),
        (lambda header, _: header.pop("parts"), "damaged"),
        (lambda header, _: header["parts"]["audio"].update(part="os.system"), "damaged"),
        (lambda header, _: header["parts"]["state"]["settings"].update(size=5000), "1 to 4096"),
        (lambda header, _: header["parts"].update(state={"part": "Delay", "settings": {"size": 10**6}}), "larger"),
        (lambda header, _: header["parts"]["video"]["settings"].update(factors=256, size=[256, 256]), "larger"),
        (lambda header, _: header["parts"].update({str(n): header["parts"]["video"] for n in range(999)}), "larger"),
        (lambda _, tensors: tensors.pop("audio.gain_unconstrained"), "audio.gain"),
        (lambda _, tensors: tensors["audio.gain_unconstrained"].fill_(torch.nan), "not a number"),
    ],
)
def test_damaged_and_newer_files_are_refused_by_name(scene, tmp_path, change, message):
    with pytest.raises(pav.InputError, match=f"bad.safetensors.*{message}"):
        pav.load_model(rewritten(scene.folder / "paper.safetensors", tmp_path / "bad.safetensors", change))


def test_a_large_honest_model_loads(tmp_path):
    model = pav.Coupled(pav.Independent(4096), video=pav.Lips(factors=64, size=(96, 96), max_shift=64))
    pav.save_model(model, tmp_path / "m.safetensors")
    assert pav.load_model(tmp_path / "m.safetensors").video.factors == 64


def test_foreign_and_truncated_files_are_refused(scene, tmp_path):
    safetensors.torch.save_file({"weight": torch.ones(2)}, tmp_path / "foreign")
    torch.save(toy().state_dict(), tmp_path / "pickle")
    (tmp_path / "short").write_bytes((scene.folder / "paper.safetensors").read_bytes()[:-10])
    for name, message in [("foreign", "not a pyroav model"), ("pickle", "not a model"), ("short", "cut short")]:
        with pytest.raises(pav.InputError, match=message):
            pav.load_model(tmp_path / name)


def test_the_wrong_code_is_refused(scene):
    with pytest.raises(pav.InputError, match="not fitted from this code: 'state'"):
        pav.load_model(
            scene.folder / "paper.safetensors", pav.Coupled(pav.Markov(32), audio=pav.Speech(), video=pav.Lips())
        )
