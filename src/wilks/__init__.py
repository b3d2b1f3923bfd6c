"""Likelihood inference: fit any family from its log-density, with intervals that cover."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wilks.api.combinators import competing_risks as competing_risks
    from wilks.api.combinators import cure as cure
    from wilks.api.combinators import mixture as mixture
    from wilks.api.combinators import zero_inflated as zero_inflated
    from wilks.api.compare import compare as compare
    from wilks.api.comparison import Comparison as Comparison
    from wilks.api.coverage import Coverage as Coverage
    from wilks.api.coverage import coverage as coverage
    from wilks.api.custom_likelihood import fit_likelihood as fit_likelihood
    from wilks.api.efficiency import Efficiency as Efficiency
    from wilks.api.efficiency import crlb as crlb
    from wilks.api.efficiency import efficiency as efficiency
    from wilks.api.fitting import between as between
    from wilks.api.fitting import fit as fit
    from wilks.api.forecast import Forecast as Forecast
    from wilks.api.goodness_of_fit import GoodnessOfFit as GoodnessOfFit
    from wilks.api.joint_fit import fit_joint as fit_joint
    from wilks.api.joint_tests import Anova as Anova
    from wilks.api.joint_tests import JointTest as JointTest
    from wilks.api.likelihood_ratio import LikelihoodRatioTest as LikelihoodRatioTest
    from wilks.api.likelihood_ratio import lr_test as lr_test
    from wilks.api.loading import load as load
    from wilks.api.posterior import Posterior as Posterior
    from wilks.api.power import Power as Power
    from wilks.api.power import power as power
    from wilks.api.prediction import Prediction as Prediction
    from wilks.api.result import Fit as Fit
    from wilks.api.sample_size import sample_size as sample_size
    from wilks.api.sampling_distribution import SamplingDistribution as SamplingDistribution
    from wilks.api.sampling_distribution import sampling_distribution as sampling_distribution
    from wilks.errors import ConvergenceError as ConvergenceError
    from wilks.errors import DataError as DataError
    from wilks.errors import NoMaximumError as NoMaximumError
    from wilks.errors import NonRegularError as NonRegularError
    from wilks.errors import NotIdentifiableError as NotIdentifiableError
    from wilks.errors import WilksError as WilksError
    from wilks.errors import WilksWarning as WilksWarning
    from wilks.families.exponential import ExponentialFamily as ExponentialFamily
    from wilks.families.family import Family as Family
    from wilks.families.resolve import family as family
    from wilks.families.resolve import list_families as list_families
    from wilks.families.shortcuts import Shortcuts as Shortcuts
    from wilks.models.simulation.replicates import on_cluster as on_cluster
    from wilks.numerics.threads import set_threads as set_threads
    from wilks.output.records import Estimate as Estimate
    from wilks.output.records import HypothesisTest as HypothesisTest
    from wilks.output.records import Interval as Interval

__version__ = "0.2.2"

# Names are imported on first use, so that `wilks --help` loads no numerical library.
_NAMES_BY_MODULE = {
    "api.posterior": ("Posterior",),
    "api.combinators": ("competing_risks", "cure", "mixture", "zero_inflated"),
    "api.compare": ("compare",),
    "api.comparison": ("Comparison",),
    "api.joint_tests": ("Anova", "JointTest"),
    "api.forecast": ("Forecast",),
    "api.loading": ("load",),
    "api.power": ("Power", "power"),
    "api.joint_fit": ("fit_joint",),
    "api.likelihood_ratio": ("LikelihoodRatioTest", "lr_test"),
    "api.custom_likelihood": ("fit_likelihood",),
    "errors": (
        "ConvergenceError",
        "DataError",
        "NoMaximumError",
        "NonRegularError",
        "NotIdentifiableError",
        "WilksError",
        "WilksWarning",
    ),
    "models.simulation.replicates": ("on_cluster",),
    "families.exponential": ("ExponentialFamily",),
    "families.family": ("Family",),
    "families.resolve": ("family", "list_families"),
    "families.shortcuts": ("Shortcuts",),
    "api.goodness_of_fit": ("GoodnessOfFit",),
    "api.fitting": ("between", "fit"),
    "api.coverage": ("Coverage", "coverage"),
    "api.efficiency": ("Efficiency", "crlb", "efficiency"),
    "api.sample_size": ("sample_size",),
    "api.sampling_distribution": ("SamplingDistribution", "sampling_distribution"),
    "api.prediction": ("Prediction",),
    "output.records": ("Estimate", "HypothesisTest", "Interval"),
    "api.result": ("Fit",),
    "numerics.threads": ("set_threads",),
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'wilks' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"wilks.{_MODULE_BY_NAME[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
