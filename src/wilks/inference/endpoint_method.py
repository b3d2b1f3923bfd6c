"""The profile method for a non-regular point inside the support. `endpoint_tables` computes it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from wilks.errors import WilksError
from wilks.inference.method_base import InferenceMethod
from wilks.inference.profile import PROFILE
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.lazy_import import LazyModule
from wilks.optimize.diagnosis import Status

if TYPE_CHECKING:
    from wilks.inference import endpoint_tables
else:
    endpoint_tables = LazyModule("wilks.inference.endpoint_tables")


class _EndpointProfileMethod(InferenceMethod):
    name = "profile"

    def find_obstacle(self, solution: Solution, quantity: Quantity) -> WilksError | None:
        if has_endpoint_profiles(solution):
            return self.find_sandwich_obstacle(solution)
        return PROFILE.find_obstacle(solution, quantity)

    def find_valid_groups(self, solution: Solution, quantities: Sequence[Quantity]) -> Numeric:
        return has_endpoint_profiles(solution) and solution.status == Status.NON_REGULAR

    def compute_limits(self, solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Array:
        return endpoint_tables.compute_limits(solution, quantities, request)

    def compute_test(self, solution: Solution, quantity: Quantity, value: Numeric, request: InferenceOptions) -> Array:
        return endpoint_tables.compute_test(solution, quantity, value, request)


ENDPOINT_PROFILE = _EndpointProfileMethod()


def has_endpoint_profiles(solution: Solution, *_: object) -> bool:
    """Return whether some group has a non-regular point inside the support."""
    return solution.has_endpoint_profiles and bool(solution.nonregular_parameters)
