"""Checks the arguments of the API's functions against their annotations, before any work is done."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar, get_args, get_origin

from pydantic import ConfigDict, TypeAdapter, ValidationError

from fsnerf_plugin.errors import ApiError

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def checked(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Convert what plainly means a value of the right type, such as 1e3 for 1000, and refuse the rest."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            # An annotation in quotes names a class that is slow to import.
            if not isinstance(kind := signature.parameters[name].annotation, str) and name != "self":
                bound.arguments[name] = _converted(name, value, kind)
        return function(*bound.args, **bound.kwargs)

    return call


def _converted(name: str, value: Any, kind: Any) -> Any:
    try:
        if Path in get_args(kind):
            if "\0" in str(Path(value)):
                raise TypeError
            return Path(value).expanduser()
        # pydantic takes a name that is not UTF-8 for no string.
        if isinstance(value, str) and str in get_args(kind):
            return value
        return TypeAdapter(kind, config=ConfigDict(coerce_numbers_to_str=True)).validate_python(value)
    except (TypeError, RuntimeError):
        raise ApiError(f"{name} is {value!r:.60}. Give a path.") from None
    except ValidationError as error:
        choices = [word for part in (kind, *get_args(kind)) if get_origin(part) is Literal for word in get_args(part)]
        cure = f"Give one of {', '.join(choices)}" if choices else error.errors()[0]["msg"]
        raise ApiError(f"{name} is {value!r:.60}. {cure}.") from None
