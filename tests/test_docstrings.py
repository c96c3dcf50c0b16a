"""Everything public has a numpydoc docstring, typed parameters, and an example that runs."""

import doctest
import inspect
import re
from types import FunctionType

import pytest

import bigpca
from bigpca.analysis.drift import Drift, Fault
from bigpca.engine.planner.fit import Plan
from bigpca.estimators.monitor import Monitor
from bigpca.genetics.ancestry_result import Ancestry
from bigpca.genetics.projection import Projected
from bigpca.io.labels import Labels
from bigpca.io.source import Source

# The classes that public functions return, with the methods that are meant for users. None stands for all of them.
RETURNED = {
    Source: ["select", "to_dask"],
    Labels: [],
    Plan: [],
    Monitor: None,
    Drift: None,
    Fault: None,
    Ancestry: ["save"],
    Projected: ["save"],
}


def own_methods(kind):
    """The names of the public methods that `kind` defines, or inherits from another class of bigpca's."""
    bases = [base for base in kind.__mro__ if base.__module__.startswith("bigpca.")]
    members = [member for base in bases for member in vars(base).items()]
    names = {name for name, value in members if isinstance(value, FunctionType | classmethod)}
    return sorted(name for name in names if not name.startswith("_"))


def public_objects():
    """Each public function, class and method, by its name. A method that several classes share is listed once."""
    found, classes = {}, dict(RETURNED)
    for module in (bigpca, bigpca.plot, bigpca.single_cell):
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isclass(value):
                classes[value] = None
            elif not inspect.ismodule(value):
                found[f"{module.__name__}.{name}"] = value
    for kind, methods in classes.items():
        found[kind.__name__] = kind
        for name in own_methods(kind) if methods is None else methods:
            method = inspect.unwrap(getattr(kind, name))
            found[method.__qualname__] = method
    return found


PUBLIC = public_objects()
everything_public = pytest.mark.parametrize("name", PUBLIC)


def sections(value):
    """The text under each heading of a numpydoc docstring, and under "" the text before the first."""
    summary, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(value.__doc__ or ""), flags=re.MULTILINE)
    return {"": summary, **dict(zip(parts[::2], parts[1::2], strict=True))}


def entries(section):
    """The names that a section describes: those on an unindented line that an indented line follows."""
    lines = re.findall(r"^(\S[^:\n]*).*\n +\S", section, re.MULTILINE)
    return {name.strip(" *") for line in lines for name in line.split(",")}


def parameters(value):
    """The parameters that a user passes. Errors and results are made by bigpca, and so have none."""
    if value in RETURNED or (inspect.isclass(value) and issubclass(value, Exception)):
        return []
    return [parameter for parameter in inspect.signature(value).parameters.values() if parameter.name != "self"]


@everything_public
def test_the_docstring_describes_the_parameters_and_the_result(name):
    value = PUBLIC[name]
    found = sections(value)
    assert found[""].strip(), "no summary"
    assert entries(found.get("Parameters", "")) == {parameter.name for parameter in parameters(value)}
    if not inspect.isclass(value):
        returns_nothing = inspect.signature(value).return_annotation in (None, "None")
        assert returns_nothing or "Returns" in found or "Yields" in found, "no Returns section"
    elif not issubclass(value, Exception):
        assert entries(found.get("Attributes", "")), "no Attributes section"


@everything_public
def test_options_are_named_and_typed(name):
    for parameter in parameters(PUBLIC[name]):
        assert parameter.kind != parameter.VAR_KEYWORD, f"**{parameter.name} hides the options"
        assert parameter.annotation not in (parameter.empty, "Any"), f"{parameter.name} has no type"


@everything_public
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    text = sections(PUBLIC[name]).get("Examples", "")
    example = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    assert example.examples, "no Examples section"
    report = []
    result = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(example, out=report.append)
    assert not result.failed, "".join(report)


@pytest.mark.parametrize("kind", [bigpca.PCA, bigpca.RobustPCA, bigpca.KernelPCA])
def test_an_estimator_describes_every_fitted_attribute(kind):
    attributes = {name for name in dir(kind) if name.endswith("_") and not name.startswith("_")}
    assert entries(sections(kind).get("Attributes", "")) == attributes
