"""Doctor visits in the RAND Health Insurance Experiment, as statsmodels ships the data."""

from statsmodels.datasets import randhie

import xpreg

data = randhie.load_pandas()
print(xpreg.fit(data.exog, data.endog).summary())
