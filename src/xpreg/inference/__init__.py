"""What follows from a solution and its factor: goodness of fit, likelihood, errors and tests."""

from xpreg.inference.covariance import COVARIANCES, Covariance, CovarianceEstimate, as_covariance
from xpreg.inference.diagnostics import Diagnostics
from xpreg.inference.distribution import SamplingDistribution
from xpreg.inference.likelihood import Likelihood, why_no_inference

__all__ = [
    "COVARIANCES",
    "Covariance",
    "CovarianceEstimate",
    "Diagnostics",
    "Likelihood",
    "SamplingDistribution",
    "as_covariance",
    "why_no_inference",
]
