"""The command: its results match the Python functions, and any invalid input prints one error."""

import csv
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import wilks

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "wilks"]
BEARINGS, PUMPS = "examples/bearings.csv life", "examples/pumps.csv hours"


def test_bearings_agree_with_r(run_json):
    fit = run_json(f"fit {BEARINGS} --family weibull --target 'quantile(0.1)' --method wald --level 0.9")
    shape, life = fit["parameters"]["shape"], fit["targets"]["quantile(0.1)"]
    assert (fit["family"], fit["n"], fit["dropped"], fit["status"]) == ("weibull", 23, 0, "ok")
    assert (shape["estimate"], fit["loglik"]) == pytest.approx((2.102059, -113.69129), rel=1e-6)
    assert life["estimate"] == pytest.approx(stats.weibull_min.ppf(0.1, 2.102059, scale=81.87833), rel=1e-5)
    assert shape["upper"] == pytest.approx(shape["estimate"] + stats.norm.ppf(0.95) * shape["se"])


@pytest.mark.parametrize(
    ("line", "response", "options"),
    [
        ("hours --event failed --fixed shape=2", "hours", {"event": "failed", "fixed": {"shape": 2}}),
        ("hours --truncate load none --start shape=1,scale=900", "hours", {"truncate": ("load", None)}),
        ("hours --truncate -inf 1e4", "hours", {"truncate": (None, 1e4)}),
        ("hours --weights load --cluster site", "hours", {"weights": "load", "cluster": "site"}),
        ("hours --counts failed --covariance sandwich", "hours", {"counts": "failed", "covariance": "sandwich"}),
        ("hours --estimator moments", "hours", {"estimator": "moments"}),
        ("hours --upper later", wilks.between("hours", "later"), {}),
        ("'hours ~ site' --upper later", "between(hours, later) ~ site", {}),
        ("'hours ~ site' --offset 'log(load)'", "hours ~ site", {"offset": "log(load)"}),
        ("'hours ~ site' --predictor 'shape ~ load'", "hours ~ site", {"predictors": {"shape": "~ load"}}),
    ],
)
def test_options_match_python_arguments(run_json, line, response, options):
    pumps = pd.read_csv("examples/pumps.csv").assign(later=lambda rows: (rows.hours + 200).where(rows.failed == 1))
    pumps.to_csv("pumps.csv")
    parameters = run_json(f"fit pumps.csv {line} --family weibull --method wald")["parameters"]
    fit = wilks.fit(response, "weibull", data=pumps, **options)
    assert {name: entry["estimate"] for name, entry in parameters.items()} == pytest.approx(fit.estimates, rel=1e-5)
    assert {name: entry["se"] for name, entry in parameters.items()} == pytest.approx(fit.se, rel=1e-5)


def test_standard_input_trials_and_one_sided_bounds(run_json):
    text = "Prüfung\nhits;tries\n3;10\n4;20\n".encode("cp1252")
    for trials, n in (("tries", 30), ("15", 30), ("10", 20)):
        p = run_json(f"fit - hits -f binomial --trials {trials} --side upper --encoding cp1252", text)["parameters"][
            "p"
        ]
        assert (p["estimate"], p["lower"], p["upper"]) == pytest.approx((7 / n, 0, stats.beta.ppf(0.95, 8, n - 7)))


def test_vector_rows(run_json):
    parameters = run_json("fit - a,b,c -f multinomial --method wald", b"a,b,c\n1,2,3\n1,4,9\n")["parameters"]
    assert [entry["estimate"] for entry in parameters.values()][:2] == pytest.approx([0.1, 0.3])


def test_at_keeps_label_as_text(run_json):
    fit = run_json("fit - 'y ~ lot' -f poisson -t 'mean()' --at lot=007", b"y,lot\n2,007\n4,007\n9,7\n")
    assert fit["targets"]["mean()"]["estimate"] == pytest.approx(3)


@pytest.mark.parametrize(
    ("model", "at", "mean"),
    [
        ("'y ~ night'", "night=TRUE", 3),
        ("'y ~ C(night)'", "night=false", 9),
        ("'y ~ C(ward)'", "ward=2", 3),
        ("'y ~ night' --offset 'log(years)'", "night=true,offset=0", 6 / 4),
    ],
)
def test_at_uses_types_of_fitted_covariates(run_json, model, at, mean):
    rows = b"y,night,ward,years\n2,TRUE,2,1\n4,TRUE,2,3\n9,FALSE,3a,1\n"
    fit = run_json(f"fit - {model} -f poisson --method wald -t 'mean()' --at {at}", rows)
    assert fit["targets"]["mean()"]["estimate"] == pytest.approx(mean)


def test_groups_as_csv_and_json(run_command, run_json):
    line = f"fit {PUMPS} --family exponential --event failed --by site"
    totals = pd.read_csv("examples/pumps.csv").groupby("site").sum()
    rates = pytest.approx((totals["failed"] / totals["hours"]).to_dict())
    assert {entry["group"]: entry["parameters"]["rate"]["estimate"] for entry in run_json(line)} == rates
    assert run_command(f"{line} --csv --output out.csv") == (0, "", "")
    rows = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert {row["group"]: float(row["estimate"]) for row in rows} == rates


@pytest.mark.filterwarnings("default::wilks.errors.WilksWarning")
def test_failed_group_prints_warning(run_command):
    status, output, errors = run_command("fit - x -f weibull --by g --csv", b"x,g\n1,a\n2,a\n4,a\n-1,b\n")
    assert status == 0
    assert "invalid_data" in output
    assert errors.startswith("wilks: warning: 1 of 2 groups")


def test_automatic_family_selection_is_stated(run_json):
    best = next(iter(wilks.compare("life", data="examples/bearings.csv"))).family.name
    fit = run_json(f"fit {BEARINGS}")
    assert fit["family"] == best
    assert f"wilks chose {best}" in fit["notes"][0]


def test_studies_and_info(run_json):
    k = np.arange(11)
    is_covered = np.abs(k / 10 - 0.1) <= stats.norm.ppf(0.975) * np.sqrt(0.09 / 10)
    coverage = run_json("coverage bernoulli p=0.1 --n 10 --method score")["coverage"]
    assert coverage == pytest.approx(stats.binom.pmf(k, 10, 0.1) @ is_covered)
    assert run_json("plan normal mu=0 --fixed sigma=2 --half-width 0.5 --method wald")["n"] == 62
    assert [bound["crlb"] for bound in run_json("plan normal mu=0 sigma=2 --n 8")] == pytest.approx([4 / 8, 4 / 16])
    info = run_json("info exponential rate=2")
    assert (info["information"], info["regular"]) == ([["rate**(-2)"]], True)
    assert info["information_at_values"] == [[pytest.approx(0.25)]]
    assert [entry["family"] for entry in run_json("info")] == wilks.list_families()
    assert run_json("info uniform")["information"] is None


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fitt", 2, "Did you mean 'fit'"),
        ("fit", 2, "required: FILE"),
        (f"fit {PUMPS} -f weibull --predictor shape~load --predictor shape~site", 1, "twice for shape"),
        ("fit examples/pumps.csv 'life (h) ~ load' -f weibull", 1, "backticks"),
        ("fit 'examples/*.csv' life", 1, "directory"),
        ("info multinomial p=1", 1, "takes no values"),
        ("coverage poisson rate=1 --n ten", 2, "is not an integer"),
        (f"fit {BEARINGS} --famly weibull", 2, "did you mean --family"),
        (f"fit {PUMPS} --by site --by load", 2, "--by can be given only once"),
        (f"fit {PUMPS} ~ load", 2, "quotes around a formula"),
        (f"fit {BEARINGS} --json --csv", 2, "not allowed with"),
        ("fit absent.csv x", 1, "There is no file 'absent.csv'"),
        ("fit - x", 1, "standard input is empty"),
        ("fit examples/pumps.csv hour", 1, "hours, failed, site, load"),
        ("fit examples/pumps.csv site -f normal", 1, "'coast' at row 2"),
        (f"fit {BEARINGS} -f weibul", 1, "Did you mean 'weibull'"),
        (f"fit {BEARINGS} -f poisson", 1, "17.88 at row 2 of examples/bearings.csv"),
        (f"fit {BEARINGS} -f weibull --fixed shape", 1, "NAME=VALUE"),
        (f"fit {BEARINGS} -f weibull --fixed shape=two", 1, "must be one number"),
        (f"fit {BEARINGS} --fixed shape=2", 1, "needs --family"),
        (f"fit {BEARINGS} -f weibull --level 95", 1, "such as 0.95"),
        (f"fit {BEARINGS} -f weibull --method prfile", 1, "Did you mean 'profile'"),
        (f"fit {BEARINGS} -f weibull --report absent/out.html", 1, "does not exist"),
        (f"fit {BEARINGS} -f weibull --report examples/bearings.csv", 1, "is an input file"),
        (f"fit {BEARINGS} -f weibull --report a --output a", 1, "the same file"),
        ("coverage weibull shape=2 --n 10", 1, "needs a value for scale"),
        ("plan normal mu=0 sigma=1", 2, "--half-width"),
        ("info gama", 1, "Did you mean 'gamma'"),
    ],
)
def test_invalid_arguments_print_one_error(run_command, line, status, message):
    actual_status, output, errors = run_command(line)
    assert (actual_status, output, errors.count("\n")) == (status, "", 1)
    assert message in errors


def test_fit_can_rank_integer_data_as_continuous(run_json):
    rows = b"hours\n3\n7\n12\n5\n9\n21\n4\n15\n"
    for flag, is_discrete in (("--continuous", False), ("--discrete", True)):
        assert wilks.family(run_json(f"fit - hours {flag} --method wald", rows)["family"]).discrete == is_discrete


def test_keep_totals(run_command, run_json):
    rows = b"hours,site\n120,a\n340,a\n560,a\n780,a\n910,a\n450,a\n3160,Total\n"
    assert "--keep-totals" in run_command("fit - hours -f exponential", rows)[2]
    assert run_json("fit - hours -f exponential --keep-totals", rows)["n"] == 7


def test_csv_prints_target_notes_to_stderr(run_command):
    line = (
        "fit examples/pumps.csv 'hours ~ load' -f weibull --truncate 1 none -t 'mean()' --at load=9 --method wald --csv"
    )
    errors = run_command(line)[2]
    assert "untruncated distribution" in errors
    assert "load = 9 is outside the range of the data" in errors


def test_report_omits_directories(run_command, tmp_path):
    paths = f"{tmp_path}/examples/bearings.csv life --report={tmp_path}/page.html -o {tmp_path}/out.txt"
    assert run_command(f"fit {paths} -f exponential")[0] == 0
    page = Path("page.html").read_text("utf-8")
    assert "wilks fit bearings.csv life --report=page.html -o out.txt" in page
    assert tmp_path.name not in page
    assert "examples" not in page


def test_file_in_input_directory_is_not_overwritten(run_command):
    Path("examples/pumps.csv").unlink()
    assert "is an input file" in run_command("fit examples life -f weibull --output examples/bearings.csv")[2]


def test_help_imports_no_numerical_library():
    code = "from wilks.cli.main import main; import sys; main(['--version']); main(['fit', '-h']); print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert output.startswith(f"wilks {wilks.__version__}\nusage: wilks fit")
    assert not {"numpy", "scipy", "pandas", "sympy", "duckdb"} & set(output.splitlines()[-1].split())


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX pipes and signals")
def test_broken_pipe_and_interrupt_leave_no_traceback_or_file(tmp_path):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    line, environment = [*COMMAND, "fit", "-", "x", "-f", "weibull"], os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(line, env=environment, **pipes) as process:
        process.stdout.close()
        process.stdin.write(b"x\n1\n2\n4\n")
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)

    def restore_sigint():  # A background job inherits SIG_IGN.
        signal.signal(signal.SIGINT, signal.default_int_handler)

    with subprocess.Popen(line, env=environment, preexec_fn=restore_sigint, **pipes) as process:
        while not list(tmp_path.glob("*/input")) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"wilks: interrupted\n", 130)
    assert not list(tmp_path.iterdir())


def read_transcripts():
    """Yield each command of the manual with its expected output."""
    for page in ("command.md", "files.md"):
        for block in re.findall(r"```console\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL):
            for entry in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                line, _, expected = entry.partition("\n")
                yield pytest.param(line, expected, id=line[:60])


@pytest.mark.parametrize(("line", "expected"), list(read_transcripts()))
def test_manual_transcripts_match_output(run_command, line, expected):
    """An ellipsis in the manual matches any text."""
    piped, _, command = line.rpartition("| ")
    if ".wilks" in command and "--save" not in command:
        save_line = next(case.values[0] for case in read_transcripts() if "--save" in case.values[0])
        run_command(save_line.removeprefix("wilks "))
    stdin = shlex.split(piped)[1].replace("\\n", "\n") if piped else ""
    status, output, errors = run_command(command.removeprefix("wilks "), stdin.encode())
    assert status == expected.startswith("wilks: error")
    assert re.fullmatch(".*".join(map(re.escape, expected.strip().split("..."))), (output + errors).strip(), re.DOTALL)
