"""The values in a config.yml that was edited by hand. YAML reads a path and even 1e-3 as text, and off as false."""

import dataclasses
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from fsnerf_plugin.errors import FsnerfError

# For each type of field: what passes for it, and how to write that.
_KINDS: dict[Any, tuple[type, str]] = {
    bool: (Integral, "true or false, without quotes"),
    int: (Integral, "a whole number, without quotes"),
    float: (Real, "a number with a point, as in 0.001, without quotes"),
    Path: (Path, "a path"),
    NoneType: (NoneType, "null"),
}


def settle_types(config: Any, prefix: str = "") -> None:
    """Turns text into a path and 2.0 into 2 where those belong, and refuses other values of the wrong kind."""
    if isinstance(config, dict):
        for name, part in config.items():
            settle_types(part, f"{prefix}{name}.")
    elif dataclasses.is_dataclass(config) and not isinstance(config, type):
        for field in dataclasses.fields(config):
            value, kinds = getattr(config, field.name, None), _kinds_of_fields(type(config)).get(field.name, ())
            if isinstance(value, str) and Path in kinds and str not in kinds:
                setattr(config, field.name, Path(value).expanduser())
            # ns-render gives a stock dataparser its downscale factor as a float.
            elif isinstance(value, float) and value.is_integer() and int in kinds and float not in kinds:
                setattr(config, field.name, int(value))
            # Some of nerfstudio's defaults are not of their field's type.
            elif kinds and not any(_fits(value, kind) for kind in kinds) and value != field.default:
                wanted = ", or ".join(map(_wording, kinds))
                raise FsnerfError(f"config.yml has {prefix}{field.name}: {value!r:.60}. Write {wanted}.")
            settle_types(value, f"{prefix}{field.name}.")


@cache
def _kinds_of_fields(config: type) -> dict[str, tuple[Any, ...]]:
    try:
        hints = get_type_hints(config)
    except (NameError, TypeError):  # another plugin's dataparser may have hints that only a type checker can read
        return {}
    return {name: get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,) for name, hint in hints.items()}


def _fits(value: Any, kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    return kind not in _KINDS or isinstance(value, _KINDS[kind][0])


def _wording(kind: Any) -> str:
    return f"one of {', '.join(map(repr, get_args(kind)))}" if get_origin(kind) is Literal else _KINDS[kind][1]
