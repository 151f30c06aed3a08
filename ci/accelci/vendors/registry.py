"""The vendors by name: the built-in ones, and those that installed packages add."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from accelci.errors import UsageError
from accelci.vendors.base import Vendor
from accelci.vendors.guard import guard

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "accelci.vendors"


class Registry(Mapping[str, Vendor]):
    """Installed packages are searched only for a name that is not built in, or for a list of all."""

    def __init__(self, built_in: Iterable[Vendor]) -> None:
        self._loaded = {vendor.name: vendor for vendor in built_in}

    def __getitem__(self, name: str) -> Vendor:
        if name not in self._loaded:
            self._loaded[name] = _load(self._offered[name])
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._loaded, *self._offered]))

    def __len__(self) -> int:
        return len(self._loaded.keys() | self._offered.keys())

    @cached_property
    def _offered(self) -> "dict[str, EntryPoint]":
        from importlib.metadata import entry_points  # slow to import

        return {entry.name: entry for entry in entry_points(group=GROUP)}


def _load(entry: "EntryPoint") -> Vendor:
    package = f"the package {entry.dist.name}" if entry.dist else "its package"
    try:
        return guard(_instance(entry), package)
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"the vendor '{entry.name}' cannot be loaded from {entry.value}: {type(error).__name__}: {error}. "
            f"Repair or uninstall {package}."
        ) from None


def _instance(entry: "EntryPoint") -> Vendor:
    made = entry.load()
    if not (isinstance(made, type) and issubclass(made, Vendor)):
        raise TypeError("it is not a subclass of accelci.vendors.api.Vendor")
    vendor = made()
    if vendor.name != entry.name:
        raise ValueError(f"its `name` is {vendor.name!r}")
    try:
        inspect.signature(vendor.container_access).bind((), runtime=None, template=None, static=None)
    except TypeError:
        raise TypeError("its `container_access` must take (self, devices, **options)") from None
    return vendor
