"""How `compare` reads its data, and what it does to warnings. Data are simulated."""

import warnings

import numpy as np
import pytest

import wilks
from wilks.data.files.file_table import FileTable
from wilks.data.streams import sources

FAMILIES = ["poisson", "negative_binomial", "weibull", "gamma"]


@pytest.mark.parametrize(
    ("name", "draw_values", "discrete"),
    [
        ("x", lambda rng: np.ceil(500 * rng.weibull(2, 40)), False),
        ("run_hours", lambda rng: np.ceil(8 * rng.weibull(2, 40)), False),
        ("x", lambda rng: rng.poisson(300, 40), True),
        ("x", lambda rng: 1 + rng.negative_binomial(1, 0.15, 40), True),
        ("days", lambda rng: np.append(rng.negative_binomial(1, 0.03, 40), 0), True),
    ],
)
def test_integers_are_counts_or_rounded_measurements(name, draw_values, discrete):
    ranking = wilks.compare(name, FAMILIES, data={name: draw_values(np.random.default_rng(0))})
    assert ranking.discrete == discrete
    assert ("--continuous" if discrete else "--discrete") in ranking.notes[0]


@pytest.mark.parametrize("max_in_memory_rows", [1, 1000])
def test_a_file_is_parsed_once_and_similar_labels_are_reported_once(tmp_path, monkeypatch, max_in_memory_rows):
    values = np.random.default_rng(1).weibull(2, 20)
    rows = (f"{value},{site}\n" for value, site in zip(values, ["North", "north"] * 10, strict=True))
    (path := tmp_path / "data.csv").write_text("x,site\n" + "".join(rows))
    calls, parse_files = [], FileTable._parse_files
    monkeypatch.setattr(FileTable, "_parse_files", lambda *arguments: calls.append(1) or parse_files(*arguments))
    monkeypatch.setattr(sources, "MAX_IN_MEMORY_ROWS", max_in_memory_rows)
    with pytest.warns(wilks.WilksWarning, match="'North' and 'north'") as caught:
        ranking = wilks.compare("x", FAMILIES, data=path, by="site")
    assert (len(ranking), len(calls), len(caught)) == (2, 1, 1)
    path.write_text("x\n1.5\nbroken\n")
    with pytest.raises(wilks.DataError, match="'broken' at row 3"):
        wilks.compare("x", FAMILIES, data=path)
    assert len(calls) == 2


def test_failed_groups_are_silenced_without_changing_the_warning_filters(monkeypatch):
    values, groups = [1.2, 2.3, 0.7, 3.1, 1.9, 4.0, 4.0], list("aaaaabb")
    wilks.compare(values, ["weibull", "gamma"], by=groups)  # A first import may set filters of its own.
    with monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")
        assert len(wilks.compare(values, ["weibull", "gamma"], by=groups)) == 2
    with pytest.warns(wilks.WilksWarning, match="1 of 2 groups"):
        wilks.fit(values, "weibull", by=groups)


def test_counts_with_random_terms_are_detected():
    rng = np.random.default_rng(0)
    table = {"site": np.arange(30) % 5, "y": 1 + rng.poisson(5, 30)}
    assert list(wilks.compare("y ~ 1 + (1|site)", ["poisson", "normal"], data=table).ranked) == ["poisson"]
