"""Opening the default model of format 1, which held its enrolment. That is learned from afresh, and then let go."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from pyroav.enhancer import enrolment
from pyroav.enhancer.analysis import target_envelope
from pyroav.enhancer.filterbank import FRONT_END
from pyroav.enhancer.lip_features import MOTION_GRID, SHAPE_GRID, LipFeatures
from pyroav.enhancer.stages import reading
from pyroav.enhancer.talker import Talker
from pyroav.media import Recording, Sound
from pyroav.parts import Lips
from pyroav.parts.coupled import default_dtype, seeded


@torch.no_grad()
def talker_from_format_1(states: int, saved: Mapping[str, Tensor]) -> Talker:
    """The sound was stored whole, and the lips as features and as the sprite's factors."""
    with seeded(0), default_dtype(torch.float32):
        talker = Talker(states)
        sprite = cast(Lips, talker.coupled.video)
        sprite.load_state_dict({key.removeprefix("video."): saved[key] for key in saved if key.startswith("video.")})
        if not len(samples := saved["memory.samples"].float()):
            return _from_arrays(talker, saved)
        whole = Recording(Sound(samples.numpy(), FRONT_END.sample_rate))
        clips = list(enrolment.cleaned(talker.stages, [whole]))
        lips, visible = saved["memory.lips"].float(), saved["memory.cues"][:, -1] > 0
        lips_by_clip, seen_by_clip = (series.split([len(clip.live) for clip in clips]) for series in (lips, visible))
        features = list(map(_features, lips_by_clip, seen_by_clip))
        targets = [target_envelope(c.bands, seen | ~seen.any()) for c, seen in zip(clips, seen_by_clip, strict=True)]
        predicted = talker.lip_predictor.learn_features(features, targets)
        others = [
            {"reading": reading(*pair, talker.reading.dimensions)} for pair in zip(predicted, seen_by_clip, strict=True)
        ]
        enrolment.learn_states(talker.stages, clips, others, 0, passes=talker.default_passes, progress=False)
        talker.enrolled = talker.enrolled.adding(clips)

        factors = lips @ saved["memory.basis"][:, : sprite.factors].float()
        boxes = (factors @ sprite.loadings.T + sprite.mean).split([len(clip.live) for clip in clips])
        animator = talker.animator
        animator.learn([(clip.bands, *rest) for clip, *rest in zip(clips, boxes, seen_by_clip, strict=True)])
        animator.squared_errors += animator.frames * (sprite.template_variance + sprite.pixel_variance)
        heard = [talker.observe(replace(clip.recording)) | rows for clip, rows in zip(clips, others, strict=True)]
        sprite.start_states(factors[visible], talker.infer(heard).probs["state"][visible])
    return talker.to(saved["started"].dtype)


def _features(lips: Tensor, visible: Tensor) -> LipFeatures:
    """Opening and activity were not stored. The regression does not need them."""
    shape, motion = lips.tensor_split([SHAPE_GRID[0] * SHAPE_GRID[1]], 1)
    nothing = torch.zeros(len(lips))
    return LipFeatures(shape.unflatten(1, SHAPE_GRID), motion.unflatten(1, MOTION_GRID), nothing, nothing, visible)


def _from_arrays(talker: Talker, saved: Mapping[str, Tensor]) -> Talker:
    """A model that was fitted to arrays, or not at all, has parameters and nothing else."""
    tensors = {key: value for key, value in saved.items() if not key.startswith("memory.")}
    noise = talker.coupled.state_dict()[key := "audio.noise_variance_unconstrained"]
    model = talker.coupled.to(saved["started"].dtype)
    model.load_state_dict(model.state_dict() | tensors | {key: tensors[key].expand_as(noise)})
    return talker
