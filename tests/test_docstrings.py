"""Every public name has a complete numpydoc docstring, with an example that runs."""

import doctest
import inspect
import re

import pytest
from matplotlib import pyplot
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

import gpuforest
from gpuforest.data.schema import Schema
from gpuforest.inspection.tree_view import Tree
from tests.support.models import KINDS, make_estimator

MODULES = [gpuforest, gpuforest.dask, gpuforest.jackknife, gpuforest.losses, gpuforest.metrics, gpuforest.plot]
IGNORED_CHECKS = {
    "ES01",  # An extended summary is optional.
    "SA01",  # So is See Also.
    "GL01",  # The summary starts on the line of the opening quotes.
    "EX01",  # `test_example_runs` requires examples, except on methods.
}


def find_public_objects():
    objects = [getattr(module, name) for module in MODULES for name in module.__all__]
    return [value for value in objects if not inspect.ismodule(value)] + [Schema, Tree]


def find_public_members():
    members = {}
    for cls in filter(inspect.isclass, PUBLIC_OBJECTS):
        for name, member in inspect.getmembers(cls):
            function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
            is_ours = inspect.isfunction(function) and function.__module__.startswith("gpuforest")
            # An override without a docstring shows that of its base class, which is checked there.
            inherits_docstring = not function.__doc__ and inspect.getdoc(member)
            if is_ours and not name.startswith("_") and not inherits_docstring:
                members[get_path(function)] = member
    return members


def get_path(value):
    return f"{value.__module__}.{value.__qualname__}"


PUBLIC_OBJECTS = find_public_objects()
PUBLIC_MEMBERS = find_public_members()


def find_numpydoc_errors(path):
    return {code: message for code, message in validate(path)["errors"] if code not in IGNORED_CHECKS}


def get_section_names(value, section):
    return {entry.name for entry in NumpyDocString(inspect.getdoc(value))[section]}


@pytest.mark.parametrize("value", PUBLIC_OBJECTS, ids=get_path)
def test_docstring_follows_numpydoc(value):
    errors = find_numpydoc_errors(get_path(value))
    if "PR01" in errors and not get_section_names(value, "Parameters"):
        # The fields of a result are documented once, as attributes.
        fields = {name for name in inspect.signature(value).parameters if not name.startswith("_")}
        assert fields <= get_section_names(value, "Attributes")
        del errors["PR01"]
    assert errors == {}


@pytest.mark.parametrize("path", PUBLIC_MEMBERS)
def test_member_docstring_follows_numpydoc(path):
    if isinstance(PUBLIC_MEMBERS[path], property):
        assert PUBLIC_MEMBERS[path].__doc__
    else:
        assert find_numpydoc_errors(path) == {}


@pytest.mark.parametrize("kind", KINDS)
def test_estimator_documents_its_defaults_and_fitted_attributes(kind):
    cls = type(make_estimator(kind))
    assert get_section_names(cls, "Attributes") == {name for name in dir(cls) if re.fullmatch(r"[a-z].*_", name)}
    parameters = inspect.signature(cls).parameters
    for entry in NumpyDocString(inspect.getdoc(cls))["Parameters"]:
        assert entry.type.endswith("default=" + repr(parameters[entry.name].default).replace("'", '"'))


@pytest.mark.parametrize("value", PUBLIC_OBJECTS, ids=get_path)
def test_example_runs(value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(value), {}, get_path(value), None, None)
    result = doctest.DocTestRunner(verbose=False).run(example)
    pyplot.close("all")
    assert result.attempted
    assert not result.failed
