"""The errors' scale and correlation: σ, AR(1), and dense or banded matrices."""
