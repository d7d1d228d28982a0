"""Embeddings of an ensemble: the metric space of its distances, and a kernel's feature space."""

from calib_fast.embedding.classical import mds
from calib_fast.embedding.features import feature_space, rbf_kernel
from calib_fast.embedding.landmarks import landmark_mds
from calib_fast.embedding.result import Embedding

__all__ = ["Embedding", "feature_space", "landmark_mds", "mds", "rbf_kernel"]
