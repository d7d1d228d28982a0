"""Whether a fit's standardized residuals look like the noise that was assumed."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from calib_fast._runtime.serialization import Serializable
from calib_fast._types import Floats, Ints
from calib_fast._validation.arrays import validate_count

Verdict = Literal["overfit", "underfit", "correlated", "biased", "non-normal", "consistent"]

_FALSE_POSITIVE_RATE = 0.01
_FITTED_MEAN_P_VALUE = 0.99
"""Above this, the means were fitted, and the test for bias takes no part of the rate."""
_SHAPIRO_RANGE = range(3, 5001)
_MEANINGS = {
    "overfit": "the residuals are too small: the noise was fitted, or sigma is too large",
    "underfit": "the residuals are too large: the model misses something, or sigma is too small",
    "correlated": "neighboring residuals are not independent: fix the model, or use an AR1",
    "biased": "an output's mean residual is not zero: the model is offset from the data",
    "non-normal": "the residuals have outliers or skew: try Student-t or log-normal errors",
    "consistent": "the residuals look like the noise that was assumed",
}


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Serializable):
    """Four tests of the standardized residuals e, with a joint false-positive rate of 1 %.

    Attributes
    ----------
    chi2, dof, reduced_chi2
        χ² = Σ e², the non-missing observations less the fitted parameters, and their ratio.
    p_value
        Of χ², two-sided.
    normality_p_value
        Shapiro-Wilk, or D'Agostino-Pearson past 5,000 residuals; NaN if they are too few or equal.
    autocorrelation : ndarray of shape (n_outputs,)
        At lag 1, about the output's mean and between adjacent rows (or, if it has none, its
        closest ones); NaN if it has too few.
    autocorrelation_p_value
        Of all outputs together.
    verdict
        The first that holds of ``"overfit"``, ``"underfit"``, ``"correlated"``, ``"biased"``,
        ``"non-normal"`` and ``"consistent"``.
    bias : ndarray of shape (n_outputs,)
        The mean of e; NaN for an output without observations.
    bias_p_value
        Of the output whose mean is most significant, corrected for their number.

    Examples
    --------
    >>> loglike = cf.GaussianLikelihood(np.sin(np.arange(100) / 5), sigma=0.7)
    >>> loglike.diagnose(np.zeros(100), n_parameters=0).autocorrelation.round(2)
    array([0.97])
    """

    chi2: float
    dof: int
    reduced_chi2: float
    p_value: float
    normality_p_value: float
    autocorrelation: Floats
    autocorrelation_p_value: float
    verdict: Verdict
    bias: Floats
    bias_p_value: float

    def __repr__(self) -> str:
        lag_1, bias = (
            np.array2string(values, precision=2, threshold=8, suppress_small=True)
            for values in (self.autocorrelation, self.bias)
        )
        return (
            f"{self.verdict}: {_MEANINGS[self.verdict]}\n"
            f"  chi2 = {self.chi2:.5g} on {self.dof} degrees of freedom, reduced "
            f"{self.reduced_chi2:.3g} (p = {self.p_value:.2g})\n"
            f"  lag-1 autocorrelation {lag_1} (p = {self.autocorrelation_p_value:.2g})\n"
            f"  mean {bias} (p = {self.bias_p_value:.2g})\n"
            f"  normality (p = {self.normality_p_value:.2g})\n"
            f"  chi2 means nothing if sigma was fitted too."
        )


def _estimate_lag_1(rows: Ints, residuals: Floats) -> tuple[float, float, float]:
    """An output's autocorrelation, and its exact mean and std for independent normal errors."""
    if (n := len(rows)) < 3 or not np.ptp(residuals):
        return math.nan, math.nan, math.nan
    steps = np.diff(rows)
    is_pair = steps == steps.min()  # 1, unless the output is on a coarser grid than the rows
    centered = residuals - residuals.mean()
    centered /= np.abs(centered).max()
    pair_count, triple_count = is_pair.sum(), np.sum(is_pair[1:] & is_pair[:-1])
    ratio = (centered[1:] * centered[:-1]) @ is_pair / (centered @ centered)
    # With ½ in A at each pair and M the centering, these are the traces of MA and of its square.
    trace = -pair_count / n
    square_trace = pair_count / 2 - (pair_count + triple_count) / n + trace**2
    variance = 2 * ((n - 1) * square_trace - trace**2) / ((n - 1) ** 2 * (n + 1))
    scale = (n - 1) / pair_count  # 1 without missing rows
    return scale * ratio, scale * trace / (n - 1), scale * math.sqrt(variance)


def _combine_one_sided(z_scores: Floats) -> float:
    """The p-value of Σ max(z, 0)², which is a binomial mixture of χ²."""
    from scipy import special, stats

    statistic, counts = np.square(np.maximum(z_scores, 0)).sum(), np.arange(1, len(z_scores) + 1)
    weights = stats.binom.pmf(counts, len(z_scores), 0.5)
    return float(weights @ special.chdtrc(counts, statistic)) if statistic else 1.0


def _test_independence(estimates: Floats, lengths: Ints, n_parameters: int) -> float:
    is_tested = ~np.isnan(estimates[:, 0])
    if not is_tested.any():
        return math.nan
    (value, null_mean, null_std), n = estimates[is_tested].T, lengths[is_tested]
    # Fitting lowers the autocorrelation: not at all for a rough model, and this far if every
    # parameter took one of this output's lowest frequencies. As in the Durbin-Watson test, only
    # what lies beyond those bounds counts.
    lowest_mean = np.minimum(null_mean, -np.sinc(1 - np.minimum(n_parameters / n, 1)))
    sides = (value - null_mean) / null_std, (lowest_mean - value) / null_std
    return min(2 * min(map(_combine_one_sided, sides)), 1.0)


def _test_bias(means: Floats, lengths: Ints) -> float:
    z_scores = np.abs(means * np.sqrt(lengths))[lengths > 0]
    smallest = math.erfc(z_scores.max() / math.sqrt(2))
    return float(-np.expm1(len(z_scores) * np.log1p(-smallest)))  # Šidák's correction


def _test_normality(residuals: Floats, fitted_fraction: float) -> float:
    from scipy import stats

    if (n := len(residuals)) < _SHAPIRO_RANGE.start or not np.ptp(residuals):
        return math.nan
    standard = (residuals - residuals[0]) / np.ptp(residuals)
    p_value = float((stats.shapiro if n in _SHAPIRO_RANGE else stats.normaltest)(standard).pvalue)
    if p_value >= _FALSE_POSITIVE_RATE:
        return p_value
    return max(p_value, _test_beyond_leverage(residuals, fitted_fraction))


def _test_beyond_leverage(residuals: Floats, fitted_fraction: float) -> float:
    """The p-value of the skewness and the kurtosis that a fit's unequal leverages cannot explain.

    At worst the fit has made `fitted_fraction` of the residuals 0. The others are then normal, and
    their moments are those of all residuals, rescaled.
    """
    from scipy import special

    n = len(residuals)
    max_excess, free_count = 3 * fitted_fraction / (1 - fitted_fraction), n * (1 - fitted_fraction)
    if max_excess < 0.5 * math.sqrt(24 / n):  # half the standard error of a kurtosis
        return 0.0
    centered = (residuals - residuals.mean()) / np.ptp(residuals)
    skewness, kurtosis = (np.mean(centered**p) / np.mean(centered**2) ** (p / 2) for p in (3, 4))
    # The logarithm of a sample's kurtosis is nearer to normal than the kurtosis is.
    z_scores = (
        abs(skewness) * math.sqrt((1 - fitted_fraction) * free_count / 6),
        math.log(kurtosis / (3 + max_excess)) * math.sqrt(9 * free_count / 24),
        math.log(3 / kurtosis) * math.sqrt(9 * n / 24),
    )
    return min(4 * float(special.ndtr(-max(z_scores))), 1.0)


@np.errstate(all="ignore")
def diagnose(series: list[tuple[Ints, Floats]], n_parameters: int) -> Diagnosis:
    """`series` has, for each output, the observed rows and their standardized residuals."""
    from scipy import stats

    residuals = np.concatenate([values for _, values in series])
    fitted = validate_count(n_parameters, "n_parameters", 0, len(residuals) - 1)
    chi2, dof = float(residuals @ residuals), len(residuals) - fitted
    too_small, too_large = stats.chi2.cdf(chi2, dof), stats.chi2.sf(chi2, dof)
    lengths = np.array([len(rows) for rows, _ in series])
    lag_1 = np.array([_estimate_lag_1(*output) for output in series])
    means = np.array([values.sum() for _, values in series]) / lengths
    p_values: dict[Verdict, float] = {
        "overfit": 2 * too_small,
        "underfit": 2 * too_large,
        "correlated": _test_independence(lag_1, lengths, fitted),
        "biased": _test_bias(means, lengths),
        "non-normal": _test_normality(residuals, fitted / len(residuals)),
        "consistent": 0,
    }
    test_count = 3 if p_values["biased"] > _FITTED_MEAN_P_VALUE else 4
    level = 1 - (1 - _FALSE_POSITIVE_RATE) ** (1 / test_count)  # they are nearly independent
    return Diagnosis(
        chi2=chi2,
        dof=dof,
        reduced_chi2=chi2 / dof,
        p_value=float(2 * min(too_small, too_large)),
        normality_p_value=p_values["non-normal"],
        autocorrelation=np.clip(lag_1[:, 0], -1, 1),
        autocorrelation_p_value=p_values["correlated"],
        verdict=next(verdict for verdict, p_value in p_values.items() if p_value < level),
        bias=means,
        bias_p_value=p_values["biased"],
    )
