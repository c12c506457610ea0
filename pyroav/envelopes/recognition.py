"""The vowel recogniser: a feedforward network that has only ever seen clean envelopes."""

import warnings

import numpy as np
from jaxtyping import Shaped
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from pyroav.envelopes.cepstra import POINTS, Envelopes
from pyroav.envelopes.tokens import NEIGHBOURS, Tokens


class Recogniser:
    """32 inputs, 24 hidden units and an output for each vowel. Neighbouring frames are further examples."""

    def __init__(self, tokens: Tokens, seed: int = 0) -> None:
        envelopes = np.concatenate(tokens.nearby_envelopes)
        self.mean = envelopes.mean(0)
        self.network = MLPClassifier((24,), solver="lbfgs", alpha=1.5, max_iter=150, random_state=seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the steps are a budget
            self.network.fit(envelopes - self.mean, tokens.vowels.repeat(len(NEIGHBOURS)))

    def __call__(self, envelopes: Envelopes) -> Shaped[np.ndarray, "*batch"]:
        return self.network.predict((envelopes - self.mean).reshape(-1, POINTS)).reshape(envelopes.shape[:-1])
