"""The examples in the docstrings of the public ops."""

import doctest
import inspect

import pytest

from fsnerf_plugin import ops
from fsnerf_plugin.ops import contracts

PUBLIC = {name: getattr(ops, name) for name in ops.__all__} | vars(ops.Backend)
OPS = [name for name, value in PUBLIC.items() if inspect.isfunction(value) and not name.startswith("_")]


@pytest.mark.parametrize("name", OPS)
def test_an_op_has_an_example_that_gives_what_it_says(name):
    assert ">>>" in PUBLIC[name].__doc__
    text = f"{contracts.__doc__}\n{PUBLIC[name].__doc__}"
    example = doctest.DocTestParser().get_doctest(text, {}, name, None, None)
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0
