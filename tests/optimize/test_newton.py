"""The batched Newton solver."""

import numpy as np
import pytest
from pytest import approx

from wilks.optimize.newton import maximize_objective
from wilks.optimize.objective import ObjectiveEvaluation


class NegativeRosenbrock:
    """The negative of Rosenbrock's function, whose maximum is at (1, 1)."""

    max_step = np.full((2, 1), np.inf)

    def __call__(self, point, groups):
        a, b = point
        value = -((1 - a) ** 2) - 100 * (b - a * a) ** 2
        score = np.array([2 * (1 - a) + 400 * a * (b - a * a), -200 * (b - a * a)])
        return ObjectiveEvaluation.from_components(
            value, score, np.array([[2 - 400 * b + 1200 * a * a, -400 * a], [-400 * a, 200 + 0 * a]])
        )


def test_problems_in_a_batch_converge_independently():
    start = np.array([[1.0, -1.2, 0.0, np.nan, 5.0], [1.0, 1.0, 3.0, 0.0, -5.0]])
    with np.errstate(all="ignore"):
        result = maximize_objective(NegativeRosenbrock(), start, np.arange(5), 1e-14)
    assert result.converged.tolist() == [True, True, True, False, True]
    assert result.point[:, result.converged] == approx(np.ones((2, 4)))
    assert result.iteration_counts[0] == 0


class ScalarRosenbrock(NegativeRosenbrock):
    """The same function with a domain, outside which floats raise and arrays give NaN."""

    def __init__(self):
        self.scalar_call_count = 0

    def __call__(self, point, groups):
        evaluation = super().__call__(point, groups)
        evaluation.packed[:, point[1] < -2] = np.nan
        return evaluation

    def evaluate_scalar(self, point):
        self.scalar_call_count += 1
        if point[1] < -2:
            raise ValueError("math domain error")
        return self(np.array(point)[:, None], None).packed[:, 0].tolist()


@pytest.mark.parametrize("max_step", [np.inf, 0.5])
def test_one_problem_on_floats_takes_the_steps_of_a_batch(max_step):
    # These starts need a full step, backtracking, an indefinite step and a step that leaves the domain.
    starts, objective = np.array([[1.001, -1.2, 0.0, -1.0], [1.0, 1.0, 3.0, 1.0]]), ScalarRosenbrock()
    objective.max_step = np.full((2, 1), max_step)
    with np.errstate(all="ignore"):
        batch = maximize_objective(objective, starts, np.arange(4), 1e-14)
        assert objective.scalar_call_count == 0
        results = [maximize_objective(objective, start[:, None], np.arange(1), 1e-14) for start in starts.T]
    assert objective.scalar_call_count > batch.iteration_counts.sum()
    assert [result.iteration_counts.item() for result in results] == batch.iteration_counts.tolist()
    assert all(result.converged.item() for result in results)
    assert np.hstack([result.point for result in results]) == approx(np.ones((2, 4)))
