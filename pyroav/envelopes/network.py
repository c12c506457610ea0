"""The paper's estimator: a 500-5-32 network of logistic units, trained full-batch by conjugate gradients."""

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize
from scipy.special import expit

from pyroav.envelopes.cepstra import POINTS, Envelopes, squared_error
from pyroav.envelopes.tokens import Tokens

HIDDEN = 5
EPOCHS = 500

Weights = Float[np.ndarray, " weights"]
Images = Float[np.ndarray, "tokens pixels"]


def _layers(weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    """Each layer's matrix, whose last row holds its biases."""
    second = (HIDDEN + 1) * POINTS
    return weights[:-second].reshape(-1, HIDDEN), weights[-second:].reshape(-1, POINTS)


def _forward(weights: Weights, images: Images) -> tuple[np.ndarray, Envelopes]:
    first, second = _layers(weights)
    hidden = expit(images @ first[:-1] + first[-1])
    return hidden, expit(hidden @ second[:-1] + second[-1])


def error_and_gradient(weights: Weights, images: Images, envelopes: Envelopes) -> tuple[float, Weights]:
    """The mean squared error over every pattern, and its gradient by backpropagation."""
    hidden, output = _forward(weights, images)
    at_output = 2 * (output - envelopes) * output * (1 - output) / envelopes.size
    at_hidden = at_output @ _layers(weights)[1][:-1].T * hidden * (1 - hidden)
    parts = images.T @ at_hidden, at_hidden.sum(0), hidden.T @ at_output, at_output.sum(0)
    return squared_error(output, envelopes), np.concatenate([part.ravel() for part in parts])


class Network:
    """An epoch is one line search. `history[epoch]` holds the weights after it, and `history[0]` the start."""

    def __init__(self, tokens: Tokens, epochs: int = EPOCHS, seed: int = 0) -> None:
        self.mean = tokens.images.mean(0)
        size = (len(self.mean) + 1) * HIDDEN + (HIDDEN + 1) * POINTS
        self.history = [np.random.default_rng(seed).normal(0, len(self.mean) ** -0.5, size)]
        minimize(
            error_and_gradient,
            self.history[0],
            args=(tokens.images - self.mean, tokens.envelopes),
            method="CG",
            jac=True,
            callback=self._remember,
            options={"maxiter": epochs, "gtol": 0},
        )
        self.history += self.history[-1:] * (epochs + 1 - len(self.history))  # it stops if no step lowers the error

    def _remember(self, weights: Weights) -> None:
        self.history.append(weights.copy())

    def __call__(self, tokens: Tokens, epoch: int = -1) -> Envelopes:
        return _forward(self.history[epoch], tokens.images - self.mean)[1]

    def errors(self, tokens: Tokens) -> Float[np.ndarray, " epochs"]:
        """The error on these tokens at the start and after each epoch."""
        images = tokens.images - self.mean
        return np.array([squared_error(_forward(weights, images)[1], tokens.envelopes) for weights in self.history])
