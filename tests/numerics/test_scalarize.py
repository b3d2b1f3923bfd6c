"""Specialization of batched array functions to float arithmetic."""

import numpy as np
import pytest

from wilks.numerics.scalarize import compile_scalar_kernel, scalarize_small_batches
from wilks.numerics.tracer import UntraceableError


def compute_terms(matrix, vector):
    product = np.add.reduce(matrix * vector, 1)
    return product, np.log(np.abs(product[0])) - 2 / np.sqrt(vector[1]), -matrix / 3


@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize("sign", [1, -1])
def test_results_equal_those_on_arrays_including_nan(batch_size, sign):
    rng = np.random.default_rng(0)
    arguments = rng.normal(size=(2, 2, batch_size)), sign * rng.random((2, batch_size))
    with np.errstate(invalid="ignore"):
        results = zip(scalarize_small_batches(compute_terms)(*arguments), compute_terms(*arguments), strict=True)
    for actual, expected in results:
        np.testing.assert_allclose(actual, expected, rtol=1e-14, strict=True)


def test_branching_on_a_value_is_rejected():
    with pytest.raises(UntraceableError, match="branches"):
        compile_scalar_kernel(lambda x: (x if x[0, 0] else -x,), (1, 1))
