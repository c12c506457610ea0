"""Save a small model of each kind, with each stream's bound on fixed frames: python tests/released/record.py

Run it once for each new format, and never change what it wrote for an earlier one.
"""

import json
from pathlib import Path

import safetensors.torch

import pyroav as pav
from pyroav.tasks.model_files import FORMAT_VERSION

folder = Path(__file__).parent / f"format-{FORMAT_VERSION}"
folder.mkdir()
clip, bounds = pav.SyntheticTalker().speak(2.5).recording(), {}
for name, model in {
    "default": pav.Talker(4),
    "paper": pav.Coupled(pav.Independent(3), audio=pav.Speech(), video=pav.Lips(2)),
    "dynamic": pav.Coupled(pav.Markov(3), audio=pav.SpeechInNoise(pav.Markov(2))),
}.items():
    pav.fit(model, clip, passes=2)
    pav.save_model(model, folder / f"{name}.safetensors")
    frames = {stream: values[40:43].contiguous() for stream, values in model.frames(clip).values.items()}
    safetensors.torch.save_file(frames, folder / f"{name}.frames")
    bounds[name] = {stream: model.infer({stream: values}).bound for stream, values in frames.items()}
(folder / "bounds.json").write_text(json.dumps(bounds, indent=2) + "\n")
