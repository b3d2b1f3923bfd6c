"""Formulas give Formulaic's columns, run no code, and drop no row silently. All data are simulated."""

import pickle

import formulaic
import numpy as np
import pandas as pd
import pytest

import wilks


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(3)
    columns = {name: rng.normal(size=90) for name in ("y", "x", "z", "odd name")}
    labels = {"g": rng.choice(list("abc"), 90), "h": rng.choice(list("uv"), 90), "k": rng.integers(1, 4, 90)}
    ordered = pd.Categorical(rng.choice(["low", "mid", "high"], 90), ["low", "mid", "high"])
    return pd.DataFrame({**columns, **labels, "grade": ordered, "on": rng.random(90) < 0.5})


@pytest.mark.parametrize(
    "terms",
    [
        "x * g",
        "0 + g + h + x",
        "g:h",
        "0 + g:h:x",
        "g / x + on",
        "(x + g + h) ** 2",
        "grade + C(k) + 2:z",
        "C(g, contr.treatment('b')) + C(grade, contr.poly) + C(k, contr.sum):x",
        "C(g, levels=['c', 'a', 'b']) + C(k, Helmert)",
        "center(x) + scale(z) + np.exp(`odd name`) + {x * z} + I(x > 1)",
        "poly(x, 3) + bs(z, df=4)",
        "cr(x, df=4) - 1",
        "poly(x, 2, raw=True):h",
    ],
)
def test_columns_match_formulaic(table, terms):
    fit = pickle.loads(pickle.dumps(wilks.fit(f"y ~ {terms}", "normal", data=table)))
    design = formulaic.model_matrix(terms, table)
    coefficients = np.linalg.lstsq(design.to_numpy(float), table.y)[0]
    assert fit.names == (*design.columns, "sigma")
    np.testing.assert_allclose(list(fit.estimates.values())[:-1], coefficients, atol=1e-8)
    # Levels and transforms come from the fit's rows, not from the few new ones.
    np.testing.assert_allclose(fit.predict(table[5:7]).value, design.to_numpy(float)[5:7] @ coefficients, atol=1e-8)


def test_a_dot_is_every_column_not_otherwise_used(table):
    assert wilks.fit("y ~ .", "normal", data=table[["y", "x", "k"]], counts="k").names == ("Intercept", "x", "sigma")


def test_a_transformed_response(table):
    data = table.assign(life=np.exp(table.y).where(table.index != 4))
    fit = wilks.fit("log(life) ~ x", "normal", data=data)
    assert fit.estimates == pytest.approx(wilks.fit("life ~ x", "lognormal", data=data).estimates)
    assert fit.dropped == 1
    assert wilks.fit("I(h == 'u') ~ 1", "bernoulli", data=table).predict().value[0] == pytest.approx(
        (table.h == "u").mean()
    )


@pytest.mark.parametrize(
    "term",
    [
        "open('marker', 'w')",
        "{x.tofile('marker')}",
        "np.save('marker', x)",
        "I(x.__class__)",
        "{(lambda: x)()}",
        "{[v for v in x]}",
        "np.log(x, out=z)",
        "np.log(x, z)",
        "center(x, _state=1)",
        "I(x + 9**9**9**9)",
        "poly(x, 10000000)",
        "*".join(f"I(x + {i})" for i in range(40)),
        "(x + z) ** 1000",
        "I(" + "-" * 300 + "x)",
        "x +",
        "x | z",
        "I(g + 1)",
    ],
)
def test_only_known_expressions_are_computed(table, term, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(wilks.DataError):
        wilks.fit(f"y ~ {term}", "normal", data=table)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("formula", ["y ~ log(x)", "log(x) ~ y"])
def test_a_transform_that_fails_names_its_row(table, formula):
    with pytest.raises(wilks.DataError, match=rf"log\(x\).* at index {np.argmax(table.x < 0)}\b"):
        wilks.fit(formula, "normal", data=table)


def test_an_unseen_level_raises(table):
    fit = wilks.fit("y ~ g", "normal", data=table)
    with pytest.raises(wilks.DataError, match=r"'d' at index 1.*a, b, c"):
        fit.predict({"g": ["a", "d"]})
    with pytest.raises(wilks.DataError, match="'d'"):
        fit.interval("mean()", at={"g": "d"})


def test_an_identifier_is_refused():
    data = {"y": np.arange(6000.0), "serial": [f"s{i}" for i in range(6000)]}
    with pytest.raises(wilks.DataError, match=r"6,000 columns.*serial"):
        wilks.fit("y ~ serial", "normal", data=data)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("x + g + z + I(x - 2 * z)", r"I\(x - 2 \* z\) is a linear combination of x, z,"),
        ("x + I(1e9 + 1e3 * x)", "of x, Intercept"),
        ("x + I(0 * x + 0.1)", "0.1 in every row"),
        ("g + I(g == 'b')", r"of g\[T.b\],"),
    ],
)
def test_collinear_columns_are_named(table, terms, message):
    with pytest.raises(wilks.NotIdentifiableError, match=message):
        wilks.fit(f"y ~ {terms}", "normal", data=table)


def test_covariates_named_like_parameters(table):
    fit = wilks.fit("I(exp(y)) ~ scale", "weibull", data=table.assign(scale=table.x))
    expected = wilks.fit("I(exp(y)) ~ x", "weibull", data=table)
    assert tuple(fit.interval("scale", method="profile")) == pytest.approx(
        tuple(expected.interval("x", method="profile"))
    )
    with pytest.raises(wilks.DataError, match=r"I\(sigma\)"):
        wilks.fit("y ~ sigma", "normal", data=table.assign(sigma=table.x))


@pytest.mark.parametrize(
    ("term", "name"),
    [
        ("exp(`x`)", "x"),
        ("I(`lambda` * 2)", "lambda"),
        ("I(`odd name` * `odd n`)", "odd n"),
        ("I(`u` * (h == 'u'))", "u"),
    ],
)
def test_name_in_backticks_may_occur_inside_other_text(table, term, name):
    fit = wilks.fit(f"y ~ {term}", "normal", data=table.assign(**{name: table.z}))
    expected = wilks.fit(f"y ~ {term.replace(f'`{name}`', 'z')}", "normal", data=table)
    assert fit.names[1] == term
    assert list(fit.estimates.values()) == pytest.approx(list(expected.estimates.values()))


def test_a_dot_omits_a_response_in_backticks(table):
    assert wilks.fit("exp(`x`) ~ .", "normal", data=table[["x", "z"]]).names == ("Intercept", "z", "sigma")
