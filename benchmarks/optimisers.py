"""EM against SVI on five talkers: python benchmarks/optimisers.py DATA NATURAL [TABLE ...]

Each fits the paper's model to four fifths of an enrolment take. `race` runs both engines on five seeds, and `search`
runs each way of searching on two.
"""

import argparse
from pathlib import Path
from statistics import fmean

import pyroav as pav
from pyroav.experiments.folds import held_out, runs
from pyroav.tasks.training import enrolment

SEARCHES = {
    "Plain EM": {"anneal": 0},
    "10 split-and-merge moves": {"anneal": 0, "split_merge": 10},
    "3 restarts": {"anneal": 0, "restarts": 3},
    "Annealing (the default)": {},
    "Annealing and 10 moves": {"split_merge": 10},
    "SVI, annealed for 30 passes": {"method": "svi", "anneal": 30},
}


def race(takes):
    print("| Talker | EM | SVI | Least lead | Held-out lead | EM to SVI (s) | EM (s) | SVI (s) | Worst ratio |")
    print("|---" * 9 + "|")
    for name, data in takes.items():
        results = pav.compare(pav.preset("paper"), data, engines=["em", "svi"], seeds=5, progress=False).results
        em, svi = ({key: [run[key] for run in one["seeds"]] for key in one["seeds"][0]} for one in results.values())
        cells = [
            fmean(em["bound"]),
            fmean(svi["bound"]),
            min(a - b for a, b in zip(em["bound"], svi["bound"], strict=True)),
            -results["svi"]["difference"]["held_out_bound"]["mean"],
            fmean(em["seconds_to_target"]),
            fmean(em["seconds"]),
            fmean(svi["seconds"]),
            min(b / a for a, b in zip(em["seconds_to_target"], svi["seconds"], strict=True)),
        ]
        print(f"| {name} |", " | ".join(f"{cell:.1f}" for cell in cells), "|", flush=True)


def search(takes):
    print("| Search | Bound | Held-out bound | Seconds |\n|---|---|---|---|")
    for name, options in SEARCHES.items():
        rows = []
        for data in takes.values():
            held = held_out(len(data))
            for seed in range(2):
                fit = pav.fit(pav.preset("paper"), runs(data, ~held), seed=seed, progress=False, **options)
                rows.append((fit.bound, fit.model.infer(runs(data, held), sweeps=3).bound, fit.seconds))
        print(f"| {name} |", " | ".join(f"{fmean(column):.1f}" for column in zip(*rows, strict=True)), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("natural", type=Path)
    parser.add_argument("tables", nargs="*", default=["race", "search"])
    parser.add_argument("--talkers", nargs="+", default=["s1", "s4", "address", "desk", "podium"])
    given = parser.parse_args()
    folders = [
        next(f for root in (given.data, given.natural) for f in root.glob(f"talkers/{n}")) for n in given.talkers
    ]
    takes = {folder.name: enrolment(pav.preset("paper"), folder / "enrol-01.mkv") for folder in folders}
    for table in given.tables:
        {"race": race, "search": search}[table](takes)
