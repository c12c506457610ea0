"""Fit and score the log odds that two looks are of one person.

Usage: python benchmarks/likeness.py FOLDER...

Each FOLDER/talkers/NAME holds the takes of one person. Other shots are imitated by taking another moment with another
size, framing, exposure and white balance, in a mirror half of the time, and sometimes in black and white.
"""

import argparse
import itertools
from pathlib import Path

import cv2
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

import pyroav as pav
from pyroav.media.decoding import Reader, open_input, picture_stream
from pyroav.media.vision import appearance
from pyroav.media.vision.faces import Detector, Face
from pyroav.media.vision.frames import read_colour_pictures
from pyroav.media.vision.people import JOIN_LOG_ODDS
from pyroav.media.vision.picture import Picture

SECONDS, EVERY, SHOTS = 24, 8, 24
RIDGE = 1e-3


def sightings(path):
    """Every few pictures of a take, with the face in each."""
    mouths = pav.load(path, end=SECONDS).mouths
    with open_input(path) as container:
        pictures = read_colour_pictures(Reader(container), picture_stream(container), 0, 640)
        for index, (_, image, step) in zip(range(len(mouths.times)), pictures, strict=False):
            if index % EVERY == 0 and mouths.found[index]:
                x, y, side, _ = mouths.face_boxes[index] / step
                yield image, Face(complex(x + side / 2, y + side / 2), side)


def imitated_shot(seen, detector, rng, grey):
    """The look of one to five pictures in a row, as another camera might show them."""
    zoom = np.exp(rng.uniform(np.log(48), np.log(160))) / abs(seen[0][1].axis)
    gains, gamma = np.exp(rng.normal(0, 0.15) + rng.normal(0, 0.06, 3)), np.exp(rng.normal(0, 0.12))
    tint = np.exp(rng.normal(0, 0.08, 3))  # light of another colour does not change shadows and highlights alike
    table = np.uint8((255 * gains * (np.arange(256)[:, None] / 255) ** (gamma * tint)).clip(0, 255))[None]
    mirrored, below, busts = rng.random() < 0.5, rng.uniform(0.8, 3), []
    for image, face in seen[rng.integers(len(seen)) :][: rng.integers(1, 6)]:
        image = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
        centre, axis = face.centre * zoom, face.axis * zoom
        image = cv2.LUT(image[: round(centre.imag + below * axis)], table)
        if mirrored:
            image, centre = cv2.flip(image, 1), image.shape[1] - centre.conjugate()
        luma = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        picture = Picture(luma, read_rgb=None if grey else image.copy)
        sighting = detector.measure(picture, Face(centre, axis))
        busts.append(appearance.bust(picture, sighting.face if sighting else Face(centre, axis)))
    return appearance.describe(np.ma.masked_invalid(busts).mean(0).filled(np.nan))


def pairs(looks):
    """Distances between shots from the two halves of takes, and whose they are."""
    apart, whose = [], []
    for (one, first), (other, second) in itertools.product(enumerate(looks), repeat=2):
        for early, late in zip(first[0], second[1], strict=True):
            apart.append(appearance.distances(early, late).reshape(len(early) * len(late), -1))
            whose += [(one, other)] * len(apart[-1])
    return np.vstack(apart), np.array(whose)


def design(apart):
    known = ~np.isnan(apart)
    return np.hstack([known, -np.log(np.where(known, apart + appearance.NOISE, 1))])


def fit(apart, same):
    """Ridge logistic regression with the classes balanced, and no cue by which unlike looks favour one person."""
    inputs, cues, share = design(apart), apart.shape[1], np.where(same, 0.5 / same.sum(), 0.5 / (~same).sum())
    sign, ridge = np.where(same, 1, -1), np.repeat([RIDGE / 20, RIDGE], cues)

    def loss(weights):
        margin = sign * (inputs @ weights)
        gradient = 2 * ridge * weights - (share * sign * expit(-margin)) @ inputs
        return ridge @ weights**2 - share @ log_expit(margin), gradient

    return minimize(loss, np.zeros(2 * cues), jac=True, bounds=[(None, None)] * cues + [(0, None)] * cues).x


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--without", nargs="*", default=[], help="talkers to leave out, as repeats of another")
    options, detector, rng, looks = parser.parse_args(), Detector(), np.random.default_rng(0), []
    for talker in (one for folder in options.folders for one in sorted(folder.glob("talkers/*"))):
        if talker.name not in options.without:
            seen = list(sightings(min(talker.glob("*.mkv"))))
            looks.append(
                [
                    [
                        np.vstack([imitated_shot(half, detector, rng, grey) for _ in range(count)])
                        for grey, count in ((False, SHOTS // 2), (True, SHOTS // 4))
                    ]
                    for half in (seen[: len(seen) // 2], seen[len(seen) // 2 :])
                ]
            )
    apart, whose = pairs(looks)
    same, odds = whose[:, 0] == whose[:, 1], np.full(len(whose), np.nan)
    for left_out in itertools.combinations(range(4), 2):
        is_out = np.isin(whose % 4, left_out)
        tested, taught = is_out.all(1), ~is_out.any(1)
        odds[tested] = design(apart[tested]) @ fit(apart[taught], same[taught])
    print(f"{len(looks)} people; {same.sum()} pairs of one and {(~same).sum()} of two, scored by fits to other people")
    for least in (-3, 0, JOIN_LOG_ODDS, 5):
        print(f"above {least:g}: {(odds[same] > least).mean():.1%} of one, {(odds[~same] > least).mean():.2%} of two")
    offsets, weights = fit(apart, same).reshape(2, -1).round(2)
    print(f"OFFSETS = {offsets.tolist()}\nWEIGHTS = {weights.tolist()}")


if __name__ == "__main__":
    main()
