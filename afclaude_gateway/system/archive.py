"""Imports afclaude's modules from its archive, and keeps their bytecode as an install would.

zipimport alone compiles every module twice on every start, which takes longer than all the rest.
"""

from __future__ import annotations

import contextlib
import io
import marshal
import os
import sys
import zipfile
from importlib.machinery import ModuleSpec
from importlib.util import MAGIC_NUMBER, source_hash
from pathlib import Path
from types import CodeType, ModuleType

from . import files

_HASH_BYTES = 8


class ArchiveImporter:
    """A finder and loader, for `sys.meta_path`, of the modules whose names start with afclaude."""

    def __init__(self, archive: str) -> None:
        self._archive = archive
        self._cache_folder = files.home_folder() / "bytecode"
        # Read at once, since an upgrade may replace the file under a running gateway.
        self._zip = zipfile.ZipFile(io.BytesIO(Path(archive).read_bytes()))
        self._members = set(self._zip.namelist())

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        base = name.replace(".", "/")
        for member in (f"{base}.py", f"{base}/__init__.py"):
            if name.startswith("afclaude") and member in self._members:
                origin = os.path.join(self._archive, *member.split("/"))
                spec = ModuleSpec(name, self, origin=origin, loader_state=member)  # type: ignore[arg-type]
                spec.has_location = True
                if member.endswith("/__init__.py"):
                    spec.submodule_search_locations = [os.path.dirname(origin)]
                return spec
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        spec = module.__spec__
        if spec is not None:
            source = self._zip.read(spec.loader_state)
            code = load_code(spec.name, source, self._cache_folder)
            exec(code, module.__dict__)  # noqa: S102


def load_code(name: str, source: bytes, cache_folder: Path) -> CodeType:
    """Returns a module's code from the cache, or else compiles it and stores it there.

    Under `python -B` the cache is not used, so that only what is in the archive runs.
    """
    path = cache_folder / f"{name}.{sys.implementation.cache_tag}"
    with contextlib.suppress(OSError):
        stored = b"" if sys.dont_write_bytecode else path.read_bytes()
        if stored[:_HASH_BYTES] == _checksum(source, stored[_HASH_BYTES:]):
            cached: CodeType = marshal.loads(stored[_HASH_BYTES:])  # noqa: S302
            return cached
    code = compile(source, f"{name.replace('.', '/')}.py", "exec", dont_inherit=True, optimize=0)
    if not sys.dont_write_bytecode:
        bytecode = marshal.dumps(code)
        with contextlib.suppress(OSError):
            files.replace(path, _checksum(source, bytecode) + bytecode)
    return code


def _checksum(source: bytes, bytecode: bytes) -> bytes:
    """One hash shows that the bytecode is of this source, for this Python, and undamaged."""
    return source_hash(MAGIC_NUMBER + source + bytecode)
