"""JAX, on any of its devices that has float64, or on several."""

from xpreg.backends.jax.backend import default, devices, differentiate, float64_scope, named, of

__all__ = ["default", "devices", "differentiate", "float64_scope", "named", "of"]
