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
    header["format"], _ = 2, header.pop("sha256")  # which has no checksum to refuse it first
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
        (lambda _, tensors: tensors["audio.gain_unconstrained"].fill_(torch.inf), "audio.gain.* is infinite"),
        (lambda _, tensors: tensors["video.mean_unconstrained"].fill_(-torch.inf), "video.mean.* is infinite"),
        (lambda _, tensors: tensors["audio.variance_floor"].fill_(torch.inf), "variance_floor.* is infinite"),
        (lambda header, _: header["listening_weights"].update(video=float("inf")), "weight of 'video' is inf"),
        (lambda header, _: header["adaptation_passes"].update(audio=float("inf")), "damaged"),
        (lambda header, _: header.update(format=3), "checksum"),
    ],
)
def test_damaged_and_newer_files_are_refused_by_name(scene, tmp_path, change, message):
    with pytest.raises(pav.InputError, match=f"bad.safetensors.*{message}"):
        pav.load_model(rewritten(scene.folder / "paper.safetensors", tmp_path / "bad.safetensors", change))


def test_any_damaged_byte_is_refused_by_name(tmp_path):
    pav.save_model(toy(), path := tmp_path / "m.safetensors")
    whole = path.read_bytes()
    version = whole.index(b": 3,") + 2
    for place in [*range(version - 12, version + 24), *range(0, len(whole), 37), len(whole) - 1]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(pav.InputError, match=r"m\.safetensors: "):
            pav.load_model(path)


def test_infinities_that_a_model_means_are_kept(tmp_path):
    def masked():
        model = toy()
        model.audio.register_buffer("mask", torch.tensor([0, -torch.inf]))
        return model

    pav.save_model(masked(), tmp_path / "m.safetensors")
    assert pav.load_model(tmp_path / "m.safetensors", masked()).audio.mask.tolist() == [0, -torch.inf]


def test_a_checkpoint_is_a_file_name():
    with pytest.raises(pav.InputError, match=r"checkpoint is the file .* not True"):
        pav.fit(toy(), toy().simulate(20, seed=0), checkpoint=True)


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
