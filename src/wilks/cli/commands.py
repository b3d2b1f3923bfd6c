"""The table of commands, each with its options and its help."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from typing import NamedTuple

from wilks.cli import options


class Command(NamedTuple):
    """A command's help line, the function that adds its arguments, and the function that runs it."""

    summary: str
    configure_parser: Callable[[ArgumentParser], None]
    handler: str
    """As "module.function", so that --help and usage errors load no numerical library."""


def _configure_fit_parser(parser: ArgumentParser) -> None:
    parser.epilog = """examples:
  wilks fit examples/bearings.csv life --family weibull --target "quantile(0.1)"
  wilks fit examples/pumps.csv hours --event failed --by site --family weibull --report pumps.html
  wilks fit examples/pumps.csv "hours ~ load + site" --event failed --family weibull --json
  wilks fit examples/bearings.csv life"""
    parser.usage = "wilks fit FILE COLUMN_OR_FORMULA [--family NAME] [options]"
    options.add_fit_arguments(parser, selects_family=True)
    add = options.add_interval_options(parser, "also report this, such as mean() or quantile(0.1); may be repeated")
    options.add_assignment_option(add, "--at", "a covariate's value for the targets of a regression")
    options.add_assignment_option(
        add, "--versus", "compare each target at --at with its value here, averaged over the rows"
    )
    add("--scale", help="of that comparison: difference (the default) or ratio")
    add("--replicates", metavar="N", type=int, help="for the bootstrap")
    options.add_reader_options(parser)
    add = options.add_output_options(parser, csv="print CSV: a row for each group and parameter")
    add("--exponentiate", action="store_const", const=True, help="show coefficients as odds, rate or time ratios")
    add("--report", metavar="OUT.html", help="also write a page with the results, checks and plots")
    add("--save", metavar="OUT.wilks", help="also save the fit, with the columns that it uses, for predict and anova")


def _configure_anova_parser(parser: ArgumentParser) -> None:
    parser.epilog = """examples:
  wilks anova examples/pumps.csv "hours ~ load * site" --event failed --family weibull
  wilks fit examples/pumps.csv "hours ~ load + site" --event failed --family weibull --save pumps.wilks
  wilks anova pumps.wilks"""
    parser.usage = "wilks anova (FILE FORMULA --family NAME | SAVED_FIT) [options]"
    options.add_fit_arguments(parser, selects_family=False)
    add = parser.add_argument_group("tests").add_argument
    add("--method", metavar="M", help="auto (the default), exact, rstar, bootstrap, profile or wald")
    add("--seed", dest="rng", metavar="N", type=int, help="for the bootstrap")
    add("--replicates", metavar="N", type=int, help="for the bootstrap")
    options.add_reader_options(parser)
    options.add_output_options(parser, csv="print CSV: a row for each group and term")


def _configure_predict_parser(parser: ArgumentParser) -> None:
    parser.epilog = """examples:
  wilks fit examples/pumps.csv "hours ~ load + site" --event failed --family weibull --save pumps.wilks
  wilks predict pumps.wilks --at load=1,site=coast --target "quantile(0.1)"
  wilks predict pumps.wilks examples/pumps.csv --method wald --csv"""
    parser.usage = "wilks predict SAVED_FIT [FILE] [options]"
    parser.add_argument("model", metavar="SAVED_FIT", help="a file from `wilks fit --save`")
    parser.add_argument("file", metavar="FILE", nargs="?", help="the new rows; the default is the fitted rows")
    add = parser.add_argument_group("predictions").add_argument
    options.add_assignment_option(add, "--at", "a covariate's value in one new row")
    add("-t", "--target", metavar="EXPR", help="such as quantile(0.1); the default is mean()")
    add("--method", metavar="M", help="auto (the default), or another method of an interval")
    add("--level", metavar="L", type=float, help="the confidence level (0.95)")
    add("--new-observation", action="store_const", const=True, help="add the limits for one new observation")
    options.add_reader_options(parser)
    options.add_output_options(parser, csv="print CSV: a row for each prediction")


def _configure_compare_parser(parser: ArgumentParser) -> None:
    parser.epilog = """examples:
  wilks compare examples/bearings.csv life
  wilks compare examples/pumps.csv hours --event failed --family weibull,lognormal,gamma"""
    parser.usage = "wilks compare FILE COLUMN_OR_FORMULA [options]"
    options.add_input_arguments(parser)
    add = parser.add_argument_group("candidates").add_argument
    add("-f", "--family", "--families", metavar="NAMES", action="append", help="only these, separated by commas")
    options.add_discreteness_options(add)
    options.add_observation_options(parser)
    options.add_reader_options(parser)
    options.add_output_options(parser)


def _configure_coverage_parser(parser: ArgumentParser) -> None:
    parser.epilog = """examples:
  wilks coverage weibull shape=2 scale=100 --n 10 --target "quantile(0.1)" --method wald
  wilks coverage bernoulli p=0.1 --n 10,20,40 --method score"""
    parser.usage = "wilks coverage FAMILY NAME=VALUE... --n N [options]"
    add = options.add_model_arguments(parser)
    add("-n", "--n", metavar="N", type=_parse_sample_sizes, required=True, help="sample sizes, separated by commas")
    add("--estimator", metavar="NAME", help="mle (the default), moments, spacing or firth")
    add = options.add_interval_options(parser)
    add("--prior", help='check a credible interval under this prior, such as jeffreys or "beta(1, 1)"')
    add("--replicates", metavar="N", type=int, help="how many samples to simulate (10000)")
    options.add_output_options(parser)


def _configure_info_parser(parser: ArgumentParser) -> None:
    parser.epilog = """examples:
  wilks info
  wilks info gamma
  wilks info weibull shape=2 scale=100"""
    parser.usage = "wilks info [FAMILY [NAME=VALUE...]] [options]"
    parser.add_argument("family", metavar="FAMILY", nargs="?", help="without it, every family is listed")
    parser.add_argument("values", metavar="NAME=VALUE", nargs="*", help="also give the information at these values")
    options.add_assignment_option(parser.add_argument, "--fixed", "a known parameter, such as shape=2")
    options.add_output_options(parser)


def _configure_plan_parser(parser: ArgumentParser) -> None:
    parser.epilog = """examples:
  wilks plan normal mu=0 sigma=2 --target mu --half-width 0.5
  wilks plan weibull shape=2 scale=100 --target "quantile(0.1)" --n 30
  wilks plan bernoulli p=0.7 --target p --value 0.5 --power 0.8
  wilks plan weibull --fixed shape=2 --target "survival(1000)" --value 0.9 --failures 0 --censor-at 2000"""
    parser.usage = "wilks plan FAMILY NAME=VALUE... (--half-width H | --power P | --failures R | --n N) [options]"
    options.add_model_arguments(parser)
    group = parser.add_argument_group("objective")
    add = group.add_mutually_exclusive_group(required=True).add_argument
    add("--half-width", metavar="H", type=float, help="find the smallest n whose interval has this expected half-width")
    add("--power", metavar="P", type=float, help="find the smallest n at which the test of --value has this power")
    add("--failures", metavar="R", type=int, help="find the n that demonstrates --value if at most R units fail")
    add("-n", "--n", metavar="N", type=int, help="compute the Cramer-Rao bound at this sample size")
    options.add_design_options(parser)
    add = options.add_interval_options(parser, is_basic=True)
    add("--replicates", metavar="N", type=int, help="how many samples to simulate at each n")
    options.add_output_options(parser)


def _configure_power_parser(parser: ArgumentParser) -> None:
    parser.epilog = """examples:
  wilks power bernoulli p=0.7 --n 30 --target p --value 0.5 --alternative greater"""
    parser.usage = "wilks power FAMILY NAME=VALUE... --n N [options]"
    add = options.add_model_arguments(parser)
    add("-n", "--n", metavar="N", type=int, required=True, help="the total number of rows")
    options.add_design_options(parser)
    add = options.add_interval_options(parser, is_basic=True)
    add("--replicates", metavar="N", type=int, help="how many samples to simulate (10000)")
    options.add_output_options(parser)


def _parse_sample_sizes(text: str) -> list[int]:
    try:
        return [int(size) for size in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not an integer or a comma-separated list of integers") from None


COMMANDS = {
    "fit": Command(
        "fit a family or a regression to a column of a file, with intervals", _configure_fit_parser, "fits.run_fit"
    ),
    "anova": Command("test each term of a regression", _configure_anova_parser, "fits.run_anova"),
    "predict": Command(
        "evaluate a saved fit at new rows, with intervals", _configure_predict_parser, "predictions.run_predict"
    ),
    "compare": Command("rank candidate families for a column by AICc", _configure_compare_parser, "fits.run_compare"),
    "coverage": Command(
        "compute the coverage probability of an interval", _configure_coverage_parser, "studies.run_coverage"
    ),
    "info": Command(
        "show a family's density, score, information and regularity", _configure_info_parser, "info.run_info"
    ),
    "plan": Command(
        "find the sample size for a precision, a power or a demonstration test",
        _configure_plan_parser,
        "studies.run_plan",
    ),
    "power": Command("compute the power of a test", _configure_power_parser, "studies.run_power"),
}
