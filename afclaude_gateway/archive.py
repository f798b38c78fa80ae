"""Imports afclaude's modules from its archive, and keeps their bytecode as Python does for an installed package.

zipimport alone compiles every module twice on every start, which takes longer than all the rest of starting.
"""

from __future__ import annotations

import contextlib
import marshal
import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import MAGIC_NUMBER, source_hash
from pathlib import Path
from types import CodeType, ModuleType
from zipimport import zipimporter

from . import home


class Importer:
    def __init__(self, archive: str) -> None:
        self._archive = zipimporter(archive)
        self._folder = home.chosen() / "bytecode"

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        base = os.path.join(self._archive.archive, *name.split("."))
        for origin in (f"{base}.py", os.path.join(base, "__init__.py")) if name.startswith("afclaude") else ():
            with contextlib.suppress(OSError):
                spec = ModuleSpec(name, self, origin=origin, loader_state=self._archive.get_data(origin))  # type: ignore[arg-type]
                spec.has_location, spec.submodule_search_locations = True, None if origin == f"{base}.py" else [base]
                return spec
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if spec := module.__spec__:
            source, spec.loader_state = spec.loader_state, None
            exec(code_of(spec.name, source, self._folder), module.__dict__)  # noqa: S102


def code_of(name: str, source: bytes, folder: Path) -> CodeType:
    """One hash tells whether the kept code is of this source, for this Python, and undamaged."""
    path = folder / f"{name}.{sys.implementation.cache_tag}"
    with contextlib.suppress(OSError):
        kept = path.read_bytes()
        if kept[:8] == source_hash(MAGIC_NUMBER + source + kept[8:]):
            return marshal.loads(kept[8:])  # type: ignore[no-any-return]  # noqa: S302
    code = compile(source, f"{name.replace('.', '/')}.py", "exec", dont_inherit=True, optimize=0)
    if not sys.dont_write_bytecode:
        data = marshal.dumps(code)
        with contextlib.suppress(OSError):
            home.replace(path, source_hash(MAGIC_NUMBER + source + data) + data)
    return code
