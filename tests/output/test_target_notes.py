"""Every entry point says when targets are extrapolations, or describe an untruncated distribution."""

import numpy as np
import pytest

import wilks

DATA = {"x0": np.array([0.1, 0.7, 1.3, 2.2, 3.1, 3.9]), "y": np.array([1.0, 2.2, 2.9, 5.1, 7.3, 8.6])}
MODELS = {
    "formula": ("y ~ x0", {}),
    "design": ("y", {"design": DATA["x0"]}),
    "nonlinear": ("y ~ a * x0**b", {"coefficients": {"a": 1, "b": 1}}),
}
NOTE = "x0 = 9 is outside the range of the data (0.1000 to 3.900)"


@pytest.mark.parametrize("model", MODELS)
def test_extrapolation_is_noted(model):
    fit = wilks.fit(MODELS[model][0], "normal", data=DATA, **MODELS[model][1])
    assert NOTE in fit.summary("mean()", at={"x0": 9})
    assert NOTE in str(fit.predict({"x0": [1] * 20 + [5, 9]}))
    assert "outside" not in str(fit.predict(DATA)) + str(fit.predict())


def test_a_contrast_carries_its_note_to_the_summary():
    fit = wilks.fit("y ~ x0", "normal", data=DATA)
    contrast = fit.contrast("mean()", {"x0": 1}, {"x0": 9})
    assert NOTE in str(contrast)
    assert NOTE in fit.summary([contrast])


def test_a_truncated_component_of_a_joint_fit_is_noted():
    fits = {"a": wilks.fit(DATA["y"], "weibull", truncate=(0.5, None)), "b": wilks.fit(DATA["x0"], "weibull")}
    assert "untruncated" in wilks.fit_joint(fits, shared=["shape"]).summary()
