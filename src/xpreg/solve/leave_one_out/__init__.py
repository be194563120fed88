"""Each row's residual under ridge fitted to all the others, with no fit for each row."""

from xpreg.solve.leave_one_out.driver import residuals

__all__ = ["residuals"]
