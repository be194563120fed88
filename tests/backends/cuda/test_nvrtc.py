"""Every program compiles as CuPy would compile it. That needs no card."""

import pytest

from xpreg.backends.cuda import Program, tiling

PROGRAMS = [Program(name, pitch) for name in ("products", "gradient") for pitch in tiling._PITCHES]
PROGRAMS += [Program.for_columns(name, 1) for name in ("count_weights", "widen")]


@pytest.fixture
def nvrtc(request):
    if not request.config.getoption("--standin"):
        return pytest.importorskip("cuda.bindings.nvrtc")
    from cuda.bindings import nvrtc

    return nvrtc


@pytest.mark.gpu
@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90"])
@pytest.mark.parametrize("program", PROGRAMS, ids=str)
def test_it_compiles_without_a_warning(nvrtc, program, architecture):
    options = [option.encode() for option in (*program.options, f"-arch={architecture}")]
    _, handle = nvrtc.nvrtcCreateProgram(program.source.encode(), b"xpreg.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(handle, len(options), options)
    nvrtc.nvrtcGetProgramLog(handle, log := bytearray(nvrtc.nvrtcGetProgramLogSize(handle)[1]))
    nvrtc.nvrtcGetPTX(handle, code := bytearray(nvrtc.nvrtcGetPTXSize(handle)[1]))
    size = nvrtc.nvrtcGetCUBINSize(handle)[1]
    nvrtc.nvrtcDestroyProgram(handle)
    assert (status, log.decode().strip("\0 \n")) == (0, "")
    assert size > 0
    assert (b"mma.sync" in code) == (program.name == "products" and architecture != "sm_75")
