"""P-values, exponentiated coefficients, labels and contrasts in tables, in Python and from the command."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from statsmodels.stats.anova import anova_lm

import wilks
from wilks.cli.main import main

PUMPS_PATH = str(Path(__file__).parents[2] / "examples" / "pumps.csv")
PUMPS, FORMULA = pd.read_csv(PUMPS_PATH), "hours ~ load + site"
REFERENCE = smf.ols("np.log(hours) ~ load + site", PUMPS).fit()


def test_exponentiated_table_matches_least_squares():
    fit = wilks.fit(FORMULA, "lognormal", data=PUMPS)
    frame = fit.to_frame(exponentiate=True).set_index("target")
    slopes = frame.loc[REFERENCE.params.index]
    assert slopes[["lower", "upper"]].to_numpy() == approx(np.exp(REFERENCE.conf_int().to_numpy()))
    assert slopes.pvalue.to_numpy() == approx(REFERENCE.pvalues.to_numpy())
    assert (frame.estimate["sigma"], frame.exponentiated["sigma"]) == (fit.estimates["sigma"], False)


@pytest.mark.parametrize(
    ("formula", "by", "options"),
    [
        (FORMULA, None, {}),
        ("hours ~ load", "site", {}),
        ("hours ~ site", None, {"method": "bootstrap", "replicates": 99}),
    ],
)
def test_pvalues_agree_with_single_tests(formula, by, options):
    fit = wilks.fit(formula, "weibull", data=PUMPS, event="failed", by=by)
    expected = {name: np.ravel(fit.test(name, 0, **options).pvalue) for name in fit.names[:-1]}
    frame = fit.to_frame(**options)
    for name, pvalues in expected.items():
        assert frame.pvalue[frame.target == name].to_numpy() == approx(pvalues, rel=1e-4)


def test_labels_and_contrasts_in_tables():
    fit, at = wilks.fit(FORMULA, "lognormal", data=PUMPS), {"load": 1, "site": "coast"}
    contrast = fit.contrast("survival(2000)", {"site": "valley"}, {"site": "coast"})
    targets = {"B10 life": "quantile(0.1)", "Gain in survival": contrast}
    assert fit.to_dict(targets, at=at)["targets"]["Gain in survival"]["upper"] == contrast.upper
    assert "B10 life" in fit.summary(targets, at=at)
    with pytest.raises(wilks.DataError, match="level"):
        fit.summary(contrast, level=0.9)


def test_command_prints_anova_ratios_and_contrasts(capsys):
    main(["anova", PUMPS_PATH, FORMULA, "--family", "lognormal", "--json"])
    pvalues = {entry["term"]: entry["pvalue"] for entry in json.loads(capsys.readouterr().out)}
    assert pvalues == approx(anova_lm(REFERENCE, typ=2)["PR(>F)"].dropna().to_dict())
    contrast_options = ["-t", "mean()", "--at", "site=valley", "--versus", "site=coast", "--scale", "ratio"]
    main(["fit", PUMPS_PATH, FORMULA, "-f", "lognormal", "--exponentiate", "--json", *contrast_options])
    record = json.loads(capsys.readouterr().out)
    for entry in (record["parameters"]["site[T.valley]"], *record["targets"].values()):
        assert entry["estimate"] == approx(np.exp(REFERENCE.params["site[T.valley]"]))


def test_a_covariate_named_like_the_modeled_parameter_is_a_coefficient():
    table = {"rate": [0, 0, 1, 1], "y": [2, 4, 7, 11]}
    frame = wilks.fit("y ~ rate", "poisson", data=table).to_frame(exponentiate=True).set_index("target")
    assert frame.estimate["rate"] == pytest.approx(3)
    assert frame.pvalue.notna().all()
