"""Reads a run's config.yml, which may be someone else's. nerfstudio's own loader would run any code that it names."""

import dataclasses
from collections.abc import Iterator
from enum import Enum
from functools import cache, partial
from pathlib import Path
from typing import Any, NoReturn

import yaml
from nerfstudio.configs.dataparser_configs import dataparsers

from fsnerf_plugin import methods
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.runs.plain_config import unreadable
from fsnerf_plugin.scene.model import SceneModelConfig
from fsnerf_plugin.training.run_config import FsnerfTrainerConfig

_PYTHON = "tag:yaml.org,2002:python/"
_PATHS = [f"{module}.{kind}Path" for module in ("pathlib", "pathlib._local") for kind in ("Posix", "Windows")]
# It unpickles a file of the capture.
_UNSAFE_DATAPARSER = "minimal-parser"


def read_config(path: Path) -> FsnerfTrainerConfig:
    try:
        with path.open("rb") as file:
            config = yaml.load(file, _loader())
        if not isinstance(config, FsnerfTrainerConfig) or not isinstance(config.pipeline.model, SceneModelConfig):
            raise ValueError("it holds something else")
    except FsnerfError:
        raise
    except Exception as error:
        raise unreadable(path, error) from error
    return config


@cache
def _loader() -> type[yaml.SafeLoader]:
    """Knows what the default configs are made of, and nothing else."""

    class KnownClasses(yaml.SafeLoader):
        pass

    add = KnownClasses.add_constructor
    stock = [config for name, config in dataparsers.items() if name != _UNSAFE_DATAPARSER]
    for part in _parts([methods.fsnerf.config, methods.fsnerf_splat.config, stock]):
        if isinstance(part, Enum):
            add(_tag("object/apply", type(part)), partial(_from_arguments, type(part)))
        elif callable(part):
            add(_tag("name", part), partial(_itself, part))
        elif dataclasses.is_dataclass(part):
            add(_tag("object", type(part)), partial(_from_fields, type(part)))
    for name in _PATHS:
        add(f"{_PYTHON}object/apply:{name}", partial(_from_arguments, Path))
    add(f"{_PYTHON}tuple", lambda loader, node: tuple(loader.construct_sequence(node, deep=True)))
    KnownClasses.add_multi_constructor(_PYTHON, _refuse)
    return KnownClasses


def _parts(value: Any) -> Iterator[Any]:
    yield value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = vars(value)
    if isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _parts(inner)


def _tag(kind: str, named: Any) -> str:
    return f"{_PYTHON}{kind}:{named.__module__}.{named.__name__}"


def _itself(named: Any, loader: yaml.SafeLoader, node: yaml.Node) -> Any:
    return named


def _from_arguments(kind: type, loader: yaml.SafeLoader, node: yaml.SequenceNode) -> Any:
    return kind(*loader.construct_sequence(node, deep=True))


def _from_fields(kind: type, loader: yaml.SafeLoader, node: yaml.MappingNode) -> Any:
    config: Any = object.__new__(kind)
    # The trainer's config migrates older formats in __setstate__.
    restore = getattr(config, "__setstate__", vars(config).update)
    restore(loader.construct_mapping(node, deep=True))
    return config


def _refuse(loader: yaml.SafeLoader, tag: str, node: yaml.Node) -> NoReturn:
    raise FsnerfError(
        f"{node.start_mark.name} names {tag.rpartition(':')[2]}, which fsnerf does not build, since a config.yml can "
        "run code that way. Give a run of fsnerf or fsnerf-splat; if a newer fsnerf made it, upgrade."
    )
