"""Our own copies of gsplat's and nerfacc's Python layers, which call our builds.

Those hold only what we call. A library has one place for its binary, so stock methods in this process would get ours
from there. We import the same files again under other names, and leave the libraries themselves alone.
"""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Literal

Extension = Literal["nerfacc", "gsplat"]
EXTENSIONS: tuple[Extension, ...] = ("nerfacc", "gsplat")


def package_folder(extension: Extension) -> Path:
    spec = importlib.util.find_spec(extension)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


def _loader(extension: Extension) -> ModuleType:
    """Start a copy of the package, without its `__init__`, and with an empty module where it would start a build."""
    package, loader = ModuleType(f"_fsnerf_{extension}"), ModuleType(f"_fsnerf_{extension}.cuda._backend")
    package.__path__ = [str(package_folder(extension))]
    sys.modules.update({package.__name__: package, loader.__name__: loader})
    return loader


LOADERS = {extension: _loader(extension) for extension in EXTENSIONS}
"""At every call, a copy fetches its binary from its loader's `_C`. `extensions.load_extension` puts it there."""

gsplat = importlib.import_module("_fsnerf_gsplat.cuda._wrapper")
nerfacc_grid = importlib.import_module("_fsnerf_nerfacc.grid")
nerfacc_volrend = importlib.import_module("_fsnerf_nerfacc.volrend")
