"""A hidden Markov model whose Gaussian states share one covariance, fitted to a single track."""

import itertools
from dataclasses import dataclass

import numpy as np

from ..postprocess.viterbi import decode_viterbi

_MAX_ITERATIONS = 50
_TOLERANCE = 1e-4  # the relative change of the log-likelihood at which Baum-Welch stops
_MIN_LOG_EMISSION = -60  # relative to the frame's maximum; subnormal numbers make arithmetic slow
_CHUNK_FRAMES = 40
_WARMUP_FRAMES = 14
_CHUNK_TOLERANCE = 1e-10  # the relative change of a chunk's prior above which the chunk is filtered again
_SPECULATIVE_PASSES = 2


@dataclass(frozen=True)
class GaussianHmm:
    """`means` is states × dimensions, `covariance` dimensions × dimensions and `transitions` states × states."""

    means: np.ndarray
    covariance: np.ndarray
    transitions: np.ndarray


def _filter_chunks(emissions: np.ndarray, transitions: np.ndarray, priors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Run the forward recursion on `emissions` (chunks × frames × states), from `priors` (chunks × states).

    Returns:
        The normalised messages (chunks × frames × states) and their normalisers (chunks × frames).
    """
    messages = emissions.swapaxes(0, 1).copy()
    normalisers = np.empty(messages.shape[:2])
    ones = np.ones(len(transitions))
    for message, normaliser in zip(messages, normalisers, strict=True):
        message *= priors
        message.dot(ones, out=normaliser)
        message /= normaliser[:, None]
        priors = message.dot(transitions)
    return messages.swapaxes(0, 1), normalisers.T


def _compute_messages(emissions: np.ndarray, transitions: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the normalised forward messages (frames × states) and the log-likelihood, from a uniform start.

    One NumPy call per frame is slow, so chunks are filtered in parallel. The recursion depends little on a distant
    prior, so each chunk's prior is estimated from the frames just before it. A chunk is filtered again if the previous
    chunk's last message gives a different prior.
    """
    n_frames, n_states = emissions.shape
    padded = np.pad(emissions, ((0, -n_frames % _CHUNK_FRAMES), (0, 0)), constant_values=1)
    chunks = padded.reshape(-1, _CHUNK_FRAMES, n_states)
    messages = np.empty(chunks.shape)
    normalisers = np.empty(chunks.shape[:2])
    priors = np.full((len(chunks), n_states), 1 / n_states)
    warmup_messages, _ = _filter_chunks(chunks[:-1, -_WARMUP_FRAMES:], transitions, priors[1:])
    priors[1:] = warmup_messages[:, -1] @ transitions
    is_stale = np.ones(len(chunks), bool)
    for pass_index in itertools.count():
        indices = np.flatnonzero(is_stale)
        if not len(indices):
            break
        if pass_index >= _SPECULATIVE_PASSES:  # skip chunks whose predecessor is stale, to avoid quadratic time
            indices = indices[np.diff(indices, prepend=-2) > 1]
        messages[indices], normalisers[indices] = _filter_chunks(chunks[indices], transitions, priors[indices])
        is_stale[indices] = False
        successors = indices[indices < len(chunks) - 1] + 1
        new_priors = messages[successors - 1, -1] @ transitions
        is_stale[successors] |= (np.abs(new_priors - priors[successors]) > _CHUNK_TOLERANCE * new_priors).any(axis=1)
        priors[successors] = new_priors
    return messages.reshape(-1, n_states)[:n_frames], float(np.log(normalisers.ravel()[:n_frames]).sum())


def run_forward_backward(emissions: np.ndarray, transitions: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Run the E step of Baum-Welch, from a uniform initial distribution.

    Args:
        emissions: Frames × states likelihoods.
        transitions: States × states probabilities, from the row's state to the column's.

    Returns:
        The posteriors (frames × states), the expected transition counts (states × states) and the log-likelihood.
    """
    forward, log_likelihood = _compute_messages(emissions, transitions)
    backward = _compute_messages(emissions[::-1], transitions.T)[0][::-1]  # includes each frame's emission
    predicted = np.ones(emissions.shape)
    np.matmul(forward[:-1], transitions, out=predicted[1:])
    backward = backward / np.vecdot(predicted, backward)[:, None]
    return predicted * backward, transitions * (forward[:-1].T @ backward[1:]), log_likelihood


def _compute_log_emissions(features: np.ndarray, scatter: np.ndarray, model: GaussianHmm) -> tuple[np.ndarray, float]:
    """Return the log densities (frames × states) minus each frame's maximum, and the sum of those maxima.

    `scatter` is the mean outer product of the frames of `features`.
    """
    precision = np.linalg.inv(model.covariance)
    weights = model.means @ precision
    scores = weights @ features.T  # states × frames, since NumPy is slow to reduce short rows
    scores -= 0.5 * (weights * model.means).sum(axis=1, keepdims=True)
    max_scores = scores.max(axis=0)
    scores -= max_scores
    shared_terms = (precision * scatter).sum() + np.linalg.slogdet(2 * np.pi * model.covariance)[1]
    offset = max_scores.sum() - 0.5 * len(features) * shared_terms
    return np.maximum(scores.T, _MIN_LOG_EMISSION, order="C"), float(offset)


def fit_hmm(features: np.ndarray, n_states: int) -> tuple[GaussianHmm, np.ndarray]:
    """Fit a model to centred `features` (frames × dimensions) by Baum-Welch, from seeded random means.

    Returns:
        The model, and its log emissions (frames × states) relative to each frame's maximum.
    """
    scatter = features.T @ features / len(features)
    ridge = np.diag(1e-3 * np.diag(scatter) + 1e-6)
    initial_means = np.random.default_rng(0).normal(0, features.std(axis=0) / 2, (n_states, features.shape[1]))
    model = GaussianHmm(initial_means, scatter + ridge, np.full((n_states, n_states), 1 / n_states))
    log_emissions, offset = _compute_log_emissions(features, scatter, model)
    previous_log_likelihood = -np.inf
    for _ in range(_MAX_ITERATIONS):
        posteriors, transition_counts, log_likelihood = run_forward_backward(np.exp(log_emissions), model.transitions)
        log_likelihood += offset
        if abs(log_likelihood - previous_log_likelihood) < _TOLERANCE * abs(log_likelihood):
            break
        previous_log_likelihood = log_likelihood
        occupancies = posteriors.sum(axis=0)[:, None] + 1e-9
        means = posteriors.T @ features / occupancies
        covariance = scatter - means.T @ (occupancies * means) / len(features) + ridge
        transition_counts += 1e-6
        model = GaussianHmm(means, covariance, transition_counts / transition_counts.sum(axis=1, keepdims=True))
        log_emissions, offset = _compute_log_emissions(features, scatter, model)
    return model, log_emissions


def decode_states(features: np.ndarray, n_states: int) -> np.ndarray:
    """Fit a model to `features` (frames × dimensions), and return the most likely state of each frame."""
    features = features - features.mean(axis=0, dtype=float)
    features /= features.std() + 1e-9
    model, log_emissions = fit_hmm(features, n_states)
    return decode_viterbi(log_emissions, np.log(model.transitions))
