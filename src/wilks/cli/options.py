"""The groups of options that several commands share."""

from __future__ import annotations

from argparse import ArgumentParser
from typing import Any

_FAMILY_HELP = "see `wilks info`; also 'mixture(normal,normal)' and the like"
_LINK_HELP = "of a regression: identity, log, logit, probit, cloglog or inverse"
_PREDICTOR_HELP = "covariates for a further parameter: sigma~load"
_OFFSET_HELP = 'an offset on the link scale, such as "log(years)"'


def add_fit_arguments(parser: ArgumentParser, selects_family: bool) -> None:
    """Add the arguments that describe a fit, which several commands share."""
    add_input_arguments(parser, response_count=None if selects_family else "?")
    add = parser.add_argument_group("model").add_argument
    selection_help = "; without it, the best by AICc is chosen" if selects_family else ""
    add("-f", "--family", metavar="NAME", help=_FAMILY_HELP + selection_help)
    if selects_family:
        add_discreteness_options(add)
    add("--estimator", metavar="NAME", help="mle (the default), moments, spacing, firth or reml")
    add("--quadrature-points", type=int, metavar="K", help="nodes per random effect; 1 is Laplace's approximation")
    add_assignment_option(add, "--fixed", "a known parameter, such as shape=2, or its column: sigma=error")
    add_assignment_option(add, "--coefficients", "a coefficient of a nonlinear formula, with its starting value")
    add_assignment_option(add, "--start", "a starting value; rarely needed")
    add("--predictor", metavar="NAME~TERMS", action="append", help=_PREDICTOR_HELP)
    add("--threshold", type=float, metavar="U", help="fit peaks over U, with the family for the excesses")
    add("--rows-per-period", type=float, metavar="N", help="with --threshold, rows per unit of return_level(T)")
    add("--link", help=_LINK_HELP)
    add("--covariance", metavar="KIND", help="model (the default) or sandwich")
    add = add_observation_options(parser)
    add("--cause", metavar="COL", help="with competing_risks, each failure's component, from 1; empty if unknown")
    add("--weights", metavar="COL", help="sampling weights")
    add("--cluster", metavar="COL", help="cluster labels, for sandwich standard errors")


def add_input_arguments(parser: ArgumentParser, response_count: Any = None) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="CSV, TSV, Parquet or xlsx; a directory of CSV or Parquet; - for standard input")
    help_text = 'a column, or a formula such as "hours ~ load + site"'
    add("response", metavar="COLUMN_OR_FORMULA", nargs=response_count, help=help_text)


def add_observation_options(parser: ArgumentParser) -> Any:
    """Add the options that name the columns of censoring, truncation and weights. Return their `add_argument`."""
    add = parser.add_argument_group("observations").add_argument
    add("--event", metavar="COL", help="1, true or yes if observed, else right-censored; or \"state == 'F'\"")
    add("--upper", metavar="COL", help="the value lies between COLUMN and this column; an empty cell means unbounded")
    add("--truncate", metavar=("LOWER", "UPPER"), nargs=2, help="truncation limits: numbers, columns or none")
    add("--trials", metavar="COL", help="binomial trials: a number, a column or an expression")
    add("--counts", metavar="COL", help="frequency weights")
    add("--offset", metavar="COL", help=_OFFSET_HELP)
    add("--by", metavar="COL", help="one fit for each label in this column")
    add("--missing", metavar="HOW", help="drop (the default) rows with missing values and count them, or raise")
    return add


def add_discreteness_options(add: Any) -> None:
    add("--discrete", action="store_const", const=True, help="rank only families of counts")
    add("--continuous", dest="discrete", action="store_const", const=False, help="rank only continuous families")


def add_model_arguments(parser: ArgumentParser) -> Any:
    """Add the family and the true values of a study. Return the `add_argument` of their options."""
    parser.add_argument("family", metavar="FAMILY", help=_FAMILY_HELP)
    parser.add_argument("values", metavar="NAME=VALUE", nargs="*", help="the true value of each parameter")
    add = parser.add_argument_group("model").add_argument
    add_assignment_option(add, "--fixed", "a known parameter, such as shape=2")
    add("--trials", metavar="N", type=int, help="binomial trials")
    return add


def add_design_options(parser: ArgumentParser) -> None:
    """Add the options that describe the samples of a planned study."""
    add = parser.add_argument_group("test and design").add_argument
    add("--value", metavar="V", type=float, help="the target's value under the null hypothesis (0)")
    add("--alternative", metavar="SIDE", help="two-sided (the default), less or greater")
    add("--formula", metavar="~TERMS", help='the covariates, such as "~ arm + dose"')
    add("--predictor", metavar="NAME~TERMS", action="append", help=_PREDICTOR_HELP)
    add("--data", metavar="FILE", help="the rows of covariates, which are recycled")
    add("--censor-at", metavar="T", help="the time of right censoring: a number or a column of --data")
    add("--offset", metavar="COL", help=_OFFSET_HELP)
    add("--link", help=_LINK_HELP)
    add_assignment_option(add, "--at", "a covariate's value for the target")


def add_interval_options(
    parser: ArgumentParser, target_help: str = "may be repeated; the default is every parameter", is_basic: bool = False
) -> Any:
    """Add the options that choose the targets and their intervals. Return their `add_argument`."""
    add = parser.add_argument_group("intervals").add_argument
    add("-t", "--target", metavar="EXPR", action="append", help=target_help)
    methods = "exact, rstar, sparse, quasi, profile, score, wald, jackknife or bootstrap"
    add("--method", metavar="M", help=f"auto (the default), {methods}")
    add("--level", metavar="L", type=float, help="the confidence level (0.95)")
    if not is_basic:
        add("--side", help="both (the default), or lower or upper for one bound")
        add("--wald-link", metavar="LINK", help="the scale of a Wald interval: log, logit or natural")
        add("--information", metavar="KIND", help="observed (the default) or expected, for a Wald interval")
    add("--seed", dest="rng", metavar="N", type=int, help="for simulation")
    return add


def add_reader_options(parser: ArgumentParser) -> None:
    """Add the options that resolve ambiguities in a file."""
    add = parser.add_argument_group("reading the file").add_argument
    add("--encoding", metavar="NAME", help="of a text file, if not UTF-8, UTF-16 or Windows-1252")
    add("--sheet", metavar="NAME", help="of a workbook in which several sheets have the columns")
    add("--decimal", metavar="MARK", help='"." or ",", if a number such as 1,234 is ambiguous')
    add("--keep-totals", action="store_const", const=True, help="treat rows that look like totals as observations")


def add_output_options(parser: ArgumentParser, csv: str | None = None) -> Any:
    """Add --json, --output, and --csv if it has the help text `csv`. Return their `add_argument`."""
    group = parser.add_argument_group("output")
    formats = group.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print strict JSON")
    if csv:
        formats.add_argument("--csv", action="store_true", help=csv)
    group.add_argument("-o", "--output", metavar="FILE", help="write to this file in place of standard output")
    return group.add_argument


def add_assignment_option(add: Any, option: str, help_text: str) -> None:
    add(option, metavar="NAME=VALUE", action="append", default=[], help=f"{help_text}; may be repeated")
