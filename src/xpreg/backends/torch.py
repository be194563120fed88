"""PyTorch, on any device that has float64."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from xpreg.backends.arrays import HostArray
from xpreg.backends.base import NativeBackend
from xpreg.errors import InputTypeError

_NUMPY_FLOATS = torch.float16, torch.float32, torch.float64


@dataclass(frozen=True)
class TorchBackend(NativeBackend):
    module: str = "array_api_compat.torch"

    differentiable: ClassVar[bool] = True

    @property
    def on_host(self) -> bool:
        return bool(self.place.type == "cpu")

    def free_memory(self) -> int:
        if self.place.type != "cuda":
            return super().free_memory()
        cached = torch.cuda.memory_reserved(self.place) - torch.cuda.memory_allocated(self.place)
        return int(torch.cuda.mem_get_info(self.place)[0] + cached)

    def from_host(self, array: HostArray) -> torch.Tensor:
        # PyTorch takes neither read-only arrays nor negative strides.
        return torch.from_numpy(np.array(array)).to(self.place)

    def to_host(self, array: torch.Tensor) -> HostArray:
        array = array.float() if array.dtype == torch.bfloat16 else array
        return np.asarray(array.numpy(force=True))

    def host_view(self, array: torch.Tensor) -> HostArray | None:
        in_numpy = not array.is_floating_point() or array.dtype in _NUMPY_FLOATS
        shared = self.on_host and in_numpy and not array.is_neg()
        return self.to_host(array) if shared else None

    def synchronize(self, array: torch.Tensor) -> None:
        if self.place.type == "cuda":
            torch.cuda.synchronize(self.place)

    def stop_gradient(self, array: torch.Tensor) -> torch.Tensor:
        return array.detach()

    def segment_sum(self, values: torch.Tensor, segments: torch.Tensor, count: int) -> torch.Tensor:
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
    if array.device.type == "mps":
        raise InputTypeError("xpreg computes in float64, which 'mps' lacks. Pass tensor.cpu().")
    if array.layout != torch.strided:
        raise InputTypeError("A sparse tensor cannot be read by rows. Pass a SciPy sparse matrix.")
    return TorchBackend(place=array.device)


def default() -> TorchBackend:
    return of(torch.empty(0))


def devices() -> list[str]:
    count = torch.cuda.device_count()
    return ["cpu", *(f"cuda:{i} {torch.cuda.get_device_name(i)}" for i in range(count))]
