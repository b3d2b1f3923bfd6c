"""The interface through which the output layer reads a fit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import Field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias

from wilks.output.records import Estimate, Interval

if TYPE_CHECKING:
    from wilks.models.solution import Solution
    from wilks.numerics.arrays import Array, Numeric

TargetLike: TypeAlias = str | Callable[..., Any]
TableRow: TypeAlias = TargetLike | Interval
"""A target, or an interval that is already computed, such as a contrast's."""
Targets: TypeAlias = TableRow | Sequence[TableRow] | Mapping[str, TableRow] | None
Covariates: TypeAlias = Mapping[str, Any] | None


class FitLike(Protocol):
    """The members of `wilks.Fit` that summaries, plots and reports use. See that class for their meaning."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    @property
    def solution(self) -> Solution: ...
    @property
    def groups(self) -> Array | None: ...
    @property
    def dropped(self) -> Numeric: ...
    @property
    def unlabelled(self) -> int: ...
    @property
    def call(self) -> Mapping[str, Any] | None: ...
    @property
    def _input_paths(self) -> list[str]: ...
    @property
    def names(self) -> tuple[str, ...]: ...
    @property
    def status(self) -> Any: ...
    @property
    def n(self) -> Numeric: ...
    @property
    def estimates(self) -> Mapping[str, Numeric]: ...
    @property
    def se(self) -> Mapping[str, Numeric]: ...
    @property
    def loglik(self) -> Numeric: ...
    @property
    def aic(self) -> Numeric: ...
    @property
    def bic(self) -> Numeric: ...
    @property
    def notes(self) -> tuple[str, ...]: ...

    def estimate(self, target: TargetLike, at: Covariates = None) -> Estimate: ...

    def intervals(
        self,
        level: float = ...,
        method: str = ...,
        side: str = ...,
        *,
        at: Covariates = None,
        targets: Sequence[TargetLike] | None = None,
    ) -> dict[str, Interval]: ...

    def goodness_of_fit(self, rng: Any = None, replicates: int = ...) -> Any: ...
