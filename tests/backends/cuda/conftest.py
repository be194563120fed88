import shutil
from dataclasses import dataclass

import pytest

from tests.standin import cuda_on_cpu
from xpreg import backends
from xpreg.backends.cuda import FusedKernels
from xpreg.backends.numpy import NumpyBackend


@dataclass(frozen=True)
class OnThreads(NumpyBackend):
    """Runs the CUDA source on the CPU."""

    def launch(self, program, function, n_blocks, *arguments):
        cuda_on_cpu.launch(program.source, program.options, function, n_blocks, arguments)


@pytest.fixture(params=["threads", pytest.param("card", marks=pytest.mark.gpu)])
def fused(request):
    if request.param == "card":
        if request.config.getoption("--standin"):
            pytest.skip("the stand-in would run it on threads again")
        request.getfixturevalue("cupy")
        return backends.named("cupy").fused
    if shutil.which(cuda_on_cpu.COMPILER) is None:
        pytest.skip("needs a C++ compiler")
    return FusedKernels(OnThreads())
