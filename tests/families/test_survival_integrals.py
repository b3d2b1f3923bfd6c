"""Integrals of the survival function over more rows than the cache of quadrature rules holds."""

import numpy as np
import pytest

import wilks
from wilks.families.integrals import survival_integrals


def test_derivatives_share_the_rules_of_many_rows(monkeypatch):
    monkeypatch.setattr(survival_integrals, "_PROBLEM_BATCH_SIZE", 1)
    x = np.linspace(0, 1, 20)
    fit = wilks.fit("t ~ x", "exponential", data={"x": x, "t": np.random.default_rng(0).exponential(1 + x)})
    for limit in (2, 3):
        misses = survival_integrals._build_quadrature.cache_info().misses
        prediction, mean = fit.predict(target=f"restricted_mean({limit})"), fit.predict()
        ratio = limit / mean.value
        assert prediction.value == pytest.approx(mean.value * -np.expm1(-ratio))
        assert prediction.se == pytest.approx(mean.se * (1 - (1 + ratio) * np.exp(-ratio)))
    assert survival_integrals._build_quadrature.cache_info().misses - misses == len(x)
