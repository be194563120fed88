"""Fixed effects that are taken out of the data, and never become columns.

Least squares on what the effects leave of X and y has the slopes and the residuals of the
regression with every dummy (Frisch, Waugh and Lovell). See "Absorbed effects" in docs/numerics.md.
"""

from xpreg.absorb.solver import check, solve

__all__ = ["check", "solve"]
