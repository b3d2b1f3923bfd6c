"""`JointSpecification`: which parameters of several models are one parameter, and what each is called."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wilks.errors import DataError, format_list, make_unknown_name_error
from wilks.families.ranges import Range
from wilks.models.parametrization import ParameterSpace
from wilks.models.solution import Solution, Specification

SharedParameters = Sequence[str] | Mapping[str, Sequence[str]]
"""Names that several models have; or for each joint name, the prefixed names that it replaces."""


@dataclass(eq=False)
class JointSpecification:
    """The `Specification` of a sum of likelihoods."""

    components: Mapping[str, Specification]
    joint_names: Mapping[str, Mapping[str, str]]
    """For each component's label, the joint name of each of its parameters."""
    space: ParameterSpace
    estimator: str = "mle"
    start: Mapping[str, float] | None = None
    use_sandwich: bool = False


def build_joint_specification(solutions: Mapping[str, Solution], shared: SharedParameters) -> JointSpecification:
    """Name the parameters of `solutions`, or raise DataError if those in `shared` cannot be shared."""
    prefixed = [(f"{label}_{name}", (label, name)) for label, each in solutions.items() for name in each.model.names]
    sources = dict(prefixed)
    if not isinstance(shared, Mapping):
        own_names = dict.fromkeys(name for _, name in sources.values())
        if unknown := [name for name in shared if name not in own_names]:
            raise make_unknown_name_error("free parameter in shared", unknown[0], own_names)
        shared = {name: [key for key, source in sources.items() if source[1] == name] for name in shared}
    replacements = [(key, name) for name, keys in shared.items() for key in _validate_shared(name, keys, sources)]
    renamed = dict(replacements)
    names = [key for key, _ in prefixed if key not in renamed] + list(shared)
    if repeated := [key for key, count in Counter([*names, *(key for key, _ in replacements)]).items() if count > 1]:
        raise DataError(f"{repeated[0]!r} would name two parameters. Choose other labels or names in shared=.")
    joint_names: dict[str, dict[str, str]] = {label: {} for label in solutions}
    ranges: dict[str, Range] = {}
    for key, (label, name) in prefixed:
        joint_names[label][name] = joint_name = renamed.get(key, key)
        bounds = solutions[label].model.ranges[name]
        if ranges.setdefault(joint_name, bounds) != bounds:
            raise DataError(
                f"{joint_name} cannot be shared: its range is {ranges[joint_name]}, but {bounds} in {label}."
            )
    specifications = {label: solution.specification for label, solution in solutions.items()}
    return JointSpecification(specifications, joint_names, ParameterSpace({name: ranges[name] for name in names}, ()))


def _validate_shared(name: str, keys: Sequence[str], sources: Mapping[str, tuple[str, str]]) -> Sequence[str]:
    """Return `keys`, the prefixed names that `name` replaces, if there are at least two and all exist."""
    keys = [keys] if isinstance(keys, str) else keys
    if unknown := [key for key in keys if key not in sources]:
        raise make_unknown_name_error("free parameter in shared", unknown[0], sources)
    if len(keys) < 2:
        raise DataError(
            f"{name} cannot be shared, since it refers only to {format_list(keys) or 'nothing'}. To share parameters "
            'with different names, give a dict such as shared={"rate": ["signal_rate_2", "control_rate"]}.'
        )
    return keys
