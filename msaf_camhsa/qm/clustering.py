"""Constrained clustering of histograms (Levy & Sandler 2008). A frame's cluster is its segment type."""

import numpy as np
import scipy.sparse

_NEIGHBOURHOOD_COST = 0.8  # if every neighbour is in another cluster: 0.02 each for the original plugin's 40
_INVERSE_TEMPERATURES = 100 * 0.7 ** np.arange(20)
_MAX_INITIAL_ITERATIONS = 20  # at the first temperature
_MAX_ITERATIONS = 5  # at each later temperature
_FIXED_POINT_SCALE = 2**30


def _compute_x_log_x(values: np.ndarray) -> np.ndarray:
    return values * np.log(values + 1e-300)


class HistogramDivergences:
    """Computes twice the Jensen-Shannon divergence between cluster centres and the rows of `counts` (frames × states).

    Only states that are nonzero in both distributions lower it from its maximum, 2 log 2. A count takes few values, so
    the term of each (count, state) pair is computed once and summed per frame by a sparse matrix.
    """

    def __init__(self, counts: np.ndarray) -> None:
        n_states = counts.shape[1]
        frames, states = np.nonzero(counts)
        pair_codes, pair_indices = np.unique(counts[frames, states] * n_states + states, return_inverse=True)
        pair_counts, self._pair_states = np.divmod(pair_codes, n_states)
        self._pair_probabilities = pair_counts[:, None] / counts[0].sum()
        self._frame_pairs = scipy.sparse.csr_array((np.ones(len(pair_indices)), (frames, pair_indices)))

    def __call__(self, centres: np.ndarray) -> np.ndarray:
        """Return the divergences (centres × frames) from `centres` (centres × states), whose rows sum to 1."""
        centre_probabilities = centres.T[self._pair_states]
        terms = (
            _compute_x_log_x(self._pair_probabilities)
            + _compute_x_log_x(centre_probabilities)
            - _compute_x_log_x(self._pair_probabilities + centre_probabilities)
        )
        # Sums of integers are exact, so equal divergences tie on every machine.
        sums = self._frame_pairs @ np.rint(terms * _FIXED_POINT_SCALE)
        return 2 * np.log(2) + sums.T.copy() / _FIXED_POINT_SCALE


def count_neighbour_types(types: np.ndarray, n_types: int, radius: int) -> np.ndarray:
    """Count each type among the other frames within `radius` of each frame: types × frames. The end frames repeat."""
    padded_types = types.take(np.arange(-radius - 1, len(types) + radius), mode="clip")
    is_type = padded_types == np.arange(n_types)[:, None]
    totals = is_type.cumsum(axis=1, dtype=np.int32)
    width = 2 * radius + 1
    return totals[:, width:] - totals[:, :-width] - is_type[:, radius + 1 : radius + 1 + len(types)]


def select_initial_frames(counts: np.ndarray, n_types: int) -> list[int]:
    """Select `n_types` rows of `counts` by greedy k-means++ (Arthur & Vassilvitskii 2007).

    Importing scikit-learn for this would take longer than the whole analysis. Distances between integers are exact, so
    the result is the same on every machine.
    """
    rng = np.random.RandomState(0)
    rows = counts.astype(float)
    squared_norms = np.vecdot(rows, rows)
    frames: list[int] = []
    distances = np.full(len(rows), np.inf)  # squared, to the nearest selected row
    candidates = np.array([int(rng.random() * len(rows))])
    for _ in range(n_types):
        alternatives = np.minimum(
            distances, squared_norms[candidates, None] + squared_norms - 2 * rows[candidates] @ rows.T
        )
        best_index = alternatives.sum(axis=1).argmin()
        frames.append(int(candidates[best_index]))
        distances = alternatives[best_index]
        candidates = distances.cumsum().searchsorted(distances.sum() * rng.random(2 + int(np.log(n_types))))
    return frames


def cluster_histograms(counts: np.ndarray, n_types: int, radius: int) -> np.ndarray:
    """Assign a type to each frame by annealed soft k-means, with a cost for each neighbour of another type.

    Args:
        counts: Frames × states integer histograms, which all have the same sum.
        n_types: The number of clusters. It is limited to the number of states.
        radius: The number of neighbouring frames on each side.
    """
    n_types = min(n_types, counts.shape[1])
    histograms = counts / counts[0].sum()
    compute_divergences = HistogramDivergences(counts)
    divergences = compute_divergences(histograms[select_initial_frames(counts, n_types)])
    types = divergences.argmin(axis=0)
    for step, inverse_temperature in enumerate(_INVERSE_TEMPERATURES):
        for iteration in range(_MAX_INITIAL_ITERATIONS if step == 0 else _MAX_ITERATIONS):
            neighbour_scores = _NEIGHBOURHOOD_COST / (2 * radius) * count_neighbour_types(types, n_types, radius)
            scores = neighbour_scores - inverse_temperature * divergences
            previous_types = types
            types = scores.argmax(axis=0)
            has_updated_centres = step > 0 or iteration > 0
            if has_updated_centres and np.array_equal(types, previous_types):
                break
            memberships = np.exp(scores)  # scores lie in [-139, 1], so nothing underflows
            centres = memberships / memberships.sum(axis=0) @ histograms + 1e-12
            divergences = compute_divergences(centres / centres.sum(axis=1, keepdims=True))
    return types
