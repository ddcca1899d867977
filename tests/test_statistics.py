import numpy as np
import pytest
import scipy.stats

from msaf_camhsa.evaluation.statistics import apply_holm_correction, compute_mean_and_interval, compute_paired_p_value

SONGS = [str(number) for number in range(60)]
VALUES = np.random.default_rng(0).normal(0.6, 0.1, 60)


def test_interval_matches_scipy_bootstrap():
    expected = scipy.stats.bootstrap((VALUES,), np.mean, method="percentile", random_state=0).confidence_interval
    np.testing.assert_allclose(compute_mean_and_interval(VALUES, SONGS), (VALUES.mean(), *expected), atol=3e-3)


def test_interval_is_invariant_to_duplicate_arrangements():
    np.testing.assert_allclose(
        compute_mean_and_interval(np.tile(VALUES, 4), SONGS * 4), compute_mean_and_interval(VALUES, SONGS)
    )


def test_paired_p_value_matches_t_test():
    paired_values = VALUES + np.random.default_rng(1).normal(0.01, 0.05, 60)
    assert compute_paired_p_value(VALUES, paired_values, SONGS) == pytest.approx(
        scipy.stats.ttest_rel(VALUES, paired_values).pvalue, abs=0.02
    )


def test_holm_correction_preserves_order():
    # Sorted, they are multiplied by 5, 4, 3, 2 and 1, and none may fall below an earlier one.
    np.testing.assert_allclose(apply_holm_correction([0.04, 0.01, 0.6, 0.035, 0.7]), [0.14, 0.05, 1, 0.14, 1])


def test_paired_p_value_is_exact_for_three_songs_and_one_for_equal_scores():
    assert compute_paired_p_value([0.9, 0.7, 0.8], [0.1, 0.2, 0.3], SONGS[:3]) == pytest.approx(2 / 2**3, abs=0.02)
    assert compute_paired_p_value(VALUES, VALUES, SONGS) == 1


def test_paired_p_value_is_invariant_to_duplicate_arrangements():
    paired_values = VALUES + np.random.default_rng(1).normal(0.01, 0.05, 60)
    assert compute_paired_p_value(np.tile(VALUES, 4), np.tile(paired_values, 4), SONGS * 4) == compute_paired_p_value(
        VALUES, paired_values, SONGS
    )
