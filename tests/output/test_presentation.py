"""Summaries, JSON and tidy tables."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import wilks
from wilks.output import presentation

X = np.random.default_rng(1).normal(10, 2, 30)
UNSAFE_LABELS = ["=1+1", "\x1b[2Jred", 'say "a", b\nc', "<b>$x$</b>", "@home"]


def test_summary_has_t_interval_and_metadata():
    low, high = stats.t.interval(0.9, 29, X.mean(), stats.sem(X))
    line = next(line for line in wilks.fit(X, "normal").summary(level=0.9).splitlines() if line.startswith("mu"))
    assert line.split() == ["mu", *(f"{v:#.4g}" for v in (X.mean(), X.std() / 30**0.5, low, high)), "exact"]

    table = {"t": [*X, np.nan], "seen": [*(X < 12), True], "times": [2] * 31}
    text = str(wilks.fit("t", "normal", data=table, event="seen", counts="times", fixed={"sigma": 2.5}))
    assert f"60 observations: {2 * (X >= 12).sum()} right-censored" in text
    assert "Fixed: sigma = 2.5" in text
    assert "missing values" in text


def test_missing_interval_is_note_but_invalid_option_raises():
    fit = wilks.fit(3 * (1 + np.random.default_rng(2).pareto(2, 40)), "pareto")
    record = fit.to_dict(method="wald")
    assert record["parameters"]["shape"]["method"] == "wald"
    assert record["parameters"]["scale"] | {"estimate": None} == dict.fromkeys(record["parameters"]["scale"])
    assert "No interval for scale" in fit.summary(method="wald")
    for options in ({"method": "wlad"}, {"level": 95}, {"targets": ["nothing"]}, {"levle": 0.9}, {"max_groups": 0}):
        with pytest.raises(wilks.DataError):
            fit.summary(**options)


def test_json_is_strict():
    record = json.loads(
        json.dumps(wilks.fit([0] * 10, "poisson").to_dict(["log(rate)"], side="upper"), allow_nan=False)
    )
    assert (record["family"], record["n"], record["dropped"], record["status"]) == ("poisson", 10, 0, "boundary")
    assert record["parameters"]["rate"]["se"] is None
    assert record["parameters"]["rate"]["upper"] == pytest.approx(-np.log(0.05) / 10)
    assert record["targets"]["log(rate)"]["estimate"] == "-inf"


def test_groups_keep_their_rows_and_statuses():
    table = {"x": [1, 2, 4, np.nan, 3, 3, 3], "g": np.array([7, 7, 7, 7, 9, 9, 9])}
    with pytest.warns(wilks.WilksWarning):
        fit = wilks.fit("x", "normal", data=table, by="g")
    fitted, failed = json.loads(json.dumps(fit.to_dict(), allow_nan=False))
    assert (fitted["group"], fitted["dropped"], fitted["n"], failed["dropped"]) == (7, 1, 3, 0)
    assert (failed["status"], failed["loglik"], failed["parameters"]["mu"]["estimate"]) == ("no_maximum", None, None)
    frame = fit.to_frame("mu + sigma")
    assert frame["group"].tolist() == [7, 7, 7, 9, 9, 9]
    assert frame["target"].tolist() == ["mu", "sigma", "mu + sigma"] * 2
    assert frame["estimate"][:2].tolist() == pytest.approx([7 / 3, np.std([1, 2, 4])])
    assert "no_maximum" in str(fit)


def test_summary_solves_only_displayed_groups(monkeypatch):
    fit, solved = wilks.fit(np.random.default_rng(3).gamma(2, 1, (3000, 8)), "gamma", axis=1), []
    limits = wilks.api.result.methods.compute_limits
    monkeypatch.setattr(
        wilks.api.result.methods, "compute_limits", lambda s, *rest: solved.append(len(s.status)) or limits(s, *rest)
    )
    assert "first 20 of 3,000 groups" in str(fit)
    assert solved == [20]


def test_labels_are_escaped():
    fit = wilks.fit(X, "normal", by=UNSAFE_LABELS * 6)
    for text in (str(fit), presentation.to_csv(fit), fit._repr_html_()):
        assert all(character.isprintable() or character == "\n" for character in text)
    assert "<b>" not in fit._repr_html_()
    rows = list(csv.DictReader(io.StringIO(presentation.to_csv(fit))))
    assert {row["group"] for row in rows} == {"'=1+1", r"\x1b[2Jred", r'say "a", b\nc', "<b>$x$</b>", "'@home"}
    assert float(rows[0]["estimate"]) == pytest.approx(X[1::5].mean(), rel=1e-13)
    assert [entry["group"] for entry in fit.to_dict()] == sorted(UNSAFE_LABELS)


def test_text_output_imports_no_heavy_library():
    code = (
        "import sys, wilks; from wilks.presentation import to_csv; fit = wilks.fit([1, 2, 4.5, 3], 'weibull');"
        "str(fit), fit._repr_html_(), fit.to_dict(), to_csv(fit);"
        "print(sorted({'pandas', 'matplotlib', 'rich', 'jinja2'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_text_and_html_print_four_significant_digits():
    values = 30_000 + 20_000 * (X - 10)
    expected = [values.mean(), values.std() / 30**0.5, *stats.t.interval(0.95, 29, values.mean(), stats.sem(values))]
    fit = wilks.fit(values, "normal")
    for text in (str(fit), fit._repr_html_()):
        assert all(f"{value:.0f}" in text for value in expected)


def collect_outputs(fit, *targets, **options):
    """Return the text summary on one line, the HTML summary and the JSON notes."""
    record = fit.to_dict(*targets, **options)
    notes = (record[-1] if isinstance(record, list) else record)["notes"]
    text = " ".join(fit.summary(*targets, **options).split())
    return text, presentation.format_summary_html(fit, *targets, **options), " ".join(notes)


@pytest.mark.parametrize("by", [None, ["a", "b"] * 15])
def test_truncated_fit_says_targets_are_untruncated(by):
    for text in collect_outputs(wilks.fit(X, "normal", truncate=(3, None), by=by), "mean()", method="wald"):
        assert "describe the untruncated distribution" in text
    assert not any("untruncated" in text for text in collect_outputs(wilks.fit(X, "normal", by=by), "mean()"))


@pytest.mark.parametrize("term", ["load", "log(load)"])
def test_covariate_outside_data_is_noted(term):
    fit = wilks.fit(f"y ~ {term} + site", "normal", data={"y": X, "load": np.arange(1, 31), "site": ["a", "b"] * 15})
    for load, is_outside in ((0.5, True), (1, False), (30, False), (45, True)):
        for text in collect_outputs(fit, "mean()", at={"load": load, "site": "a"}, method="wald"):
            assert (f"load = {load} is outside the range of the data (1.000 to 30.00)" in text) == is_outside


def test_model_without_rows_has_summary_and_json():
    fit = wilks.fit_likelihood(lambda a, b: -((a - b) ** 2) / 2, start={"a": 0.0}, fixed={"b": 3.0})
    assert "Fixed: b = 3" in str(fit)
    assert fit.to_dict()["parameters"]["a"]["upper"] == pytest.approx(3 + stats.norm.ppf(0.975))


def test_prediction_and_posterior_of_truncated_fit_say_so():
    fit = wilks.fit(X, "exponential", truncate=(3, None))
    for result in (fit.predict(), fit.posterior("gamma(1, 1)")):
        assert "describe the untruncated distribution" in " ".join(str(result).split())


def test_targets_may_be_one_function_or_have_labels():
    fit = wilks.fit([1.0, 2.0, 5.0], "exponential")
    (interval,) = fit.intervals(targets=lambda rate: 1 / rate).values()
    assert interval.estimate == pytest.approx(8 / 3)
    assert list(fit.posterior().intervals(targets={"Mean wait": "mean()"})) == ["Mean wait"]
    for value in (None, np.ones(2)):
        with pytest.raises(wilks.DataError, match="one number"):
            fit.test("rate", value)
