"""Lets a package offer its modules' names without importing them until they are used."""

from collections.abc import Callable, Collection, Mapping
from importlib import import_module


def lazy_exports(package: str, modules: Mapping[str, Collection[str]]) -> Callable[[str], object]:
    """Makes a package's `__getattr__`. `modules` gives the names that each of its modules has."""
    homes = {name: f"{package}.{module}" for module, names in modules.items() for name in names}

    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = vars(import_module(package))[name] = getattr(import_module(homes[name]), name)
        return value

    return find
