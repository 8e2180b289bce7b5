"""Every public function, estimator and method says in numpydoc form what it takes and what it returns."""

import inspect
import re
from pathlib import Path

import pytest
from sklearn.base import BaseEstimator

from winnable import api

# The hooks by which workflows and clusters drive an estimator. The manual's reference hides them too.
HOOKS = re.search(r'"!\^\((.*)\)\$"', (Path(__file__).parent.parent / "mkdocs.yml").read_text("utf-8"))[1]


def public_callables():
    for name in api.__all__:
        item = getattr(api, name)
        if inspect.isfunction(item) or item is api.View:
            yield name, item
        elif issubclass(item, BaseEstimator):
            yield name, item
            for member, method in inspect.getmembers(item, inspect.isfunction):
                method = inspect.unwrap(method)
                if (
                    method.__module__.startswith("winnable")
                    and not member.startswith("_")
                    and not re.fullmatch(HOOKS, member)
                ):
                    yield method.__qualname__, method


CALLABLES = dict(public_callables())


def entries(docstring, section):
    """Each heading of a section, with the indented description under it."""
    found = re.search(rf"^{section}\n-+\n(.*?)(?=^\S[^\n]*\n-+$|\Z)", docstring, re.DOTALL | re.MULTILINE)
    return re.findall(r"^(\S.*)\n?((?:    .*\n?)*)", found[1] if found else "", re.MULTILINE)


@pytest.mark.parametrize("name", CALLABLES)
def test_each_parameter_and_the_return_are_documented(name):
    item = CALLABLES[name]
    signature, docstring = inspect.signature(item), inspect.cleandoc(item.__doc__ or "")
    parameters = {key: value for key, value in signature.parameters.items() if key != "self"}
    assert docstring
    assert [key for key, value in parameters.items() if value.kind is value.VAR_KEYWORD] == []
    described = [heading.partition(" :")[0] for heading, text in entries(docstring, "Parameters") if text.strip()]
    assert {key.strip(" *") for heading in described for key in heading.split(",")} == set(parameters)
    if inspect.isfunction(item) and signature.return_annotation is not None:
        returns = entries(docstring, "Returns")
        assert returns and all(text.strip() for _, text in returns)
