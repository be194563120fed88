"""PyTorch, on any device that has float64."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import array_api_compat.torch as compat
import numpy as np
import torch

from xpreg.backends.arrays import HostArray, Namespace
from xpreg.backends.base import NativeBackend
from xpreg.backends.overlay import Overlay
from xpreg.errors import InputTypeError

_NUMPY_FLOATS = torch.float16, torch.float32, torch.float64


def _clip(values: torch.Tensor, low: Any, high: Any) -> torch.Tensor:
    """The standard's wrapper may assign through masks, each of which waits for a device."""
    values = values if low is None else torch.clamp(values, min=low)
    return values if high is None else torch.clamp(values, max=high)


def _vecdot(first: torch.Tensor, second: torch.Tensor, axis: int = -1) -> torch.Tensor:
    """The standard's wrapper makes a product of 1 × 1 matrices for each result."""
    return torch.linalg.vecdot(first, second, dim=axis)


@dataclass(frozen=True)
class TorchBackend(NativeBackend):
    module: str = "array_api_compat.torch"

    differentiable: ClassVar[bool] = True
    xp: ClassVar[Namespace] = cast(Namespace, Overlay(compat, clip=_clip, vecdot=_vecdot))

    @property
    def on_host(self) -> bool:
        return bool(self.place.type == "cpu")

    def free_memory(self) -> int:
        if self.place.type != "cuda":
            return super().free_memory()
        cached = torch.cuda.memory_reserved(self.place) - torch.cuda.memory_allocated(self.place)
        return int(torch.cuda.mem_get_info(self.place)[0] + cached)

    def from_host(self, array: HostArray) -> torch.Tensor:
        # PyTorch takes neither read-only arrays nor negative strides, but it takes copies of them.
        array = np.asarray(array)
        if self.on_host or array.nbytes <= self.block_bytes:
            return torch.from_numpy(np.array(array)).to(self.place)
        if array.flags.writeable and array.flags.forc and min(array.strides) > 0:
            return torch.from_numpy(array).to(self.place)
        size = max(1, self.block_bytes * len(array) // array.nbytes)
        dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
        copy = torch.empty(array.shape, dtype=dtype, device=self.place)
        for start in range(0, len(array), size):
            copy[start : start + size] = torch.from_numpy(np.array(array[start : start + size]))
        return copy

    def to_host(self, array: torch.Tensor) -> HostArray:
        array = array.float() if array.dtype == torch.bfloat16 else array
        return np.asarray(array.numpy(force=True))

    def host_view(self, array: torch.Tensor) -> HostArray | None:
        in_numpy = not array.is_floating_point() or array.dtype in _NUMPY_FLOATS
        shared = self.on_host and in_numpy and not array.is_neg()
        return self.to_host(array) if shared else None

    def synchronize(self, array: torch.Tensor | None = None) -> None:
        if self.place.type == "cuda":
            torch.cuda.synchronize(self.place)

    def stop_gradient(self, array: torch.Tensor) -> torch.Tensor:
        return array.detach()

    def segment_sum(self, values: torch.Tensor, segments: torch.Tensor, count: int) -> torch.Tensor:
        if not self.on_host:  # There `index_add_` adds in the order in which threads arrive.
            return super().segment_sum(values, segments, count)
        sums: torch.Tensor = self.zeros(count, values.shape[1])
        return sums.index_add_(0, segments, values)

    def cholesky(self, matrix: torch.Tensor) -> torch.Tensor | None:
        upper, failure = torch.linalg.cholesky_ex(matrix, upper=True)
        return None if failure else upper

    def qr_r(self, matrix: torch.Tensor) -> torch.Tensor:
        return torch.linalg.qr(matrix, mode="r").R

    def solve_upper(
        self, R: torch.Tensor, right: torch.Tensor, *, transpose: bool = False
    ) -> torch.Tensor:
        return torch.linalg.solve_triangular(R.T if transpose else R, right, upper=not transpose)


def of(array: torch.Tensor) -> TorchBackend:
    if not _has_float64(array.device):
        raise InputTypeError(
            f"xpreg computes in float64, which {array.device.type!r} lacks. Use the CPU, as with "
            "tensor.cpu(), or a CUDA device."
        )
    if array.layout != torch.strided:
        raise InputTypeError("A sparse tensor cannot be read by rows. Pass a SciPy sparse matrix.")
    return TorchBackend(place=array.device)


def _has_float64(device: torch.device) -> bool:
    if device.type == "xpu":
        return bool(torch.xpu.get_device_properties(device).has_fp64)
    return device.type not in ("mps", "xla", "hpu", "meta")


def named(kind: str, number: int | None) -> TorchBackend | None:
    if kind == "cpu":
        return None if number else TorchBackend(place=torch.device("cpu"))
    kind = "cuda" if kind == "gpu" else kind
    count = getattr(getattr(torch, kind, None), "device_count", None)
    if count is None or (number or 0) >= count():
        return None
    return of(torch.empty(0, device=torch.device(kind, number)))


def default() -> TorchBackend:
    return of(torch.empty(0))


def devices() -> list[str]:
    count = torch.cuda.device_count()
    return ["cpu", *(f"cuda:{i} {torch.cuda.get_device_name(i)}" for i in range(count))]


def differentiate(
    value: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    prediction: torch.Tensor,
    target: torch.Tensor,
) -> torch.Tensor:
    """The derivative of an elementwise function in its first argument."""
    recorded = torch.is_grad_enabled() and (prediction.requires_grad or target.requires_grad)
    with torch.inference_mode(False), torch.enable_grad():
        # Tensors that were made in inference mode cannot enter a graph, though copies can.
        point = prediction.clone().requires_grad_()
        try:
            total = value(point, target.clone()).sum()
            return torch.autograd.grad(total, point, create_graph=recorded)[0]
        except RuntimeError as error:
            if not re.search("grad|graph", str(error)):
                raise
            raise InputTypeError(
                "PyTorch cannot differentiate this Custom loss. Write `value` with operators or "
                "PyTorch's functions, and none in place, or pass `derivative`."
            ) from error
