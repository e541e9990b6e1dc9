"""Imports one module of a large library without the parts of that library that we never call."""

import contextlib
import importlib.util
import sys
from collections.abc import Iterable
from types import ModuleType


class _Placeholder(ModuleType):
    """A module in which every name is None."""

    def __getattr__(self, name: str) -> None:
        return None


def import_without(name: str, unused: Iterable[str]) -> ModuleType:
    """Import a module, but neither its top package's `__init__` nor the `unused` modules that it asks for.

    It only saves time. If the module cannot do without them, it is imported in the usual way. Nothing incomplete stays
    in `sys.modules`, so a later import of the library gets all of it.
    """
    package = name.partition(".")[0]
    if package in sys.modules or not (spec := importlib.util.find_spec(package)):
        return importlib.import_module(name)
    placeholders = {module: _Placeholder(module) for module in unused if module not in sys.modules}
    sys.modules.update({package: importlib.util.module_from_spec(spec), **placeholders})
    try:
        with contextlib.suppress(Exception):  # A real fault is raised again by the usual import.
            return importlib.import_module(name)
    finally:
        for module in list(sys.modules):
            if module in placeholders or module.partition(".")[0] == package:
                del sys.modules[module]
    return importlib.import_module(name)
