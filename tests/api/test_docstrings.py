"""Every public function, class and method has a NumPy-style docstring whose examples run."""

import dataclasses
import doctest
import inspect
import runpy
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import matplotlib.pyplot as plt
import pytest

import wilks
import wilks.plotting
import wilks.presentation

reference = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "docs" / "make_reference.py")))
PUBLIC_NAMES = " ".join(reference.CHAPTERS.values())
PUBLIC_OBJECTS = dict(reference.iterate_public_objects(PUBLIC_NAMES))


def list_documented_names(sections, *titles):
    fields = (field for title in titles for field in reference.parse_fields(sections.get(title, "")))
    return {name.strip(" *") for names, _, description in fields if description for name in names.split(",")}


def test_reference_lists_every_public_name():
    submodule_names = [
        f"{module}.{name}" for module in ("plotting", "presentation") for name in vars(wilks)[module].__all__
    ]
    assert sorted(PUBLIC_NAMES.split()) == sorted([*wilks.__all__, *submodule_names])


def test_reference_page_is_up_to_date():
    is_current = reference.REFERENCE_PATH.read_text(encoding="utf-8") == reference.build_reference()
    assert is_current, "Run python docs/make_reference.py"


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_is_complete(name):
    public_object = PUBLIC_OBJECTS[name]
    sections = reference.parse_docstring(public_object)
    assert sections[""]
    if inspect.isfunction(public_object):
        assert list_documented_names(sections, "Parameters") == set(reference.get_signature(public_object).parameters)
        assert sections.keys() & {"Returns", "Yields"} or public_object.__annotations__["return"] == "None"
    elif inspect.isclass(public_object) and not issubclass(public_object, Exception):
        is_record = dataclasses.is_dataclass(public_object) and "Parameters" not in sections
        names = public_object.__dataclass_fields__ if is_record else reference.get_signature(public_object).parameters
        assert list_documented_names(sections, "Parameters", "Attributes") >= {name for name in names if name[0] != "_"}
    if callable(public_object):
        assert ">>>" in sections.get("Examples", "")


@pytest.mark.parametrize("name", [name for name, member in PUBLIC_OBJECTS.items() if ">>>" in (member.__doc__ or "")])
def test_docstring_examples_run(name, tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    examples = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC_OBJECTS[name]), {}, name, None, None)
    results = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(examples)
    plt.close("all")
    assert not results.failed
