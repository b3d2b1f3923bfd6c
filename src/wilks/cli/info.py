"""`wilks info`: the properties of a family that follow from its log-density."""

from __future__ import annotations

import textwrap
from argparse import Namespace
from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import Any

import wilks
from wilks.cli.common import format_json, parse_values, write_output
from wilks.cli.family_names import parse_family
from wilks.errors import DataError, WilksError
from wilks.families.family import Family
from wilks.output.formatting import format_assignments, format_exact, format_number
from wilks.output.summary import LINE_WIDTH
from wilks.output.tables import format_text_table
from wilks.symbolic.graph import Expr


def run_info(arguments: Namespace) -> None:
    """Print the properties of one family, or list all families."""
    if arguments.family is None:
        records = [_build_family_record(wilks.family(name)) for name in wilks.list_families()]
        rows = [
            [entry["family"], ", ".join(entry["parameters"]) or "(by the data)", _describe_support(entry)]
            for entry in records
        ]
        text = format_text_table(["family", "parameters", "data"], rows, left_aligned=(0, 1, 2))
        write_output(format_json(records) if arguments.json else text, arguments)
        return
    family = wilks.family(parse_family(arguments.family))
    if _depends_on_data(family) and (arguments.values or arguments.fixed):
        raise DataError(f"The parameters of the {family.name} family depend on the data, so it takes no values here.")
    if arguments.fixed:
        family = family.fix(**parse_values(arguments.fixed))
    record = _build_family_record(family)
    if not _depends_on_data(family):
        record |= _build_theory_record(family, parse_values(arguments.values) or None)
    write_output(format_json(record) if arguments.json else "\n".join(_format_record(record)), arguments)


def _depends_on_data(family: Family) -> bool:
    return family.is_vector or family.traits.has_levels


def _build_family_record(family: Family) -> dict[str, Any]:
    """Return the name, parameters and support of `family`."""
    if _depends_on_data(family):
        return {"family": family.name, "parameters": {}, "vector": family.is_vector}
    return {
        "family": family.name,
        "parameters": family.parameters,
        "fixed": family.fixed_parameters,
        "vector": False,
        "discrete": family.discrete,
        "support": [_format_endpoint(endpoint) for endpoint in family.support],
    }


def _format_endpoint(endpoint: Expr) -> str:
    """Format a support endpoint, abbreviating one that depends on several parameters."""
    return f"f({', '.join(sorted(endpoint.free_names))})" if len(endpoint.free_names) > 1 else repr(endpoint)


def _build_theory_record(family: Family, at: dict[str, float] | None) -> dict[str, Any]:
    """Return the score, information, exponential form and regularity of `family`."""
    regularity, form = family.regularity(at), family.exponential_form()
    record: dict[str, Any] = {
        "log_density": str(family.symbolic_log_density()),
        "score": dict(zip(family.parameters, map(str, family.score()), strict=True)),
        "information": None,
        "exponential_form": form
        and {
            "statistic": list(map(str, form.statistic)),
            "natural": list(map(str, form.natural)),
            "log_partition": str(form.log_partition),
            "log_base": str(form.log_base),
        },
        "regular": regularity.regular,
        "reasons": list(regularity.reasons),
    }
    if regularity.has_information:
        try:
            record["information"] = [list(map(str, row)) for row in family.information().tolist()]
        except WilksError as error:
            record["information_note"] = str(error)
        if at:
            record |= {"values": at, "information_at_values": family.information(at).tolist()}
    return record


def _describe_support(record: dict[str, Any]) -> str:
    if "support" not in record:
        return "a vector in each row" if record["vector"] else "labels"
    return f"{'integers' if record['discrete'] else 'real numbers'} from {' to '.join(record['support'])}"


def _format_record(record: dict[str, Any]) -> Iterator[str]:
    """Yield the text lines for the record of one family."""
    yield f"{record['family']}: {_describe_support(record)}"
    if record["vector"]:
        yield "Its parameters depend on the number of columns. Name those with commas: wilks fit FILE a,b,c"
        return
    if "support" not in record:
        yield "Its parameters depend on the levels of the response."
        return
    names = list(record["parameters"])
    ranges = {name: f"in ({low:g}, {high:g})" for name, (low, high) in record["parameters"].items()}
    fixed = {name: f"= {format_exact(value)}" for name, value in record["fixed"].items()}
    yield from _format_section("Parameters", ranges | fixed)
    yield from _format_section("Log-density", record["log_density"])
    yield from _format_section("Score", record["score"])
    title, pairs = "Fisher information in one observation", list(combinations_with_replacement(range(len(names)), 2))
    if formulas := record["information"]:
        yield from _format_section(title, {f"{names[i]}, {names[j]}": formulas[i][j] for i, j in pairs})
    else:
        yield from _format_section(title, record.get("information_note", "Not defined for all values: see Regularity."))
    if matrix := record.get("information_at_values"):
        values_text = format_assignments(record["values"])
        entries = {f"{names[i]}, {names[j]}": format_number(matrix[i][j], digits=6) for i, j in pairs}
        yield from _format_section(f"Fisher information at {values_text}", entries)
    title = "Exponential form, h(x) exp(eta . T(x) - A)"
    if form := record["exponential_form"]:
        statistic, natural = (", ".join(form[key]) for key in ("statistic", "natural"))
        components = {"T": statistic, "eta": natural, "A": form["log_partition"], "log h": form["log_base"]}
        yield from _format_section(title, components)
    else:
        yield from _format_section(title, "None: this is not an exponential family.")
    conclusion = "Regular: standard asymptotic theory applies." if record["regular"] else "Non-regular."
    yield from _format_section("Regularity", " ".join([conclusion, *record["reasons"]]))


def _format_section(title: str, body: str | dict[str, str]) -> Iterator[str]:
    """Yield a title and an indented paragraph or list of named entries."""
    yield f"\n{title}"
    entries = {"": body} if isinstance(body, str) else {f"{name}  ": text for name, text in body.items()}
    width = max(map(len, entries))
    for name, text in entries.items():
        first, rest = "  " + name.ljust(width), "  " + " " * width
        yield from textwrap.wrap(text, LINE_WIDTH, initial_indent=first, subsequent_indent=rest, break_long_words=False)
