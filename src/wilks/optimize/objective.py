"""The interface between the solver and the function that it maximizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from wilks.numerics.arrays import Array, Numeric

ScalarObjective = Callable[[list[float]], Numeric]
"""One problem's point -> its packed value, score and information. It may raise ArithmeticError or ValueError for NaN.

An objective may offer this as `evaluate_scalar`, where NumPy's call overhead would dominate.
"""


class ObjectiveEvaluation:
    """The value, gradient (`score`) and negative Hessian (`information`) at each point of a batch.

    They are views of one array, `packed`, so that they are added and selected together.
    """

    __slots__ = ("information", "packed", "score", "value")

    def __init__(self, packed: Array, dimension: int) -> None:
        self.packed = packed
        self.value: Array = packed[0]
        self.score: Array = packed[1 : 1 + dimension]
        self.information: Array = packed[1 + dimension :].reshape(dimension, dimension, packed.shape[1])

    @staticmethod
    def create_filled(shape: tuple[int, ...], fill_value: float = 0.0) -> ObjectiveEvaluation:
        """Return a constant evaluation for points of this `shape`: (coordinates, problems)."""
        dimension, problem_count = shape
        return ObjectiveEvaluation(np.full((1 + dimension + dimension**2, problem_count), fill_value), dimension)

    @staticmethod
    def from_components(value: Array, score: Array, information: Array) -> ObjectiveEvaluation:
        dimension = len(score)
        return ObjectiveEvaluation(
            np.concatenate([value[None], score, information.reshape(dimension * dimension, len(value))]), dimension
        )

    def __getitem__(self, problem_indices: Array | slice) -> ObjectiveEvaluation:
        return ObjectiveEvaluation(self.packed[:, problem_indices], len(self.score))

    def __setitem__(self, problem_indices: Array | slice, other: ObjectiveEvaluation) -> None:
        self.packed[:, problem_indices] = other.packed

    def __reduce__(self) -> tuple[type, tuple[Array, int]]:
        return ObjectiveEvaluation, (self.packed, len(self.score))


class Objective(Protocol):
    """A function to maximize, in unconstrained coordinates, for each of several groups.

    One whose maximum can be on the edge of its domain offers `penalty_stages`: objectives that equal it inside the
    domain and penalize the outside ever more. They are maximized in turn, until the maximizer is inside. One with
    a true `is_multimodal` has its constrained maxima checked from several starts.
    """

    max_step: Array
    """(coordinates, 1): the longest step on a log or logit scale; inf for a coordinate in the data's units."""

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        """Evaluate each column of `point` in the group at the same index of `groups`. NaN outside the domain."""
        ...


def stack_outputs(outputs: Sequence[Numeric], problem_count: int) -> Array:
    """Return a kernel's `outputs`, of which the constant ones are scalars, as one array."""
    packed = np.empty((len(outputs), problem_count))
    for row, output in enumerate(outputs):
        packed[row] = output
    return packed
