"""The rules of docs/architecture.md that import-linter cannot express."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest

import wilks
from wilks.estimation.dispatch import ESTIMATORS
from wilks.families import catalog

PACKAGE = Path(wilks.__file__).parent
LAYERS_ABOVE_MODELS = ("estimation", "inference", "study", "output")
"""`api/` and `cli/` build the models, and so must tell them apart."""
INTERFACES = {"ComponentFamily", "ExceedanceFamily", "EffectsSolution"}
"""Like a capability, each declares operations that several classes share. A property says whether it is implemented."""


def iterate_nodes(node_type, pattern, layers=None):
    """Yield paths and nodes, except in a module-level `if`. Only statements whose text has `pattern` are searched."""
    for path in PACKAGE.rglob("*.py"):
        relative_path, source = path.relative_to(PACKAGE), path.read_text("utf-8")
        if (layers is None or relative_path.parts[0] in layers) and re.search(pattern, source, re.MULTILINE):
            lines = source.splitlines()
            for statement in ast.parse(source).body:
                text = "\n".join(lines[statement.lineno - 1 : statement.end_lineno])
                if not isinstance(statement, ast.If) and re.search(pattern, text, re.MULTILINE):
                    yield from ((relative_path, node) for node in ast.walk(statement) if isinstance(node, node_type))


@cache
def list_class_bases():
    paths = [path for layer in ("families", "models") for path in (PACKAGE / layer).rglob("*.py")]
    matches = re.findall(r"^class (\w+)\(([^)]*)\)", "".join(path.read_text("utf-8") for path in paths), re.MULTILINE)
    return [(name, set(re.findall(r"\w+", bases))) for name, bases in matches]


def list_names(*nodes):
    return {child.id for node in nodes for child in ast.walk(node) if isinstance(child, ast.Name)}


def find_subclass_names(base_name):
    names = {base_name}
    while new_names := {name for name, base_names in list_class_bases() if base_names & names} - names:
        names |= new_names
    return names - {base_name}


@pytest.mark.parametrize("base_name", ["Model", "Family", "Solution"])
def test_code_above_models_tests_only_for_capabilities(base_name):
    kinds = {name for name in find_subclass_names(base_name) if not name.startswith("Supports")}
    assert kinds
    calls = iterate_nodes(ast.Call, "|".join(kinds), LAYERS_ABOVE_MODELS)
    tests = [(path, call) for path, call in calls if getattr(call.func, "id", None) == "isinstance"]
    assert not [f"{path}:{call.lineno}" for path, call in tests if list_names(call.args[1]) & kinds]


def test_code_above_models_casts_only_to_interfaces():
    kinds = (find_subclass_names("Family") | find_subclass_names("Solution")) - INTERFACES
    violations = [
        f"{path}:{call.lineno}"
        for path, call in iterate_nodes(ast.Call, r"cast\(", LAYERS_ABOVE_MODELS)
        if getattr(call.func, "id", None) == "cast"
        and kinds.intersection(re.findall(r"\w+", ast.unparse(call.args[0])))
    ]
    assert not violations


def test_code_above_models_does_not_ask_how_a_fit_is_stored():
    flags = iterate_nodes(ast.Attribute, pattern := "is_(sparse|dense|wide)", LAYERS_ABOVE_MODELS)
    violations = [f"{path}:{node.lineno}" for path, node in flags if re.fullmatch(pattern, node.attr)]
    # Like a model's search, an estimator selects the implementation that suits the design.
    violations += [
        f"{path}:{node.lineno}"
        for path, node in iterate_nodes(ast.ImportFrom, "wide|DeferredDesigns", ("inference", "study", "output"))
        if node.module.startswith("wilks.models.wide") or "DeferredDesigns" in {alias.name for alias in node.names}
    ]
    assert not violations


def test_code_above_models_does_not_compare_estimator_names():
    violations = [
        f"{path}:{node.lineno}"
        for path, node in iterate_nodes(ast.Compare, "estimator", LAYERS_ABOVE_MODELS)
        if "estimator" in ast.unparse(node.left)
        and any(getattr(child, "value", None) in ESTIMATORS for child in ast.walk(node))
    ]
    assert not violations


def test_code_above_models_does_not_compare_family_names():
    violations = [
        f"{path}:{node.lineno}"
        for path, node in iterate_nodes(ast.Compare, r"\.name", (*LAYERS_ABOVE_MODELS, "api", "cli"))
        if ".name" in ast.unparse(node.left)
        and any(getattr(child, "value", None) in catalog.SCALAR_NAMES for child in ast.walk(node))
    ]
    assert not violations


def test_functions_import_only_other_libraries():
    violations = [
        f"{path}:{node.lineno}"
        for path, node in iterate_nodes(ast.Import | ast.ImportFrom, r"^ +(from|import) wilks")
        if node.col_offset and "wilks" in ast.unparse(node)
    ]
    assert not violations
