"""The multistart search on a quartic with two maxima, whose positions are the roots of a cubic."""

import numpy as np
from pytest import approx

from wilks.optimize.multistart import Screening, generate_quasirandom_points, run_multistart, select_top_per_group
from wilks.optimize.objective import ObjectiveEvaluation

SLOPES = np.array([0.3, -0.3, 0.1])
STARTS, GROUPS = np.array([[-1.5, 1.5, -1.5, 1.5]]), np.array([0, 0, 1, 1])


class Quartic:
    """slope * t - (t² - 1)², with one slope for each problem."""

    max_step = np.array([[np.inf]])

    def __call__(self, point, problems):
        t, slope = point[0], SLOPES[problems]
        packed = np.array([slope * t - (t * t - 1) ** 2, slope - 4 * t * (t * t - 1), 12 * t * t - 4])
        return ObjectiveEvaluation(packed, 1)


def get_stationary_points(slope):
    return np.sort(np.roots([4, 0, -4, -slope]))


def test_each_group_gets_its_highest_maximum():
    best = run_multistart(Quartic(), STARTS, GROUPS)
    assert (best.groups.tolist(), best.start_indices.tolist()) == ([0, 1], [1, 2])
    assert best.result.point[0] == approx([get_stationary_points(0.3)[2], get_stationary_points(-0.3)[0]])


def test_starts_of_different_problems_compete_in_one_group():
    best = run_multistart(Quartic(), STARTS[:, [1, 1]], np.zeros(2, dtype=int), problems=np.array([2, 0]))
    assert (best.groups.tolist(), best.start_indices.tolist()) == ([0], [1])


def test_rejected_maxima_are_ignored():
    best = run_multistart(Quartic(), STARTS, GROUPS, accept=lambda result, status, indices: indices == 0)
    assert best.groups.tolist() == [0]
    assert best.result.point[0] == approx([get_stationary_points(0.3)[0]])


def test_screening_discards_starts():
    best = run_multistart(Quartic(), STARTS, GROUPS, screening=Screening(5, lambda result: result.point[0] > 0))
    assert best.start_indices.tolist() == [1, 3]
    assert best.result.point[0] == approx([get_stationary_points(slope)[2] for slope in SLOPES[:2]])
    best = run_multistart(Quartic(), STARTS, GROUPS, screening=Screening(5, lambda result: result.point[0] > 9))
    assert best.result.point.shape == (1, 0)


def test_top_scores_exclude_nan():
    scores = np.array([1.0, np.nan, 3.0, 2.0, np.nan, 0.0])
    assert select_top_per_group(np.array([1, 0, 1, 1, 2, 0]), scores, 2).tolist() == [5, 2, 3]


def test_quasirandom_points_fill_every_cell_evenly():
    counts = np.histogramdd(generate_quasirandom_points(2, 1600).T, 4, [(0, 1)] * 2)[0]
    assert np.abs(counts - 100).max() <= 5  # Independent points would have a standard deviation of 10.
