"""A library's namespace, with quicker forms of some functions."""

from __future__ import annotations

from typing import Any


class Overlay:
    """A module, with some of its functions replaced."""

    def __init__(self, module: Any, **replacements: Any) -> None:
        vars(self).update(replacements, _module=module)

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, value := getattr(self._module, name))
        return value
