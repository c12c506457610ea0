"""Train the enhancer's network. docs/network.md describes the recipe.

    python training/train.py CLONES WORK --minutes 110

The same command resumes from the checkpoint in WORK. Each worker takes one core, and they update shared weights in
turn without waiting for each other.
"""

import argparse
import pickle
import time
from pathlib import Path

import conditioning
import corpora
import numpy as np
import scenes
import torch
from optimisers import Optimisers
from safetensors.torch import load_file, save_file
from torch import multiprocessing

from pyroav.enhancer import pretrained
from pyroav.enhancer.loss import Example
from pyroav.enhancer.network import PLANES, Network, harmonic_combs, inputs

SCENES = 12  # drawn together, so that a step's crops come from different ones
BATCH = 8  # crops, of both passes
EVEN_FROM = 0.55  # of the run. Until then the second pass gets a quarter of a batch, since it builds on the first
WARM_UP_STEPS, DECAY_SHARE = 50, 0.8
STALEST = 4  # updates by other workers that a gradient may have missed
CURRICULUM_STEPS, SYLLABLES_FROM = 9000, 15_500
CONTINUED_RATE = 0.2  # of the peak learning rates, in a run that starts from trained weights
CONTINUED_SHARE = 0.75  # of the way from those weights to where the run ends, since it forgets a little
CHECKPOINT_SECONDS = 60
COMBS = harmonic_combs()


def pitch(voices):
    """The median pitch of each crop's two voices, as an index into the combs."""
    voices = voices.movedim(-1, 1)
    strength, best = (voices**0.3 @ COMBS.T).max(-1)
    weights = torch.zeros(*best.shape[:2], len(COMBS)).scatter_add_(-1, best, strength.square()).cumsum(-1)
    return (weights < weights[..., -1:] / 2).sum(-1)


def blind_loss(masks, crops, steps):
    """The noise's error, and the voices' under the better permutation.

    Left to itself the network puts all speech in one output, which is right for a lone voice. So at first a lone
    voice may be split freely, and the higher of two clearly different voices has to come first.

    Later the permutation is mostly chosen syllable by syllable. A network this small cannot follow a voice for long,
    and would hedge between its outputs. Following is left to the assignment model.
    """
    power = crops.sources.sum((1, 2))
    two, higher = (power > 0.02 * power.sum(1, keepdim=True))[:, :2].all(1), -pitch(crops.sources[..., :2]).diff()[:, 0]
    kept, swapped = (crops.distortion(masks[..., order]) for order in conditioning.ORDERS)
    by_pitch = two & (higher.abs() >= 3) & (steps < CURRICULUM_STEPS)
    in_order = torch.where(by_pitch, higher > 0, kept[:, :2].sum(1) < swapped[:, :2].sum(1))
    voices = torch.where(in_order[:, None], kept, swapped)[:, :2].mean(1)
    if steps >= SYLLABLES_FROM:
        locally = conditioning.in_order(masks.detach(), crops, 17)[..., None, None]
        by_syllable = crops.distortion(torch.where(locally, masks, masks[..., conditioning.ORDERS[1]]))
        voices = 0.2 * voices + 0.8 * by_syllable[:, :2].mean(1)
    whole = 0.4 * np.clip(steps / CURRICULUM_STEPS - 1, 0, 1)
    return torch.where(two, 1.6 * voices + 0.15 * kept[:, 2], whole * voices + (0.9 - whole) * kept[:, 2])


def informed_loss(masks, crops):
    return crops.distortion(masks) @ torch.tensor([0.9, 0.05, 0.05])


class Trainer:
    """One worker: a private copy of the network, and optimisers that write to the shared one."""

    def __init__(self, shared, steps):
        self.shared, self.steps, self.optimisers, self.taken = shared, steps, Optimisers(shared), 0
        self.network = Network().to(memory_format=torch.channels_last)

    def step(self, blind, informed, planes, rate):
        """Returns the first pass's masks and both losses."""
        began = self.steps.value
        self.network.load_state_dict(self.shared.state_dict())
        features = inputs(blind.bands, blind.phases, torch.zeros(*blind.bands.shape, PLANES))
        if informed:
            features = torch.cat([features, inputs(informed.bands, informed.phases, planes)])
        with pretrained.mixed_precision(torch.device("cpu")):
            masks = self.network(features)
        first = blind_loss(masks[: len(blind.bands)], blind, began).mean()
        second = informed_loss(masks[len(blind.bands) :], informed).mean() if informed else torch.zeros(())
        self.network.zero_grad()
        (first + second).backward()
        size = torch.nn.utils.clip_grad_norm_(self.network.parameters(), 5)
        if size.isfinite() and self.steps.value - began <= STALEST:
            self.update(rate)
        return masks[: len(blind.bands)].detach(), (first.item(), second.item())

    def update(self, rate):
        self.taken += 1
        self.optimisers.step(self.network, rate * min(1, self.taken / WARM_UP_STEPS))
        with self.steps.get_lock():
            self.steps.value += 1


def cropped(drawn):
    return Example(*(torch.cat(one).unflatten(0, (-1, scenes.CROP_FRAMES)) for one in zip(*drawn, strict=True)))


def chosen(crops, which):
    return Example(*(series[which] for series in crops))


def work(number, corpus, trainer_arguments, progress, continued):
    """Each group of scenes is separated blindly, and comes round again for the second pass with the next group."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    trainer = Trainer(*trainer_arguments)
    rng = np.random.default_rng([number, trainer.steps.value])
    torch.manual_seed(rng.integers(2**31))
    earlier, planes, waiting, losses = None, None, [], []
    while progress.value < 1:
        drawn = [scenes.draw(rng, corpus) for _ in range(SCENES)]
        crops = cropped(scene.example for scene in drawn)
        masks = torch.empty_like(crops.sources)
        second = BATCH // 2 if continued or progress.value >= EVEN_FROM else BATCH // 4
        for which in torch.randperm(len(masks)).split(BATCH - second):
            rate = np.clip((1 - progress.value) / DECAY_SHARE, 0, 1) * (CONTINUED_RATE if continued else 1)
            again, waiting = waiting[:second], waiting[second:]
            informed = (chosen(earlier, again), planes[again]) if len(again) else (None, None)
            masks[which], loss = trainer.step(chosen(crops, which), *informed, rate)
            losses.append(loss)
        separated, repeated = masks.unflatten(0, (SCENES, -1)).flatten(1, 2), range(SCENES * second // (BATCH - second))
        talkers = [scene.example.sources[..., 0] for scene in drawn]
        planes = torch.cat([conditioning.planes(rng, drawn[n], separated[n], talkers[n - 1]) for n in repeated])
        waiting = torch.randperm(len(planes))
        earlier = crops
        if len(losses) >= 120:
            blind, informed = np.mean(losses, 0)
            print(f"{progress.value:4.0%} step {trainer.steps.value}: {blind:.2f} dB blind, {informed:.2f} informed")
            losses.clear()


def read_corpus(clones, cache):
    if not cache.exists():
        cache.write_bytes(pickle.dumps(scenes.with_synthetic_noise(corpora.read(clones), np.random.default_rng(0))))
    return pickle.loads(cache.read_bytes())


def save(tensors, path):
    save_file(tensors, partial := path.with_suffix(".partial"))
    partial.replace(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clones", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--minutes", type=float, default=110, help="in all, with those before a resume")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--start", type=Path, help="trained weights to go on from, such as the ones that ship")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)  # a thread pool does not survive a fork
    torch.manual_seed(0)
    corpus, checkpoint = read_corpus(options.clones, options.work / "corpus.pickle"), options.work / "checkpoint"
    network, (steps_before, seconds_before) = Network(), (0, 0)
    if start := checkpoint if checkpoint.exists() else options.start:
        stored = load_file(start)
        steps_before, seconds_before = stored.pop("position", torch.tensor([2 * CURRICULUM_STEPS, 0])).tolist()
        network.load_state_dict(stored)
    context, began = multiprocessing.get_context("fork"), time.monotonic() - seconds_before
    steps, progress = context.Value("i", int(steps_before)), context.Value("d", seconds_before / 60 / options.minutes)
    shared = (network.share_memory(), steps)
    workers = [
        context.Process(target=work, args=(number, corpus, shared, progress, bool(options.start)), daemon=True)
        for number in range(options.workers)
    ]
    for worker in workers:
        worker.start()
    saved = time.monotonic()
    while progress.value < 1:
        time.sleep(1)
        if any(worker.exitcode for worker in workers):
            raise SystemExit("a worker failed")
        progress.value = (seconds := time.monotonic() - began) / 60 / options.minutes
        if time.monotonic() - saved > CHECKPOINT_SECONDS or progress.value >= 1:
            weights, saved = {name: stored.clone() for name, stored in network.state_dict().items()}, time.monotonic()
            save(weights | {"position": torch.tensor([steps.value, seconds])}, checkpoint)
            if options.start:
                before = load_file(options.start)
                weights = {name: before[name].float().lerp(now, CONTINUED_SHARE) for name, now in weights.items()}
            save({name: stored.half() for name, stored in weights.items()}, options.work / "network.safetensors")


if __name__ == "__main__":
    main()
