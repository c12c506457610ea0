"""The default enhancer on people talking as they really do, beside three pretrained denoisers.

    python benchmarks/natural.py NATURAL CLONES [COLUMN...]

NATURAL is laid out as material.py describes; a talker with no enrolment take is left out of the enrolled rows.
CLONES holds the peers' git directories, as OWNER+NAME/repo.
"""

import argparse
import math
from functools import partial
from pathlib import Path

import peers
from material import enrolled, gained, heading, mixtures, row, voice

from pyroav.datasets import si_sdr

ROWS = {
    "Noise, 0 dB": (False, "noises", {"each": 1}),
    "Noise, +15 dB": (False, "noises", {"each": 1, "snr_db": 15}),
    "Another talker, 0 dB": (False, "voices", {"each": 1}),
    "That talker for 2 s only": (False, "voices", {"each": 1, "burst": True}),
    "Noise, 0 dB, enrolled": (True, "noises", {"each": 2}),
    "Another talker, 0 dB, enrolled": (True, "voices", {"each": 2}),
    "Nothing: the worst SI-SDR": (False, "noises", {"each": 1, "snr_db": math.inf}),
}
PEERS = {"DTLN": peers.by_dtln, "GTCRN": peers.by_gtcrn, "UL-UNAS": peers.by_ulunas}


def enhanced(column, clones, is_enrolled, case):
    if column in PEERS:
        return PEERS[column](clones, case.noisy)
    return voice(case, enrolled(case.talker) if is_enrolled else None)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("natural", type=Path)
    parser.add_argument("clones", type=Path)
    parser.add_argument("columns", nargs="*", default=["pyroav", *PEERS], help=f"pyroav, {', '.join(PEERS)}")
    options = parser.parse_args()
    heading("Interference", "n", *options.columns)
    for name, (is_enrolled, kind, mixing) in ROWS.items():
        cases = list(mixtures(options.natural.resolve(), kind, **mixing))
        cases = [case for case in cases if not is_enrolled or any(case.talker.glob("enrol-*.mkv"))]
        enhancers = [partial(enhanced, column, options.clones, is_enrolled) for column in options.columns]
        if mixing.get("snr_db") == math.inf:
            cells = [f"{min(si_sdr(enhancer(case), case.speech) for case in cases):.1f}" for enhancer in enhancers]
        else:
            cells = [gained(cases, enhancer) for enhancer in enhancers]
        row(name, len(cases), *cells)


if __name__ == "__main__":
    main()
