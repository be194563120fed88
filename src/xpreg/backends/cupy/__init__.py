"""CuPy, on one CUDA device."""

from xpreg.backends.cupy.backend import default, devices, named, of

__all__ = ["default", "devices", "named", "of"]
