"""Choosing a few models that represent an ensemble."""

from calib_fast.analysis.selection.choose import select_models
from calib_fast.analysis.selection.result import Selection

__all__ = ["Selection", "select_models"]
