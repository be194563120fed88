"""A progress bar that costs nothing until a run has lasted long enough to want one."""

from __future__ import annotations

import threading
import time
from typing import Any

_PATIENCE_SECONDS = 2.0


class Progress:
    """`show` is True for always, False for never, None for long runs that someone watches."""

    def __init__(self, show: bool | None, unit: str) -> None:
        self._show = show
        self._unit = unit
        self._due = time.monotonic() + (0.0 if show else _PATIENCE_SECONDS)
        self._count = 0
        self._bar: Any = None
        self._lock = threading.Lock()

    def advance(self, count: int, note: str = "") -> None:
        if self._show is False:
            return
        with self._lock:
            self._count += count
            if self._bar is not None:
                self._bar.set_postfix_str(note, refresh=False)
                self._bar.update(count)
            elif time.monotonic() >= self._due:
                self._bar = self._open()

    def _open(self) -> Any:
        from tqdm.auto import tqdm

        return tqdm(
            desc="xpreg",
            unit=f" {self._unit}",
            unit_scale=self._unit == "rows",
            initial=self._count,
            leave=False,
            disable=False if self._show else None,
        )

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def __reduce__(self) -> str:
        # A copy sent to another process has no terminal to draw on.
        return "SILENT"


SILENT = Progress(False, "")
