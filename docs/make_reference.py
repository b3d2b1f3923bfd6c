"""Generate reference.md from the NumPy-style docstrings of the public API: `python docs/make_reference.py`."""

import importlib
import inspect
import re
import textwrap
from pathlib import Path

import wilks

REFERENCE_PATH = Path(__file__).with_name("reference.md")
CHAPTERS = {
    "Fitting": "fit between fit_likelihood fit_joint Fit load",
    "Results": "Estimate Interval HypothesisTest JointTest Anova Prediction Forecast Posterior GoodnessOfFit",
    "Families": "family list_families zero_inflated cure mixture competing_risks Family ExponentialFamily Shortcuts",
    "Model comparison": "compare Comparison lr_test LikelihoodRatioTest",
    "Planning": "coverage Coverage crlb efficiency Efficiency sampling_distribution SamplingDistribution "
    "sample_size power Power",
    "Output": "plotting.plot plotting.plot_coverage presentation.to_csv",
    "Parallelism": "set_threads on_cluster",
    "Errors": "WilksError DataError NoMaximumError NotIdentifiableError ConvergenceError NonRegularError WilksWarning",
}
PUBLIC_MEMBERS = {
    "Family": "parameters fix reparametrize sample symbolic_log_density score observed_information information "
    "exponential_form regularity",
    "ExponentialFamily": "",
    "Shortcuts": "",
}
"""For a class whose other members serve the package's own layers, those that are part of the public API."""
FIELD_SECTIONS = ("Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns")


def iterate_public_objects(names):
    """Yield the qualified name and the object for each of `names`, followed by its public methods and properties."""
    for name in names.split():
        module_name, _, attribute = f"wilks.{name}".rpartition(".")
        public_object = getattr(importlib.import_module(module_name), attribute)
        yield f"wilks.{name}", public_object
        if inspect.isclass(public_object):
            for member_name in list_public_members(public_object):
                yield f"{name}.{member_name}", getattr(public_object, member_name)


def list_public_members(cls):
    """Return the names of the public methods and properties of `cls`, in the order of their definition."""
    if cls.__name__ in PUBLIC_MEMBERS:
        return PUBLIC_MEMBERS[cls.__name__].split()
    bases = [base for base in cls.__mro__ if base.__module__.startswith("wilks")]
    members = (item for base in bases for item in vars(base).items())
    return list(dict.fromkeys(name for name, member in members if name[0] != "_" and hasattr(member, "__get__")))


def parse_docstring(public_object):
    """Return the docstring's sections by title. The text before the first section has the title ""."""
    description, *sections = re.split(
        r"^([A-Z][\w ]+)\n-{3,}\n", inspect.getdoc(public_object) or "", flags=re.MULTILINE
    )
    titles, bodies = ["", *sections[::2]], [description, *sections[1::2]]
    return {title: body.strip("\n") for title, body in zip(titles, bodies, strict=True)}


def parse_fields(section):
    """Return the name, type and description of each entry of a section such as Parameters."""
    entries = (entry.partition("\n") for entry in re.split(r"\n+(?=\S)", section) if entry)
    return [(*header.partition(" : ")[::2], textwrap.dedent(body)) for header, _, body in entries]


def get_signature(function):
    """Return the signature without annotations and `self`."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != "self"])


def format_field(name, type_name, description):
    """Return one entry of a section such as Parameters as a list item."""
    label = f"`{name}`" + (f" ({type_name})" if type_name else "")
    return f"- {label}: {textwrap.indent(description, '    ').strip()}" if description else f"- {label}"


def format_entry(name, public_object):
    """Return the Markdown for one public object."""
    sections = parse_docstring(public_object)
    heading = f"{'###' if name.startswith('wilks.') else '####'} `{name}`"
    blocks = [heading + " (class)" * inspect.isclass(public_object)]
    if inspect.isfunction(public_object) or "Parameters" in sections:
        signature = textwrap.fill(f"{name}{get_signature(public_object)}", 100, subsequent_indent="    ")
        blocks.append(f"```text\n{signature}\n```")
    for title, body in sections.items():
        if title in FIELD_SECTIONS:
            body = "\n".join(format_field(*field) for field in parse_fields(body))
        elif title == "Examples":
            body = re.sub(r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", body, flags=re.MULTILINE)
        blocks.append(f"**{title}**\n\n{body}" if title else body)
    return "\n\n".join(blocks)


def build_reference():
    """Return the text of the reference page."""
    contents = [
        f"| {title} | " + ", ".join(f"[`{name}`](#{format_anchor(name)})" for name in names.split()) + " |"
        for title, names in CHAPTERS.items()
    ]
    blocks = [
        "# Reference",
        f"The public API of wilks {wilks.__version__}. `python docs/make_reference.py` generates this page from the "
        "docstrings, which `help()` also shows.",
        "\n".join(["| Topic | Names |", "|---|---|", *contents]),
    ]
    for title, names in CHAPTERS.items():
        blocks += [f"## {title}", *(format_entry(*entry) for entry in iterate_public_objects(names))]
    return "\n\n".join(blocks) + "\n"


def format_anchor(name):
    """Return the anchor of a name's heading. The suffix tells `Fit` from `fit`."""
    return "wilks" + name.replace(".", "").lower() + "-class" * name[0].isupper()


if __name__ == "__main__":
    REFERENCE_PATH.write_text(build_reference(), encoding="utf-8")
