"""The whole of the 1989 paper's experiment. Nothing is learned or chosen on the test tokens."""

from collections import Counter
from functools import partial

import numpy as np
from sklearn.model_selection import train_test_split

from pyroav.envelopes import estimators
from pyroav.envelopes.bayes import BayesianFusion
from pyroav.envelopes.cepstra import Envelopes, squared_error
from pyroav.envelopes.estimators import Estimator
from pyroav.envelopes.fusion import SNRS, SigmaPi, Sweep, blend, noise_sweep, tune_weight
from pyroav.envelopes.network import Network
from pyroav.envelopes.recognition import Recogniser
from pyroav.envelopes.results import FRAME_CHOICE, Comparison, Curves, VowelResults
from pyroav.envelopes.tokens import Tokens
from pyroav.errors import InputError
from pyroav.parts import Coupled

NEIGHBOUR_COUNTS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48, 64)
FEWEST_OF_A_VOWEL = 4
FEWEST_TOKENS = 24
_SIGMA_PI_DRAWS = 2


def run_experiment(train: Tokens, test: Tokens, coupled: Coupled, seed: int = 0) -> VowelResults:
    """Half of the training tokens teach the estimators, and the other half the recogniser and the fusions.

    `coupled` is a new model with streams called audio and video, and is fitted in place.
    """
    train, test, notes = _usable(train, test)
    halves = train_test_split(np.arange(len(train)), test_size=0.5, stratify=train.vowels, random_state=seed % 2**32)
    first, second = (train[half] for half in halves)
    rng = np.random.default_rng(seed)
    seed = int(rng.integers(2**31))

    network = Network(first, seed=seed)
    ks = [k for k in NEIGHBOUR_COUNTS if k <= len(train) // 2]
    comparisons = [_compare(network, first, second, ks), _compare(Network(second, seed=seed), second, first, ks)]
    k = ks[np.sum([half.neighbours for half in comparisons], 0).argmin()]
    fitted: dict[str, Estimator] = {
        "mean": estimators.mean_envelope(first),
        "pca": estimators.principal_components(first),
        "neighbours": estimators.nearest_neighbours(first, k),
        "network_500": network,
        "network_best": partial(network, epoch=comparisons[0].best_epoch),
        "coupled": estimators.coupled(first, coupled, seed),
        "motion_regression": estimators.motion_regression(first),
        "motion_mixture": estimators.motion_mixture(first),
    }
    trial = _Trial(second, test, rng, seed)
    uses = {"estimator": first, "recogniser": second, "test": test}
    return VowelResults(
        snr_db=SNRS.tolist(),
        motion=trial.curves("motion_mixture", fitted["motion_mixture"]),
        paper=trial.curves("network_best", fitted["network_best"]),
        estimators={name: trial.score(estimate(test)) for name, estimate in fitted.items()},
        comparisons=comparisons,
        k=k,
        clean_accuracy=trial.score(test.envelopes)["accuracy"],
        tokens={use: dict(Counter(sorted(tokens.vowels.tolist()))) for use, tokens in uses.items()},
        notes=[FRAME_CHOICE, *notes],
    )


def _usable(train: Tokens, test: Tokens) -> tuple[Tokens, Tokens, list[str]]:
    """The tokens of the vowels that can be learned, and a note of the others."""
    if {row.tobytes() for row in train.envelopes} & {row.tobytes() for row in test.envelopes}:
        raise InputError("the same sound is among both the training and the test clips")
    common = [vowel for vowel, count in Counter(train.vowels.tolist()).items() if count >= FEWEST_OF_A_VOWEL]
    rare = sorted({*train.vowels.tolist(), *test.vowels.tolist()} - set(common))
    train, test = (tokens[np.isin(tokens.vowels, common)] for tokens in (train, test))
    if len(common) < 2 or len(train) < FEWEST_TOKENS:
        need = f"{FEWEST_TOKENS} tokens of two or more vowels that each occur {FEWEST_OF_A_VOWEL} times"
        raise InputError(f"the training clips are too short: they need {need}, and have {len(train)} of {len(common)}")
    if not len(test):
        raise InputError(f"the test clips have none of the vowels that were learned: {', '.join(sorted(common))}")
    return train, test, [f"Left out, with under {FEWEST_OF_A_VOWEL} training tokens: {', '.join(rare)}."] * bool(rare)


def _compare(network: Network, learned: Tokens, held: Tokens, ks: list[int]) -> Comparison:
    def error(estimate: Estimator, tokens: Tokens = held) -> float:
        return squared_error(estimate(tokens), tokens.envelopes)

    by_epoch, linear = network.errors(held), estimators.principal_components(learned)
    return Comparison(
        k=ks,
        neighbours=[error(estimators.nearest_neighbours(learned, k)) for k in ks],
        network_500=error(network),
        network_best=float(by_epoch.min()),
        best_epoch=int(by_epoch.argmin()),
        pca=error(linear),
        network_500_on_training=error(network, learned),
        pca_on_training=error(linear, learned),
    )


class _Trial:
    """One recogniser and one set of noise draws, which every estimator and fusion shares."""

    def __init__(self, tuning: Tokens, test: Tokens, rng: np.random.Generator, seed: int) -> None:
        self.tuning, self.test, self.seed = tuning, test, seed
        self.recognise = Recogniser(tuning, seed)
        self.tuning_heard, self.heard = noise_sweep(tuning.envelopes, rng), noise_sweep(test.envelopes, rng)

    def score(self, envelopes: Envelopes) -> dict[str, float]:
        return {
            "accuracy": float(np.mean(self.recognise(envelopes) == self.test.vowels)),
            "envelope_error": squared_error(envelopes, self.test.envelopes),
        }

    def _by_snr(self, sweep: Sweep | list[Envelopes]) -> dict[str, list[float]]:
        scores = [self.score(draws) for draws in sweep]
        return {measure: [score[measure] for score in scores] for measure in scores[0]}

    def curves(self, name: str, estimate: Estimator) -> Curves:
        tuning, tuning_seen, heard, seen = self.tuning, estimate(self.tuning), self.heard, estimate(self.test)
        weight = tune_weight(tuning, self.tuning_heard, tuning_seen, self.seed)
        sigma_pi = SigmaPi(self.tuning_heard[:, :_SIGMA_PI_DRAWS], tuning_seen, tuning.envelopes)
        bayes = BayesianFusion(tuning.vowels, tuning.envelopes, tuning_seen)
        fused = [bayes(draws, seen) for draws in heard]
        scores = {
            "audio": self._by_snr(heard),
            "video": self._by_snr([seen] * len(heard)),
            "average": self._by_snr(blend(heard, seen, 0.5)),
            "weighted": self._by_snr(blend(heard, seen, weight.line)),
            "sigma_pi": self._by_snr(sigma_pi(heard, seen)),
            "bayesian": self._by_snr([posterior.typical for posterior in fused]),
        }
        return Curves(
            estimator=name,
            accuracy={fusion: score["accuracy"] for fusion, score in scores.items()},
            envelope_error={fusion: score["envelope_error"] for fusion, score in scores.items()},
            bayesian_clean=self._by_snr([posterior.clean for posterior in fused]),
            weight={"best": weight.best.tolist(), "line": weight.line.tolist()},
        )
