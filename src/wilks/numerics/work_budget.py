"""A bound on optional work, such as tracing the profiles of a weakly identified fit for a plot.

It counts operations, not time, so that results are reproducible.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from wilks.errors import ConvergenceError

ACTIVE_BUDGET: ContextVar[WorkBudget | None] = ContextVar("budget", default=None)


@dataclass
class WorkBudget:
    """The operations that remain. Whatever is charged to it is also charged to the budget within which it was made."""

    remaining_operations: float
    call_cost: float = 1.0
    problem_cost: float = 0.0
    """An evaluation of the objective costs `call_cost`, plus this for each of its problems."""
    parent: WorkBudget | None = field(default_factory=ACTIVE_BUDGET.get)

    def charge_operations(self, operation_count: float) -> None:
        """Deduct `operation_count`, and raise ConvergenceError if that exhausts this budget or an enclosing one."""
        self.remaining_operations -= operation_count
        if self.parent:
            self.parent.charge_operations(operation_count)
        if self.remaining_operations < 0:
            raise ConvergenceError("The profile likelihood takes too long to trace: it is far from quadratic.")

    def charge_evaluation(self, problem_count: int) -> None:
        """Deduct one evaluation of the objective."""
        self.charge_operations(self.call_cost + self.problem_cost * problem_count)

    @contextmanager
    def limit_work(self) -> Iterator[None]:
        """Charge this budget for the constrained maximizations in a `with` block."""
        token = ACTIVE_BUDGET.set(self)
        try:
            yield
        finally:
            ACTIVE_BUDGET.reset(token)
