"""Fast, exact distances, likelihoods, MDS and feature spaces for model calibration."""

import sys

from calib_fast import plot, spatial
from calib_fast._runtime.serialization import register_public_classes
from calib_fast.analysis.coverage import Coverage, prior_coverage
from calib_fast.analysis.diagnostics import Diagnosis
from calib_fast.analysis.selection import Selection, select_models
from calib_fast.covariance.ar1 import AR1
from calib_fast.efficiency import Efficiency
from calib_fast.embedding import Embedding, feature_space, landmark_mds, mds, rbf_kernel
from calib_fast.likelihood.custom import CustomLikelihood
from calib_fast.likelihood.gaussian import GaussianLikelihood, log_likelihood
from calib_fast.likelihood.laplace import LaplaceLikelihood
from calib_fast.likelihood.log_normal import LogNormalLikelihood
from calib_fast.likelihood.poisson import PoissonLikelihood
from calib_fast.likelihood.student_t import StudentTLikelihood
from calib_fast.misfit import Misfit, distance
from calib_fast.pairwise import pairwise_distances
from calib_fast.problem.problem import Problem

__version__ = "0.1.0"

__all__ = [
    "AR1",
    "Coverage",
    "CustomLikelihood",
    "Diagnosis",
    "Efficiency",
    "Embedding",
    "GaussianLikelihood",
    "LaplaceLikelihood",
    "LogNormalLikelihood",
    "Misfit",
    "PoissonLikelihood",
    "Problem",
    "Selection",
    "StudentTLikelihood",
    "distance",
    "feature_space",
    "landmark_mds",
    "log_likelihood",
    "mds",
    "pairwise_distances",
    "plot",
    "prior_coverage",
    "rbf_kernel",
    "select_models",
    "spatial",
]

register_public_classes(sys.modules[__name__])
