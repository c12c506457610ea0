"""Draws the manual's graphs as SVG files beside this one: python docs/figures/graphs.py"""

import math
from pathlib import Path
from typing import NamedTuple

COLUMN, ROW, RADIUS, MARGIN = 150, 80, 21, 50
INK, GREY, SHADE = "#1a1a1a", "#555555", "#c6dcec"


class Node(NamedTuple):
    """A variable at a place on the grid. Its caption is to its right, left, above or below."""

    column: float
    row: float
    caption: str = ""
    side: str = "right"
    discrete: bool = False
    observed: bool = False

    @property
    def centre(self):
        return self.column * COLUMN, self.row * ROW

    def edge_towards(self, other):
        (x, y), (to_x, to_y) = self.centre, other.centre
        across, down = to_x - x, to_y - y
        length = max(abs(across), abs(down)) if self.discrete else math.hypot(across, down)
        return x + across * (RADIUS + 1) / length, y + down * (RADIUS + 1) / length


def choice(*place):
    return Node(*place, discrete=True)


def seen(*place):
    return Node(*place, observed=True)


def _node(name, node):
    (x, y), (letter, _, subscript) = node.centre, name.partition("_")
    paint = f'fill="{SHADE if node.observed else "white"}" stroke="{INK}" stroke-width="1.4"'
    if node.discrete:
        yield f'<rect x="{x - RADIUS:g}" y="{y - RADIUS:g}" width="{2 * RADIUS}" height="{2 * RADIUS}" {paint}/>'
    else:
        yield f'<circle cx="{x:g}" cy="{y:g}" r="{RADIUS}" {paint}/>'
    small = f'<tspan dy="4" font-size="12">{subscript}</tspan>' if subscript else ""
    font = 'font-family="serif" font-style="italic" font-size="20" text-anchor="middle"'
    yield f'<text x="{x:g}" y="{y + 5:g}" fill="{INK}" {font}>{letter}{small}</text>'
    right, down, anchor = {
        "right": (RADIUS + 8, 4, "start"),
        "left": (-RADIUS - 8, 4, "end"),
        "above": (0, -RADIUS - 8, "middle"),
        "below": (0, RADIUS + 17, "middle"),
    }[node.side]
    if node.caption:
        yield f'<text x="{x + right:g}" y="{y + down:g}" text-anchor="{anchor}">{node.caption}</text>'


def _arrow(start, end):
    (x, y), (to_x, to_y) = start.edge_towards(end), end.edge_towards(start)
    return f'<path d="M{x:.0f} {y:.0f}L{to_x:.0f} {to_y:.0f}" stroke="{INK}" stroke-width="1.4" marker-end="url(#a)"/>'


def graph(nodes, paths):
    """An SVG image. Each path names nodes that arrows join in turn: "s u w"."""
    across, down = zip(*(node.centre for node in nodes.values()), strict=True)
    left, top = min(across) - 3 * MARGIN, min(down) - MARGIN
    width, height = max(across) + 3 * MARGIN - left, max(down) + MARGIN - top
    chains = [[nodes[name] for name in path.split()] for path in paths]
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height:g}" '
        f'viewBox="{left:g} {top:g} {width:g} {height:g}" font-family="sans-serif" font-size="13" fill="{GREY}">',
        '<marker id="a" markerWidth="7" markerHeight="6" refX="6.5" refY="3" orient="auto">'
        f'<path d="M0 0L7 3L0 6z" fill="{INK}"/></marker>',
        f'<rect x="{left:g}" y="{top:g}" width="{width:g}" height="{height:g}" rx="8" fill="white"/>',
        *(_arrow(chain[step], chain[step + 1]) for chain in chains for step in range(len(chain) - 1)),
        *(line for name, node in nodes.items() for line in _node(name, node)),
        "</svg>\n",
    ]
    return "\n".join(lines)


def _chain(letter, caption):
    """A Markov chain along the top row, with the present frame in column 1."""
    return {
        f"{letter}_t-1": choice(0.2, 0),
        f"{letter}_t": choice(1, 0, caption, "above"),
        f"{letter}_t+1": choice(1.8, 0),
    }


GRAPHS = {
    "audio": graph(
        {
            "s": choice(0, 0, "state", "below"),
            "u": Node(1, 0, "clean spectrum", "below"),
            "w": seen(2, 0, "noisy spectrum", "below"),
        },
        ["s u w"],
    ),
    "video": graph(
        {
            "s": choice(0, 1, "state", "below"),
            "r": Node(0.8, 1, "lip factors", "below"),
            "v": Node(1.6, 1, "template", "below"),
            "y": seen(2.4, 1, "image", "below"),
            "l": choice(2.4, 0, "shift"),
        },
        ["s r v y", "l y"],
    ),
    "coupled": graph(
        {
            "s": choice(0, 0.6, "state", "left"),
            "u": Node(0.7, 0, "clean spectrum", "above"),
            "w": seen(1.5, 0, "noisy spectrum", "above"),
            "r": Node(0.7, 1.2, "lip factors", "below"),
            "v": Node(1.5, 1.2, "template", "below"),
            "y": seen(2.3, 1.2, "image", "below"),
            "l": choice(2.3, 0, "shift", "above"),
        },
        ["s u w", "s r v y", "l y"],
    ),
    "dynamics": graph(
        {
            **_chain("s", "speech state"),
            "u_t": Node(1, 1, "clean spectrum"),
            "m_t": choice(0.2, 2, "noise state", "left"),
            "w_t": seen(1, 2, "noisy spectrum"),
        },
        ["s_t-1 s_t s_t+1", "s_t u_t w_t", "m_t w_t"],
    ),
    "enhancer": graph(
        {
            **_chain("s", "speech state"),
            "u_t": Node(1, 1, "clean bands", "left"),
            "x_t": seen(1.8, 1, "lip reading"),
            "m_t": choice(0.2, 2, "noise state", "left"),
            "w_t": seen(1, 2, "noisy bands"),
        },
        ["s_t-1 s_t s_t+1", "s_t u_t w_t", "m_t w_t", "s_t x_t"],
    ),
    "microphones": graph(
        {
            **_chain("d", "delay"),
            "u_1": Node(0.2, 1.1, "talker, first", "left"),
            "u_2": Node(1, 1.1, "second"),
            "x_t": seen(2, 1.1, "mouth position"),
            "w_1": seen(0.2, 2.2, "channel, first", "left"),
            "w_2": seen(1, 2.2, "second"),
        },
        ["d_t-1 d_t d_t+1", "d_t u_2 w_2", "d_t x_t", "u_1 u_2", "u_1 w_1 w_2", "u_1 w_2"],
    ),
    "sync": graph(
        {
            "e": Node(0, 0, "offset", "above"),
            "m": Node(0.8, 0, "talker's lead", "above"),
            "o": choice(0.4, 1.2, "lag at the start", "left"),
            "r": Node(1.2, 1.2, "drift", "above"),
            "d_t": choice(2, 1.2, "frame's lead", "above"),
            "x_t": seen(2.8, 1.2, "lip cues at every lag", "above"),
            "a_t": seen(1.6, 2.6, "sound cues", "below"),
        },
        ["e o a_t", "m o", "r a_t", "d_t a_t", "x_t a_t"],
    ),
    "locate": graph(
        {
            **_chain("s", "which face, and whether it talks"),
            "e_t": seen(0.2, 1.2, "loudness", "below"),
            "m_t": seen(1, 1.2, "lip motions", "below"),
            "a_t": seen(1.8, 1.2, "sound cues", "below"),
            "x_t": seen(2.6, 1.2, "lip cues", "below"),
        },
        ["s_t-1 s_t s_t+1", "s_t e_t", "s_t m_t", "s_t a_t", "x_t a_t"],
    ),
    "conversation": graph(
        {
            **_chain("s", "each output's owner"),
            "m": Node(-0.3, 2.3, "each voice's embedding", "below"),
            "e_t": seen(0.2, 1.2, "embeddings", "left"),
            "b_t": seen(1, 1.2, "overlap, continuity", "below"),
            "x_t": seen(1.8, 1.2, "each face's cues", "right"),
            "h_t": seen(2.3, 2.3, "each output's loudness", "below"),
        },
        ["s_t-1 s_t s_t+1", "s_t e_t", "m e_t", "s_t b_t", "s_t x_t", "h_t x_t"],
    ),
    "vowels": graph(
        {
            "n": choice(0, 0, "noise level", "above"),
            "x": Node(0.8, 0, "clean envelope", "above"),
            "k": choice(1.6, 0, "vowel", "above"),
            "l": choice(2.4, 0, "lapse", "above"),
            "x_a": seen(0, 1.2, "heard envelope", "below"),
            "x_v": seen(1.6, 1.2, "seen envelope", "below"),
        },
        ["k x x_a", "n x_a", "x x_v", "k x_v", "l x_v"],
    ),
}

if __name__ == "__main__":
    for title, image in GRAPHS.items():
        Path(__file__).with_name(f"{title}.svg").write_text(image)
