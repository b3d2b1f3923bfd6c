"""The HTML report, as text and in a real browser."""

import base64
import json
import os
import re
import runpy
import shutil
import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor
from html import unescape
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

import wilks
from wilks.output.plot_renderer import render_svg
from wilks.output.plot_spec import Axis, Mark, PlotSpec

RNG = np.random.default_rng(1)
LIFETIMES, LOAD = 80 * RNG.weibull(1.7, 60), RNG.uniform(1, 5, 60)
SITES = ["<script>document.title='ran'</script>", 'a&b "$x^$"', "東京"]
COLUMN = "hours <img src=x>"
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@pytest.fixture(scope="module")
def grouped_report(tmp_path_factory):
    """A censored, grouped file with unsafe labels; returns its fit and the path of its report."""
    directory = tmp_path_factory.mktemp("report")
    cells = zip(
        np.minimum(LIFETIMES, 100), LIFETIMES < 100, [site.replace('"', '""') for site in SITES] * 20, strict=True
    )
    rows = [f'{hours},{int(failed)},"{site}"' for hours, failed, site in cells]
    (directory / "data.csv").write_text("\n".join([f"{COLUMN},failed,site", *rows, ",1,東京"]), encoding="utf-8")
    fit = wilks.fit(COLUMN, "weibull", data=directory / "data.csv", event="failed", by="site")
    return fit, fit.report(directory / "report.html", "quantile(0.1)", level=0.9)


def extract_text(path):
    return unescape(re.sub(r"<style>.*</style>|<[^>]*>", " ", path.read_text("utf-8"), flags=re.S))


def test_plots_beyond_the_work_budget_are_left_out_with_a_remark(tmp_path, monkeypatch):
    monkeypatch.setattr("wilks.output.report._MAX_OPTIONAL_OPERATION_COUNT", 0)
    fit = wilks.fit(LIFETIMES, "weibull")
    text = extract_text(fit.report(tmp_path / "report.html"))
    assert "No profile plot: The profile likelihood takes too long" in text
    assert "Anderson-Darling" in text
    assert f"{fit.interval('shape').upper:.3f}" in text


def test_page_is_self_contained_and_escapes_labels(grouped_report):
    page, text = grouped_report[1].read_text("utf-8"), extract_text(grouped_report[1])
    assert "<script" not in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    for phrase in (
        *SITES,
        COLUMN,
        f"{(LIFETIMES >= 100).sum()} right-censored",
        "missing values",
        "90% lower",
        "p-value",
    ):
        assert phrase in text
    plots = [ElementTree.fromstring(base64.b64decode(code)) for code in re.findall(r'base64,([^"]*)', page)]
    assert len(plots) == 6
    assert {*SITES, COLUMN} <= set(plots[0].itertext())


def test_printed_call_reproduces_report(grouped_report, tmp_path):
    (tmp_path / "reproduce.py").write_text(
        unescape(re.search("<code>(.*?)</code>", grouped_report[1].read_text("utf-8"), re.S)[1]), "utf-8"
    )
    shutil.copy(grouped_report[1].with_name("data.csv"), tmp_path)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        runpy.run_path("reproduce.py")
    assert (tmp_path / "report.html").read_bytes() == grouped_report[1].read_bytes()


def test_page_omits_input_directory(grouped_report):
    text = extract_text(grouped_report[1])
    assert 'data="data.csv"' in text
    assert str(grouped_report[1].parent) not in text


def test_concurrent_rendering_keeps_process_settings():
    plot = PlotSpec("東京", Axis("x"), Axis("y"), [Mark("curve", [0, 1], [0, 1])])
    with warnings.catch_warnings(action="error", category=UserWarning):
        expected = render_svg(plot)
        settings = list(warnings.filters), dict(matplotlib.rcParams)
        with ThreadPoolExecutor(4) as executor:
            assert set(executor.map(render_svg, [plot] * 4)) == {expected}
        assert (warnings.filters, dict(matplotlib.rcParams)) == settings


def test_goodness_of_fit_without_failures_is_refused(tmp_path):
    fit = wilks.fit([10, 20, 30, 40, 50], "exponential", event=[0] * 5)
    with pytest.raises(wilks.DataError, match="censored"):
        fit.goodness_of_fit()
    assert "no formal test" in extract_text(fit.report(tmp_path / "report.html"))


def test_group_without_failures_is_not_tested():
    fit = wilks.fit(LIFETIMES[:20], "exponential", event=[0] * 10 + [1] * 10, by=np.arange(20) // 10)
    test = fit.goodness_of_fit(rng=0, replicates=19)
    assert np.isnan(test.pvalue).tolist() == [True, False]
    assert "No test in 1 of 2 groups" in str(test)


def test_data_file_is_never_overwritten(grouped_report):
    source = grouped_report[1].with_name("data.csv")
    before = source.read_bytes()
    with pytest.raises(wilks.DataError, match="is an input file"):
        grouped_report[0].report(source)
    assert source.read_bytes() == before


@pytest.mark.parametrize(
    ("fit", "phrase"),
    [
        (lambda: wilks.fit(np.concatenate([LOAD, LOAD + 30]), "normal"), "The data depart from the model"),
        (lambda: wilks.fit([0] * 9, "bernoulli"), "boundary"),
        (lambda: wilks.fit(LIFETIMES, "gamma", weights=LOAD), "define response and weights"),
        (lambda: wilks.fit("t ~ load", "weibull", data={"t": LIFETIMES, "load": LOAD}), "act on the log of scale"),
        (lambda: wilks.fit(LOAD, "uniform"), "exact"),
        (lambda: wilks.fit(RNG.normal(size=(30, 2)), "multivariate_normal"), "30 observations"),
        (
            lambda: wilks.fit_likelihood(lambda a: -((a - 1) ** 2), start={"a": 0.0}),
            'wilks.fit_likelihood(loglik, start={"a": 0.0})',
        ),
    ],
)
def test_each_model_has_report(fit, phrase, tmp_path):
    path = fit().report(tmp_path / "report.html")
    assert phrase in extract_text(path)
    assert "<img" in path.read_text("utf-8")


# The report runs no script, so a second page inspects it through an iframe.
PROBE = """<body><iframe src="report.html" width="%d" height="800" onload="
  const page = this.contentDocument;
  document.body.textContent = JSON.stringify({
    title: page.title,
    groups: [...page.querySelectorAll('#estimates td:first-child')].map(cell => cell.textContent).filter(Boolean),
    images: [...page.images].map(image => image.naturalWidth > 0 && image.width > 250),
    overflow: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    fetched: this.contentWindow.performance.getEntriesByType('resource').length,
  })"></iframe>"""


@pytest.mark.skipif(BROWSER is None, reason="no Chromium on PATH")
@pytest.mark.parametrize("width", [1200, 400])
def test_page_renders_in_browser(grouped_report, width, tmp_path):
    probe = grouped_report[1].with_name(f"probe{width}.html")
    probe.write_text(PROBE % width)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--allow-file-access-from-files"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [BROWSER, *flags, f"--user-data-dir={tmp_path}", "--dump-dom", probe.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    assert json.loads(unescape(re.search("<body>(.*)</body>", dom, re.S)[1])) == {
        "title": f"Weibull fit of {COLUMN}",
        "groups": sorted(SITES),
        "images": [True] * 6,
        "overflow": False,
        "fetched": 0,
    }


def test_grouped_report_omits_the_plots_of_a_long_factor(tmp_path):
    table = {"lot": list("abcd") * 6, "x": np.arange(24) % 5, "y": np.arange(24) % 7 + 1, "site": np.arange(24) // 12}
    fit = wilks.fit("y ~ lot + x", "poisson", data=table, by="site")
    page = fit.report(tmp_path / "page.html", method="wald", max_levels=2).read_text("utf-8")
    assert "The estimate of x in each group" in page
