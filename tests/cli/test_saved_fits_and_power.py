"""The commands that save and load a fit, and those that plan a test."""

import math

import pytest
from pytest import approx
from scipy import stats

import wilks

MODEL = 'examples/pumps.csv "hours ~ load + site" --event failed --family weibull'


def test_saved_fit_gives_predictions_and_anova(run_command, run_json):
    assert run_command(f"fit {MODEL} --method wald --save pumps.wilks")[0] == 0
    fit = wilks.fit("hours ~ load + site", "weibull", data="examples/pumps.csv", event="failed")
    (record,) = run_json("predict pumps.wilks --at load=1,site=coast -t 'median()'")
    expected = fit.interval("median()", at={"load": 1, "site": "coast"})
    assert (record["value"], record["lower"], record["upper"]) == approx((expected.estimate, *expected), rel=1e-4)
    assert len(run_command("predict pumps.wilks examples/pumps.csv --method wald --csv")[1].splitlines()) == 91
    assert run_command("anova pumps.wilks --method wald") == run_command(f"anova {MODEL} --method wald")
    assert "input file" in run_command("predict pumps.wilks -o pumps.wilks")[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"fit {MODEL} --save examples/pumps.csv", "input file"),
        (f"fit {MODEL} --save out -o out", "name the same file"),
        ("predict examples/pumps.csv", "not a fit saved by wilks"),
        ("anova pumps.wilks --by site", "--by needs a formula"),
        ("plan normal mu=0 sigma=1 --n 9 --censor-at 1", "--censor-at does not apply with --n"),
    ],
)
def test_invalid_line_prints_error(run_command, line, message):
    status, output, errors = run_command(line)
    assert status > 0
    assert not output
    assert message in errors


def test_plan_takes_predictors_and_fixed_coefficients(run_json, tmp_path):
    (path := tmp_path / "arms.csv").write_text("treated,dose\n0,1\n1,3\n")
    design = f"--data {path} --formula '~ treated + dose' --predictor 'sigma ~ treated' --replicates 200"
    values = "Intercept=0 treated=1 sigma~Intercept=0 --fixed dose=0.2,sigma~treated=0.5"
    record = run_json(f"plan normal {values} {design} --target treated --half-width 0.2 --method wald")
    # With n / 2 rows in each arm, the variance of the difference is (1 + e) / (n / 2).
    # The search simulates, with a Monte Carlo standard error of about 3 rows.
    assert record["n"] == approx(2 * (1 + math.e) * (stats.norm.ppf(0.975) / 0.2) ** 2, abs=10)


def test_power_and_demonstration(run_json):
    record = run_json("power bernoulli p=0.7 -n 30 --value 0.5 --alternative greater")
    assert record["power"] == approx(stats.binom.sf(19, 30, 0.7))
    line = "plan exponential --target 'mean()' --value 5000 --failures 0 --censor-at 1000"
    assert run_json(line)["n"] == math.ceil(-5 * math.log(0.05))


def test_every_command_takes_composed_families(run_json):
    ranking = run_json("compare examples/pumps.csv hours -f 'weibull,mixture(normal, normal)'")
    assert sorted(row["parameters"] for row in ranking["families"]) == [2, 5]
    bound = run_json("plan 'zero_inflated(exponential)' rate=1 zero=0.2 -t zero -n 100")
    assert bound["crlb"] == approx(0.2 * 0.8 / 100)
    assert list(run_json("info 'zero_inflated(exponential)'")["parameters"]) == [
        "rate",
        "zero",
    ]
