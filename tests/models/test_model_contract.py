"""The contract of `Model` and its capabilities. To test a new model, add one line to `MODELS`."""

import importlib
import math
import pickle
import pkgutil
from functools import cache

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import wilks
from wilks.estimation.generating_model import GeneratingModel
from wilks.families.ranges import REAL, Range
from wilks.models.base import Model
from wilks.models.capabilities import (
    SupportsCovariates,
    SupportsRandomEffects,
    SupportsRows,
    SupportsScores,
    SupportsSimulation,
    get_conditional_model,
)
from wilks.models.regression.ordered_cuts import OrderedCutsLikelihood
from wilks.models.search import find_local_maximum
from wilks.models.solution import Solution
from wilks.models.target import Target
from wilks.optimize.objective import ObjectiveEvaluation
from wilks.symbolic.graph import make_symbol

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # The public functions set NumPy's error state.

RNG = np.random.default_rng(5)
X = RNG.normal(size=60)
Y, LABELS = RNG.weibull(2, 60) * np.exp(0.3 * X), np.arange(60) % 2
TABLE = {"x": X, "y": Y, "count": RNG.poisson(np.exp(1 + 0.3 * X)), "label": LABELS}
UNITS = np.arange(60) // 4
CLUSTERED_TABLE = {"x": X, "unit": UNITS, "count": RNG.poisson(np.exp(1 + 0.3 * X + np.sin(UNITS)))}
LEVEL_TABLE = {"x": X, "unit": UNITS, "y": X + np.sin(UNITS) + np.log(Y)}
BIMODAL = np.concatenate([X, 8 + np.log(Y)])
NORMAL_ARGUMENTS = {"mu": 0, "sigma": 1}, {"sigma": (0, math.inf)}


def compute_normal_loglik(values, mu, sigma):
    return np.sum(-0.5 * ((values - mu) / sigma) ** 2 - np.log(sigma))


def compute_untraceable_loglik(values, mu, sigma):
    return compute_normal_loglik(values, float(mu), float(sigma))


def simulate_normal(rng, mu, sigma):
    return rng.normal(mu, sigma, len(X))


class MinimalModel(Model):
    """Only the abstract members: two normal means with unit variance, whose coordinates are the parameters."""

    name, names, fixed_parameters, max_step = "minimal", ("a", "b"), {}, np.full((2, 1), np.inf)
    ranges = dict.fromkeys(names, Range(*REAL))

    def __init__(self, means):
        self.means = means

    @property
    def observation_counts(self):
        return np.ones(self.means.shape[1], dtype=int)

    def __call__(self, point, groups):
        residuals = self.means[:, groups] - point
        information = np.eye(2)[..., None].repeat(len(groups), 2)
        return ObjectiveEvaluation.from_components(-0.5 * (residuals**2).sum(0), residuals, information)

    def select_groups(self, groups):
        return MinimalModel(self.means[:, groups])

    def compute_parameters(self, point):
        return point, np.eye(2)[..., None].repeat(point.shape[1], 2)

    def compute_coordinates(self, values):
        return np.array([[values[name]] for name in self.names]) + 0 * self.means

    def compile_target(self, expr, at=None):
        return Target(expr, (), np.empty((0, self.group_count)), self.names)


class MinimalSpecification:
    estimator, start, use_sandwich = "mle", None, False


def fit_minimal_model():
    return wilks.Fit(
        find_local_maximum(MinimalSpecification(), MinimalModel(np.array([[1.0], [2.0]])), np.zeros((2, 1)))
    )


def fit_wide_model():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("wilks.data.designs.wide_blocks.MIN_WIDE_LEVELS", 10)
        return wilks.fit("count ~ x + C(unit)", "poisson", data=CLUSTERED_TABLE | {"count": TABLE["count"] + 1})


def fit_ordered_cuts():
    """Return this model at a regular maximum, as the suite assumes. `fit` selects it only where a level is empty."""
    solution = get_fit("ordinal").solution
    model = OrderedCutsLikelihood(solution.model.regression, solution.model.dataset, solution.model.reference_values)
    return wilks.Fit(find_local_maximum(solution.specification, model, solution.point))


MODELS = {
    "minimal": fit_minimal_model,
    "independent": lambda: wilks.fit(Y, "gamma"),
    "grouped": lambda: wilks.fit(Y, "weibull", by=LABELS),
    "censored": lambda: wilks.fit(np.minimum(Y, 1.2), "weibull", event=Y < 1.2),
    "regression": lambda: wilks.fit("y ~ x", "weibull", data=TABLE),
    "grouped regression": lambda: wilks.fit("count ~ x", "poisson", data=TABLE, by="label"),
    "random effects": lambda: wilks.fit("count ~ x + (1|unit)", "poisson", data=CLUSTERED_TABLE),
    "parameter-dependent support": lambda: wilks.fit(stats.genextreme.ppf((np.arange(150) + 0.5) / 150, -0.1), "gev"),
    "range constraint": lambda: wilks.fit(BIMODAL + 20, "gamma", design=np.vander(np.cos(BIMODAL), 2), link="identity"),
    "wide factor": fit_wide_model,
    "nonlinear": lambda: wilks.fit("count ~ a * exp(b * x)", "poisson", data=TABLE, coefficients={"a": 2, "b": 0}),
    "ordinal": lambda: wilks.fit("y ~ x", "ordinal", data={"x": X, "y": np.digitize(Y, [0.6, 1.2])}),
    "ordered cuts": fit_ordered_cuts,
    "mixture": lambda: wilks.fit(BIMODAL, wilks.mixture(["normal", "normal"]), fixed={"sigma_1": 1, "sigma_2": 1}),
    "extended mixture": lambda: wilks.fit(
        BIMODAL, wilks.mixture(["normal", "normal"], extended=True), fixed={"sigma_1": 1, "sigma_2": 1, "mu_1": 0}
    ),
    "normal random effects": lambda: wilks.fit("y ~ x + (1|unit)", "normal", data=LEVEL_TABLE),
    "vector": lambda: wilks.fit(np.column_stack([X, Y]), "multivariate_normal"),
    "joint": lambda: wilks.fit_joint(
        {"a": wilks.fit(Y, "gamma"), "b": wilks.fit(Y[:20] / 9, "beta")}, {"k": ["a_shape", "b_a"]}
    ),
    "traced function": lambda: wilks.fit_likelihood(compute_normal_loglik, *NORMAL_ARGUMENTS, data=X),
    "numerical function": lambda: wilks.fit_likelihood(compute_untraceable_loglik, *NORMAL_ARGUMENTS, data=X),
    "simulator": lambda: wilks.fit_likelihood(
        compute_normal_loglik, *NORMAL_ARGUMENTS, data=X, simulate=simulate_normal
    ),
}


@cache
def get_fit(name):
    return MODELS[name]()


@pytest.fixture(params=MODELS)
def fit(request):
    return get_fit(request.param)


@pytest.fixture
def solution(fit) -> Solution:
    return fit.solution


def get_standard_errors(solution):
    return np.sqrt(np.einsum("iig->ig", solution.covariance))


def differentiate_numerically(function, solution, point):
    """Return central differences of `function`, with the coordinates on the next-to-last axis."""
    steps = 1e-3 * get_standard_errors(solution) * np.eye(len(point))[..., None]
    return np.stack([(function(point + h) - function(point - h)) / (2 * h.sum(0)) for h in steps], axis=-2)


def test_every_public_model_class_is_tested():
    for module in pkgutil.walk_packages(wilks.models.__path__, "wilks.models."):
        importlib.import_module(module.name)
    classes = [Model]
    for base in classes:
        classes += [each for each in base.__subclasses__() if each.__module__.startswith("wilks.")]
    models = [get_fit(name).solution.model for name in MODELS]
    untested = {each.__name__ for each in classes if not any(isinstance(model, each) for model in models)}
    # These are objectives that a search or an interval method builds from another model.
    derived = {
        "ConcentratedLikelihood",
        "LocalLikelihood",
        "RowSumLikelihood",
        "RegressionBarrierObjective",
        "SmoothedRegressionLikelihood",
        "ShiftedLikelihood",
    }
    assert {name for name in untested if name[0] != "_"} <= derived


def test_attributes_are_consistent(solution):
    model = solution.model
    assert isinstance(model, Model)
    assert model.max_step.shape == (len(solution.point), 1)
    assert model.observation_counts.shape == (model.group_count,) == solution.status.shape
    assert tuple(model.ranges) == model.names
    assert not model.fixed_parameters.keys() & set(model.names)
    assert bool(model.covariate_parameters) == isinstance(get_conditional_model(model), SupportsCovariates)
    for name, estimate in zip(model.names, solution.estimates_and_covariance[0], strict=True):
        assert model.ranges[name].contains(estimate).all()


def test_solution_is_a_maximum(solution):
    evaluation = solution.model(solution.point, solution.group_indices)
    assert evaluation.value == approx(solution.loglik)
    assert evaluation.score * get_standard_errors(solution) == approx(0, abs=1e-4)
    assert np.linalg.eigvalsh(evaluation.information.T).min() > 0


def test_derivatives_equal_finite_differences(solution):
    model, groups, errors = solution.model, solution.group_indices, get_standard_errors(solution)
    point = solution.point + 0.5 * errors
    evaluation = model(point, groups)
    score = differentiate_numerically(lambda p: model.compute_loglik(p, groups), solution, point)
    hessian = differentiate_numerically(lambda p: model(p, groups).score, solution, point)
    assert (evaluation.score - score) * errors == approx(0, abs=1e-4)
    assert (evaluation.information + hessian) * errors * errors[:, None] == approx(0, abs=1e-3)


def test_parameters_targets_and_coordinates_agree(solution):
    model, groups = solution.model, solution.group_indices
    point = solution.point + get_standard_errors(solution)
    values, jacobian = model.compute_parameters(point)
    expected = differentiate_numerically(lambda p: model.compute_parameters(p)[0], solution, point)
    assert jacobian == approx(expected, rel=1e-5, abs=1e-7)
    assert model.compute_coordinates(dict(zip(model.names, values[:, 0], strict=True)))[:, 0] == approx(point[:, 0])
    for name, value, gradient in zip(model.names, values, jacobian, strict=True):
        actual = model.compile_target(make_symbol(name)).compute_value_and_gradient(point, groups)
        assert (actual[0], actual[1]) == (approx(value), approx(gradient))


def test_selected_groups_may_be_reordered_and_repeated(solution):
    model, groups = solution.model, np.array([solution.model.group_count - 1, 0, 0])
    points = solution.point[:, groups] + get_standard_errors(solution)[:, groups] * [0.1, 0.2, 0.3]
    selected = model.select_groups(groups)
    assert selected(points, np.arange(3)).packed == approx(model(points, groups).packed)
    assert selected.observation_counts.tolist() == model.observation_counts[groups].tolist()


def test_local_search_returns_to_the_maximum(solution):
    refit = find_local_maximum(solution.specification, solution.model, solution.point + get_standard_errors(solution))
    assert refit.loglik == approx(solution.loglik, abs=1e-7)


def test_pickled_fit_gives_the_same_interval(fit):
    restored = pickle.loads(pickle.dumps(fit))
    expected, actual = (np.array(tuple(each.interval(fit.names[0], method="profile"))) for each in (fit, restored))
    assert actual == approx(expected)


@pytest.mark.parametrize("method", ["wald", "profile", "auto"])
def test_interval_contains_the_estimate_and_agrees_with_its_test(fit, method):
    target, options = f"{fit.names[0]} + {fit.names[1]}", {"method": method, "replicates": 199}
    interval = fit.interval(target, **options)
    assert np.all((interval.lower < interval.estimate) & (interval.estimate < interval.upper))
    limit, estimate = np.ravel(interval.upper)[0], np.ravel(interval.estimate)[0]
    inside, outside = (fit.test(target, limit + k * (limit - estimate), **options).pvalue for k in (-0.01, 0.01))
    assert np.ravel(inside)[0] > 0.05 >= np.ravel(outside)[0]


def test_results_can_be_printed_and_exported(fit):
    text = str(fit.summary(method="wald"))
    assert all(name in text for name in fit.names)
    assert np.ravel(fit.to_dict(method="wald"))[0]["family"] == fit.solution.model.name
    assert np.all(np.isfinite(fit.aic))
    assert fit.information().shape[-2:] == (len(fit.names),) * 2


@pytest.mark.parametrize(
    ("capability", "use_feature"),
    [
        (SupportsScores | SupportsRandomEffects, lambda fit: fit.interval(fit.names[0], method="rstar").upper),
        (SupportsScores, lambda fit: fit.interval(fit.names[0], method="score").upper),
        (SupportsSimulation, lambda fit: fit.interval(fit.names[0], method="bootstrap", replicates=99).upper),
        (SupportsSimulation, lambda fit: fit.coverage(fit.names[0], method="wald", replicates=20).coverage),
    ],
    ids=["rstar", "score", "bootstrap", "coverage"],
)
def test_feature_works_exactly_if_the_model_has_its_capability(fit, capability, use_feature):
    if isinstance(fit.solution.model, capability):
        assert np.isfinite(use_feature(fit)).all()
    else:
        with pytest.raises(wilks.DataError, match=r"distribution of the data|random terms"):
            use_feature(fit)


def test_prediction_needs_scalar_rows(fit):
    if isinstance(model := get_conditional_model(fit.solution.model), SupportsRows) and model.has_scalar_rows:
        assert np.isfinite(fit.predict().value).all()
    else:
        with pytest.raises(wilks.DataError):
            fit.predict()


def list_models(capability):
    return [name for name in MODELS if isinstance(get_fit(name).solution.model, capability)]


@pytest.mark.parametrize("name", list_models(SupportsScores))
def test_score_outer_products_equal_the_observed_score_products(name):
    solution = get_fit(name).solution
    meat, unit_counts = solution.model.sum_score_outer_products(solution.point)
    products = solution.model.build_score_products(solution.point, observed=True)
    assert meat == approx(products.base_products[:, 1:])
    assert products(solution.point, solution.group_indices) == approx(products.base_products)
    assert (solution.model.count_informative_units() <= unit_counts).all()


@pytest.mark.parametrize("name", list_models(SupportsSimulation))
def test_refitted_replicates_satisfy_wilks_theorem(name):
    truth = GeneratingModel.from_solution(get_fit(name).solution, 0)
    refit = truth.fit_replicates(truth.build_simulator().draw_replicates(200, np.random.default_rng(0)))
    values = dict(zip(truth.model.names, truth.model.compute_parameters(truth.point)[0][:, 0], strict=True))
    true_loglik = refit.model.compute_loglik(refit.model.compute_coordinates(values), refit.group_indices)
    assert stats.kstest(2 * (refit.loglik - true_loglik), stats.chi2(len(truth.point)).cdf).pvalue > 0.001
