"""Which of a formula's blocks of columns stay sparse, and the limits on their sizes."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from wilks.data.designs.formula import MAX_COLUMNS, CodedTerm, Term
from wilks.data.expressions import Expression
from wilks.errors import DataError

MIN_WIDE_LEVELS = 40
"""From this many levels, a fit and its intervals are faster from level codes than from indicator columns."""
MAX_LEVELS = 100_000
"""The most levels of the widest factor. Each has a name, an estimate and a standard error."""


def select_wide_blocks(
    blocks: Sequence[tuple[CodedTerm, Term]],
    widths: Sequence[int],
    indicator_factors: Collection[Expression],
    omits_intercept: bool,
) -> tuple[tuple[int, ...], int | None]:
    """Return the indices of the wide main effects, widest first, and of the block whose columns sum to 1."""
    main_effects = [
        index
        for index, (block, term) in enumerate(blocks)
        if term.scale == 1 and len(block) <= 1 and all(factor in indicator_factors for factor, _ in block)
    ]
    constant = next((index for index in main_effects if not any(reduced for _, reduced in blocks[index][0])), None)
    level_counts = {index: widths[index] + (index != constant) for index in main_effects}
    spans_constant = constant is not None or omits_intercept
    wide = [index for index in main_effects if level_counts[index] >= MIN_WIDE_LEVELS and spans_constant]
    return tuple(sorted(wide, key=lambda index: -level_counts[index])), constant


def validate_widths(blocks: Sequence[tuple[CodedTerm, Term]], widths: Sequence[int], wide: Sequence[int]) -> None:
    """Raise DataError if the widest factor, or the other columns together, exceed their limit."""
    others = dict(enumerate(widths))
    if wide:
        ((factor, reduced),), width = blocks[wide[0]][0], others.pop(wide[0])
        if width + reduced > MAX_LEVELS:
            raise DataError(
                f"{factor.text} has {width + reduced:,} levels; the limit is {MAX_LEVELS:,}. If it is an identifier, "
                "remove it, or use it as by= or cluster=."
            )
    if sum(others.values()) > MAX_COLUMNS:
        index = max(others, key=others.__getitem__)
        widest = ":".join(factor.text for factor, _ in blocks[index][0])
        besides = f" besides the levels of {blocks[wide[0]][0][0][0].text}" if wide else ""
        raise DataError(
            f"The formula gives {sum(others.values()):,} columns{besides}, {others[index]:,} of them for {widest}; the "
            f"limit is {MAX_COLUMNS:,}. If that is an identifier, remove it, or use it as by= or cluster=."
        )
