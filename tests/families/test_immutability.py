"""Families are immutable, and pickling preserves their identity and their fixed parameters."""

import pickle
from math import inf

import pytest
from scipy import stats

import wilks

FAMILY_BUILDERS = {
    "built-in": lambda: wilks.family("gamma").fix(shape=2),
    "custom": lambda: wilks.Family("log(rate) - rate * x", {"rate": (0, inf)}, (0, inf)),
    "exponential": lambda: wilks.ExponentialFamily(0, "-x", "-log(rate)", {"rate": (0, inf)}, (0, inf)),
    "scipy": lambda: wilks.family(stats.lomax).fix(loc=0),
    "vector": lambda: wilks.family("dirichlet").specialize_dimension(3).fix(alpha1=2),
}


@pytest.mark.parametrize("kind", FAMILY_BUILDERS)
@pytest.mark.parametrize("is_pickled", [False, True])
def test_attributes_and_mappings_cannot_be_modified(kind, is_pickled):
    original = FAMILY_BUILDERS[kind]()
    family = pickle.loads(pickle.dumps(original)) if is_pickled else original
    assert (family.parameters, family.fixed_parameters) == (original.parameters, original.fixed_parameters)
    for name in ("name", "support", "parameters", "fixed_parameters", "column_names"):
        with pytest.raises(AttributeError, match="immutable"):
            setattr(family, name, None)
        with pytest.raises(AttributeError, match="immutable"):
            delattr(family, name)
    mappings = [getattr(family, name) for name in ("parameters", "ranges", "fixed_parameters", "to_base", "from_base")]
    for mapping in (*mappings, family.shortcuts.pivots):
        with pytest.raises(TypeError, match="immutable"):
            mapping["shape"] = 1


@pytest.mark.parametrize("name", wilks.list_families())
def test_a_pickled_built_in_family_is_the_same_family(name):
    family = wilks.family(name)
    for original in filter(None, (family, family.base)):
        restored = pickle.loads(pickle.dumps(original))
        assert restored.has_same_density(original)
        assert repr(restored) == repr(original)


def test_fixing_a_parameter_leaves_the_original_unchanged():
    family = wilks.family("laplace")
    fixed = family.fix(loc=0)
    assert (list(family.parameters), family.has_kinks) == (["loc", "scale"], True)
    assert (list(fixed.parameters), fixed.has_kinks) == (["scale"], False)
    assert fixed.release_fixed_parameters().has_kinks
