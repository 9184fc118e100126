"""Has imports take the script's modules as they were when the job began."""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import importlib.util
import linecache
import os
import sys
import types
import zlib
from collections.abc import Sequence


class FrozenSources(importlib.abc.MetaPathFinder):
    def __init__(self, sources: dict[str, bytes], script: str) -> None:
        self._sources = sources
        self._root = os.path.dirname(script)

    def install(self) -> None:
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), self)

    def compile(self, path: str) -> types.CodeType:
        code = compile(self._sources[path], path, "exec", dont_inherit=True)
        # Without a time, tracebacks never look at the file again.
        lines = importlib.util.decode_source(self._sources[path]).splitlines(keepends=True)
        linecache.cache[path] = (len(self._sources[path]), None, lines, path)
        return code

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        last = name.rpartition(".")[2]
        for entry in sys.path if path is None else path:
            folder = os.path.realpath(entry)
            package = os.path.join(folder, last)
            for file in (os.path.join(package, "__init__.py"), package + ".py"):
                if file in self._sources:
                    return importlib.util.spec_from_file_location(
                        name, file, loader=_Loader(name, file, self)
                    )
            # An earlier entry of the search path wins, as it always does.
            found = importlib.machinery.PathFinder.find_spec(name, [entry])
            if found is not None and found.loader is not None:
                return None
        return None

    def describe_others(self) -> str:
        """Checksums of imported modules beside the script that were past the limits."""
        lines = []
        for module in list(sys.modules.values()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if not isinstance(file, str) or not file.startswith(self._root + os.sep):
                continue
            ours = (sys.prefix + os.sep, os.path.dirname(__file__) + os.sep)
            is_library = "-packages" in file or file.startswith(ours)
            if file.endswith(".py") and file not in self._sources and not is_library:
                with open(file, "rb") as text:
                    lines.append(f"the checksum of {file} = {zlib.crc32(text.read())}\n")
        return "".join(sorted(lines))


class _Loader(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, path: str, sources: FrozenSources) -> None:
        super().__init__(name, path)
        self._frozen = sources

    def get_code(self, fullname: str) -> types.CodeType:
        return self._frozen.compile(self.path)
