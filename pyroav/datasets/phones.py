"""What the synthetic talker can say: a target for the lips and the voice for each phone, under its ARPAbet name."""

from typing import NamedTuple


class Phone(NamedTuple):
    """Formants and `hiss_centre` are in Hz for an adult male; the rest run from 0 to 1."""

    f1: float
    f2: float
    f3: float
    opening: float  # of the jaw
    spread: float  # of the lips: 0 is rounded, 1 a smile
    voicing: float = 1.0
    closure: float = 0.0  # of the lips, whatever the jaw does
    nasality: float = 0.0
    frication: float = 0.0
    hiss_centre: float = 4000.0


# The formants are the averages for men of Peterson and Barney (1952). The lip shapes are drawn by eye.
VOWELS = {
    "iy": Phone(270, 2290, 3010, opening=0.25, spread=1.00),  # heed
    "ih": Phone(390, 1990, 2550, opening=0.40, spread=0.80),  # hid
    "eh": Phone(530, 1840, 2480, opening=0.62, spread=0.80),  # head
    "ae": Phone(660, 1720, 2410, opening=0.88, spread=0.90),  # had
    "aa": Phone(730, 1090, 2440, opening=1.00, spread=0.55),  # hod
    "ao": Phone(570, 840, 2410, opening=0.78, spread=0.20),  # hawed
    "uh": Phone(440, 1020, 2240, opening=0.45, spread=0.22),  # hood
    "uw": Phone(300, 870, 2240, opening=0.28, spread=0.00),  # who'd
    "ah": Phone(640, 1190, 2390, opening=0.62, spread=0.52),  # hud
}

CONSONANTS = {
    "b": Phone(200, 900, 2100, opening=0.10, spread=0.5, voicing=0.06, closure=1.0),
    "p": Phone(300, 900, 2100, opening=0.10, spread=0.5, voicing=0.0, closure=1.0, frication=0.1, hiss_centre=1200),
    "m": Phone(250, 1000, 2200, opening=0.10, spread=0.5, voicing=0.40, closure=1.0, nasality=1.0),
    "n": Phone(250, 1600, 2600, opening=0.22, spread=0.6, voicing=0.40, nasality=1.0),
    "f": Phone(340, 1100, 2100, opening=0.12, spread=0.65, voicing=0.0, closure=0.3, frication=0.3, hiss_centre=4500),
    "s": Phone(320, 1400, 2600, opening=0.16, spread=0.85, voicing=0.0, frication=0.9, hiss_centre=5800),
    "z": Phone(250, 1400, 2600, opening=0.16, spread=0.85, voicing=0.2, frication=0.5, hiss_centre=5800),
    "sh": Phone(300, 1800, 2700, opening=0.22, spread=0.25, voicing=0.0, frication=1.0, hiss_centre=3000),
}

REST = Phone(500, 1500, 2500, opening=0.0, spread=0.55, voicing=0.0)
