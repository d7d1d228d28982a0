"""Figures, with Matplotlib. Each function takes ``ax=``, returns the axes and never calls show."""

from calib_fast.plot._embeddings import embedding, spectrum
from calib_fast.plot._fits import residuals
from calib_fast.plot._forecasts import quantiles

__all__ = ["embedding", "quantiles", "residuals", "spectrum"]
