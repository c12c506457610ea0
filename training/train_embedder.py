"""Train the speaker embedding on voices as the separator leaves them. docs/network.md describes the recipe.

    python training/train_embedder.py WORK

WORK is the folder of train.py. The same command resumes.
"""

import argparse
import pickle
from pathlib import Path

import conditioning
import numpy as np
import scenes
import torch
from optimisers import Optimisers
from safetensors.torch import load_file
from torch.nn.functional import interpolate, softplus
from train import cropped, save

from pyroav.enhancer import pretrained
from pyroav.enhancer.embedder import Embedder, log_evidence
from pyroav.enhancer.filterbank import BANDS, speech_power
from pyroav.enhancer.network import PLANES, Network, inputs

SCENES, STEPS, VOICES, LONGEST = 1500, 5000, 64, 66
CHECKPOINT_STEPS = 500


@torch.no_grad()
def separated_voices(rng, corpus, network):
    """[voices, 2, frames, bands]: each voice clean, and as separated, as log power relative to the mixture."""
    voices = []
    for _ in range(SCENES):
        scene = scenes.draw(rng, corpus).example
        crops = cropped([scene])
        with pretrained.mixed_precision(torch.device("cpu")):
            masks = network(inputs(crops.bands, crops.phases, torch.zeros(*crops.bands.shape, PLANES))).flatten(0, 1)
        masks, level = conditioning.assigned(rng, scene, masks, mistakes=False), speech_power(scene.bands).mean()
        for voice in (0, 1):
            both = torch.stack([scene.sources[..., voice], masks[..., voice] ** 2 * scene.bands]) / level
            if (speech_power(both[0]) > 0.02).float().mean() > 0.3:
                voices.append((both + 1e-7).log().half())
    return torch.stack(voices)


def segments(voices):
    """Two stretches of each of some voices, from opposite halves, each through another microphone."""
    half, which = scenes.FRAMES // 2, torch.randperm(len(voices))[:VOICES]
    starts = torch.randint(half - LONGEST, (2, VOICES, 1)) + torch.tensor([0, half])[:, None, None]
    separated = (torch.rand(2, VOICES, 1) < 0.75).long()
    levels = voices[which[:, None], separated, starts + torch.arange(LONGEST)].flatten(0, 1).float()
    colour = interpolate(torch.randn(len(levels), 1, 8), BANDS, mode="linear") * torch.rand(len(levels), 1, 1)
    return (levels + 0.5 * colour + 0.4 * torch.randn(len(levels), 1, 1)).exp()


def loss(embedder, bands):
    """Cross-entropy of the exact likelihood ratio for each pair, so that the precisions come out calibrated."""
    with pretrained.mixed_precision(torch.device("cpu")):
        embeddings, precisions = embedder(bands)
    total = 0
    for shortest in (8, LONGEST // 2):  # a syllable or a phrase, against a phrase
        lengths = torch.randint(shortest, 2 * shortest + 1, (len(bands), 1))
        lengths[VOICES:] = LONGEST
        kept = precisions * ((torch.arange(LONGEST) - LONGEST // 2).abs() < lengths / 2)
        (first, second), (one, other) = (kept[..., None] * embeddings).sum(1).chunk(2), kept.sum(1).chunk(2)
        ratio = log_evidence(first[:, None] + second, one[:, None] + other)
        ratio = ratio - log_evidence(first, one)[:, None] - log_evidence(second, other)
        same = torch.eye(VOICES, dtype=torch.bool)
        total = total + (softplus(-ratio[same]).mean() + softplus(ratio[~same]).mean()) / 4
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    work = parser.parse_args().work
    torch.manual_seed(0)
    if not (bank := work / "voices.safetensors").exists():
        network = Network().to(memory_format=torch.channels_last)
        network.load_state_dict(load_file(work / "network.safetensors"))
        corpus = pickle.loads((work / "corpus.pickle").read_bytes())
        save({"voices": separated_voices(np.random.default_rng(1), corpus, network)}, bank)
    voices, embedder, done, losses = load_file(bank)["voices"], Embedder(), 0, []
    if (checkpoint := work / "embedder-checkpoint").exists():
        done = int((stored := load_file(checkpoint)).pop("steps"))
        embedder.load_state_dict(stored)
    optimisers = Optimisers(embedder)
    for step in range(done + 1, STEPS + 1):
        embedder.zero_grad()
        (value := loss(embedder, segments(voices))).backward()
        torch.nn.utils.clip_grad_norm_(embedder.parameters(), 1)
        optimisers.step(embedder, 3 * min((step - done) / 100, 1 - step / STEPS))
        losses.append(value.item())
        if step % CHECKPOINT_STEPS == 0:
            print(f"step {step}: {np.mean(losses[-CHECKPOINT_STEPS:]):.3f} nats")
            save(embedder.state_dict() | {"steps": torch.tensor(step)}, checkpoint)
    save({name: stored.half() for name, stored in embedder.state_dict().items()}, work / "embedder.safetensors")


if __name__ == "__main__":
    main()
