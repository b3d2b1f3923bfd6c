"""`SupportsTilting`: a solution whose likelihood has kinks, and whose profile score can be inverted exactly."""

from __future__ import annotations

from abc import ABC, abstractmethod

from wilks.numerics.arrays import Array


class SupportsTilting(ABC):
    """A `Solution` of a regression in which the main linear predictor moves a kink."""

    @abstractmethod
    def adjust_gradient(self, gradient: Array) -> Array:
        """Return the vector whose influence under the model's information is that of `gradient` under the data's."""

    @abstractmethod
    def compute_sign_error(self, gradient: Array, direction: Array) -> Array:
        """Return the sd of the score along a target's `direction`, if it is a sum of independent signs, or else NaN."""

    @abstractmethod
    def compute_tilted_step(self, tilt: Array, step: Array) -> Array:
        """Return the step to the maximum of the log-likelihood plus `tilt` @ point, or NaN where there is none.

        Only the main predictor's coordinates are searched. The others keep those of `step`, which is the start.
        """
