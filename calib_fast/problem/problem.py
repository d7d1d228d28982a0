"""The function from parameters to a score, in the forms that optimizers and samplers ask for."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from calib_fast._compiler.objects import PreparedType, make_prepared_type
from calib_fast._dispatch.score import Score
from calib_fast._kernels.batches import make_problem_call
from calib_fast._runtime.memory import allocate, check_memory
from calib_fast._runtime.serialization import Serializable
from calib_fast._types import Floats, Seed
from calib_fast._validation.arrays import require, validate_count, validate_floats
from calib_fast._validation.labels import get_labels
from calib_fast.likelihood.base import Conditioning
from calib_fast.problem import derivatives, uncertainty
from calib_fast.problem.bounds import validate_bounds
from calib_fast.problem.datasets import Dataset
from calib_fast.problem.model import BATCH_REMEDY, Model
from calib_fast.problem.noise import validate_noise

if TYPE_CHECKING:
    from scipy.optimize import Bounds

_FLOAT64 = np.dtype(np.float64)


class Problem(Serializable):
    """A model and its data, as a function of the parameters: ``score(model(theta, *args))``.

    θ is the model's parameters, then the noise's. Every method takes one θ of shape (d,).
    `compute_log_posterior`, `compute_log_likelihood`, `compute_cost` and `run_model` also take a
    batch (W, d), and one θ inside ``@njit``. A run that gives NaN is a failed run.

    Parameters
    ----------
    model : callable
        ``model(theta, *args)`` returns one prediction, and sees only its own parameters. If it is
        compiled with ``numba.njit``, a batch is one kernel, on every core when that is faster.
    score : Misfit, Efficiency, likelihood, or tuple of likelihoods
        The values of several add. The model's result and `noise_bounds` are then tuples too.
    bounds : dict or list of (low, high)
        Closed, and perhaps infinite or None; low = high fixes a parameter.
    noise_bounds : dict or list of (low, high), optional
        For the likelihood's parameters, with a list of pairs for one per output. A bound outside
        the domain, such as σ = 0, moves inward by 1e-9 of the width.
    args : tuple
        The model's further arguments.
    log_prior : callable, optional
        Of one whole θ inside the bounds. Where it gives -inf or NaN, the model is not run.
    vectorized : bool
        Whether the model takes a block of shape (B, d) and returns a stack, in any memory order.
    map_function : callable, optional
        Runs the model over a batch in place of `map`, such as a pool's ``map``.

    Examples
    --------
    >>> def line(theta, x):
    ...     return theta[0] + theta[1] * x
    >>> x, misfit = np.arange(4.0), cf.Misfit([1.0, 3.0, 5.0, 7.0])
    >>> problem = cf.Problem(line, misfit, {"offset": (0, 5), "slope": (0, 5)}, args=(x,))
    >>> problem.compute_cost([[1, 2], [2, 2], [9, 2]])
    array([ 0.,  2., inf])
    """

    _model: Model
    _names: tuple[str, ...]
    _state: dict[str, Any]
    _shape: tuple[int]
    _is_likelihood: bool

    def __init__(
        self,
        model: Callable[..., Any],
        score: Score | tuple[Score, ...],
        bounds: Any,
        *,
        noise_bounds: Any = None,
        args: tuple[Any, ...] = (),
        log_prior: Callable[[Floats], float] | None = None,
        vectorized: bool = False,
        map_function: Callable[..., Any] | None = None,
    ) -> None:
        functions = {"model": model, "log_prior": log_prior, "map_function": map_function}
        for name, function in functions.items():
            if not callable(function) and (function is not None or name == "model"):
                raise TypeError(f"{name} must be a function, got {function!r:.60}")
        if not isinstance(args, tuple | list):
            raise TypeError(f"args must be a tuple, as in args=(x,), got {type(args).__name__}")
        intervals = validate_bounds(bounds)
        spans: list[dict[str, tuple[int, int]]] = []
        own_names = {interval.name for interval in intervals}
        state: dict[str, Any] = {"parameter_count": len(intervals), "args": tuple(args)}
        for noise in validate_noise(score, noise_bounds):
            spans.append({})
            for name, added in noise.items():
                spans[-1][name] = len(intervals), len(intervals) + len(added)
                for interval in added:
                    prefix = "noise_" if interval.name in own_names else ""
                    intervals.append(interval._replace(name=prefix + interval.name))
        if not intervals:
            raise ValueError("bounds and noise_bounds are empty, so there is no parameter")
        names, *limits = zip(*intervals, strict=True)
        state |= {"names": names, "bounds": np.array(limits), "spans": spans}
        state["score"] = score if isinstance(score, Score) else tuple(score)
        self._set_state(state | functions | {"vectorized": bool(vectorized)})
        if log_prior is not None:
            self._require_likelihood("log_prior")

    def __repr__(self) -> str:
        name = getattr(function := self._model.function, "__name__", type(function).__name__)
        return f"Problem({name}, {self._state['score']!r}, parameters {self._names})"

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """In θ's order. A list of bounds gives ``theta_0`` and so on, and outputs ``sigma_0``."""
        return self._names

    @property
    def bounds(self) -> Bounds:
        """In θ's order, as a `scipy.optimize.Bounds`."""
        from scipy.optimize import Bounds

        return Bounds(*self._model.bounds.copy())

    def _require_likelihood(self, name: str) -> None:
        if not self._is_likelihood:
            score = self._state["score"]
            raise ValueError(f"{name} needs a likelihood, but score is {score!r}; see compute_cost")

    def _validate_theta(self, theta: Any, max_ndim: float, name: str = "theta") -> Floats:
        array, d = validate_floats(theta, name), len(self._names)
        if array.ndim == 0 and d == 1:  # as from minimize_scalar
            return array.reshape(1)
        if array.shape[-1:] != (d,) or array.ndim > max_ndim:
            batch = f", or (W, {d}) for a batch" if max_ndim == 2 else f", or (..., {d})"
            is_transposed = array.ndim == 2 <= max_ndim and len(array) == d
            raise ValueError(
                f"{name} has shape {array.shape}, expected ({d},) for {', '.join(self._names)}"
                f"{batch if max_ndim > 1 else ''}{'; transpose it' if is_transposed else ''}"
            )
        labels = get_labels(theta, name).get_coordinates(array.ndim - 1)
        labels = np.array([*theta]) if isinstance(theta, Mapping) else labels  # as from lmfit
        if labels is not None and {*labels} & {*self._names} and (*labels,) != self._names:
            raise ValueError(
                f"{name} has the labels {labels.tolist()}, expected {list(self._names)}; reindex "
                f"it, or pass to_numpy() to match by position"
            )
        return array

    def _compute_totals(self, theta: Any, has_prior: bool) -> Any:
        is_doubles = type(theta) is np.ndarray and theta.dtype is _FLOAT64
        if not (is_doubles and theta.shape[-1:] == self._shape and theta.ndim < 3):
            theta = self._validate_theta(theta, 2)
        if theta.ndim == 1:
            return self._model.compute_total(theta, has_prior)
        return self._model.compute_totals(theta, has_prior)

    def compute_log_posterior(self, theta: ArrayLike) -> Any:
        """log L + ``log_prior(theta)``, for MCMC. The bounds add no constant.

        Returns
        -------
        float, or ndarray of shape (W,)
            -inf for a failed run, and outside the bounds, where the model is not run.

        Examples
        --------
        >>> loglike = cf.LaplaceLikelihood([1.0, 2.0], sigma=0.5)
        >>> problem = cf.Problem(np.cumsum, loglike, [(0, 3)] * 2, log_prior=lambda x: -x[0])
        >>> problem.compute_log_posterior([1.0, 1.5])
        -2.0
        """
        self._require_likelihood("compute_log_posterior")
        return self._compute_totals(theta, True)

    def compute_log_likelihood(self, theta: ArrayLike) -> Any:
        """log L without the prior, for nested sampling; otherwise as `compute_log_posterior`.

        Examples
        --------
        >>> problem = cf.Problem(np.cumsum, cf.LaplaceLikelihood([1.0, 2.0], 0.5), [(0, 3)] * 2)
        >>> problem.compute_log_likelihood([[1.0, 1.5], [4.0, 1.0]])
        array([ -1., -inf])
        """
        self._require_likelihood("compute_log_likelihood")
        return self._compute_totals(theta, False)

    def compute_cost(self, theta: ArrayLike) -> Any:
        """What to minimize: the distance, 1 - efficiency, or the negative log-posterior.

        Returns
        -------
        float, or ndarray of shape (W,)
            +inf for a failed run, and outside the bounds.

        Examples
        --------
        >>> cf.Problem(np.cumsum, cf.Misfit([1.0, 2.0]), [(0, 9)] * 2).compute_cost([4.0, 2.0])
        5.0
        """
        return 0.0 - self._compute_totals(theta, True)  # never -0.0

    def run_model(self, theta: ArrayLike) -> Any:
        """One prediction, or an ensemble for a batch, whatever the bounds.

        Returns
        -------
        ndarray shaped like the observations, or (W, ...); or a tuple with one for each score

        Examples
        --------
        >>> cf.Problem(np.cumsum, cf.Misfit([1.0, 2.0]), [(0, 9)] * 2).run_model([[4, 2], [1, 1]])
        array([[4., 6.],
               [1., 2.]])
        """
        if (array := self._validate_theta(theta, 2)).ndim == 2:
            return self._join_results(self._model.run_batch(array))
        return self._join_results(
            [np.array(stack[0], float) for stack in self._model.run_one(array)]
        )

    def _join_results(self, results: list[Floats]) -> Any:
        return tuple(results) if self._model.returns_tuple else results[0]

    def compute_cost_and_gradient(self, theta: ArrayLike) -> tuple[float, Floats]:
        """The cost and its gradient, for ``minimize(..., jac=True)`` or Hamiltonian Monte Carlo.

        It is exact through a built-in score. Through the model, `log_prior` and a callable score it
        takes central differences, as one batch, which are one-sided at a bound.

        Returns
        -------
        cost : float
        gradient : ndarray of shape (d,)
            NaN where the cost is infinite.

        Examples
        --------
        >>> problem = cf.Problem(np.cumsum, cf.Misfit([1.0, 2.0]), [(0, 9)] * 2)
        >>> cost, gradient = problem.compute_cost_and_gradient([4.0, 2.0])
        >>> cost, gradient.round(6)
        (5.0, array([1.4, 0.8]))
        """
        theta = self._validate_theta(theta, 1)
        total, gradient, _ = derivatives.compute_total_and_gradient(self._model, theta)
        return 0.0 - total, 0.0 - gradient

    def compute_residuals(self, theta: ArrayLike) -> Floats:
        """Residuals whose least squares minimize the cost, whatever the bounds.

        They have the sign of observed - predicted. For a likelihood, half of each square is what
        its observation adds to the cost, so a solver finds the robust fit for Student-t errors.

        Returns
        -------
        ndarray of shape (N,)
            Flat, for the N observations that are not missing.

        Raises
        ------
        ValueError
            If the cost is no smooth sum of squares, as with `noise_bounds`, `log_prior` or L1.

        Examples
        --------
        >>> problem = cf.Problem(np.cumsum, cf.GaussianLikelihood([1.0, 2.0], 2.0), [(0, 9)] * 2)
        >>> problem.compute_residuals([4.0, 2.0])
        array([-1.5, -2. ])
        """
        derivatives.check_least_squares(self._model, "compute_residuals")
        stacks = self._model.run_one(self._validate_theta(theta, 1))
        return derivatives.compute_residuals(self._model, stacks)[0]

    def compute_jacobian(self, theta: ArrayLike) -> Floats:
        """∂ `compute_residuals` / ∂θ, by central differences of the model, as one batch.

        Returns
        -------
        ndarray of shape (N, d)

        Examples
        --------
        >>> problem = cf.Problem(np.cumsum, cf.Misfit([1.0, 2.0]), [(0, 9)] * 2)
        >>> problem.compute_jacobian([4.0, 2.0]).round(6)
        array([[-1.,  0.],
               [-1., -1.]])
        """
        derivatives.check_least_squares(self._model, "compute_jacobian")
        return derivatives.compute_jacobian(self._model, self._validate_theta(theta, 1))

    def estimate_covariance(self, theta: ArrayLike) -> Floats:
        """The covariance of the fitted θ, whose diagonal has the squares of its standard errors.

        For a likelihood it is the inverse Hessian of the cost. For a `Misfit` or NSE it is
        (JᵀJ)⁻¹ RSS / (n - d), which estimates the noise from the residuals.

        Returns
        -------
        ndarray of shape (d, d)
            0 for a fixed parameter.

        Raises
        ------
        ValueError
            If that matrix is not positive definite or, for a likelihood, θ is on a bound.

        Examples
        --------
        >>> problem = cf.Problem(np.cumsum, cf.GaussianLikelihood([1.0, 3.0], 2.0), [(0, 9)] * 2)
        >>> problem.estimate_covariance([1.0, 2.0]).round(4)
        array([[ 4., -4.],
               [-4.,  8.]])
        """
        model, array = self._model, self._validate_theta(theta, 1)
        if not model.is_inside_bounds(array):
            raise ValueError(f"theta = {array.tolist()} is outside the bounds")
        free, covariance = np.flatnonzero(np.less(*model.bounds)), np.zeros(self._shape * 2)
        names, block = [self._names[index] for index in free], np.ix_(free, free)
        if names and self._is_likelihood:
            covariance[block] = uncertainty.invert_hessian(model, array, free, names)
        elif names:
            covariance[block] = uncertainty.invert_normal_matrix(model, array, free)
        return covariance

    def _iterate_draws(self, thetas: Floats) -> Iterator[tuple[slice, list[Floats]]]:
        for start in range(0, len(thetas), self._model.max_block_size):
            rows = slice(start, start + self._model.max_block_size)
            yield rows, self._model.run_batch(thetas[rows])

    def compute_pointwise(
        self, theta: ArrayLike, *, conditioning: Conditioning = "leave_one_out"
    ) -> Floats:
        """The likelihood's `pointwise` terms at each θ, for LOO and WAIC.

        Parameters
        ----------
        theta : array_like of shape (..., d)
            With any leading axes, such as (chain, draw).

        Returns
        -------
        ndarray of shape (..., N)
            Flat, for the N observations that are not missing.

        Examples
        --------
        >>> problem = cf.Problem(np.cumsum, cf.LaplaceLikelihood([1.0, 2.0], 0.5), [(0, 3)] * 2)
        >>> problem.compute_pointwise([[[1.5, 1.5]]])
        array([[[-1., -2.]]])
        """
        self._require_likelihood("compute_pointwise")
        array, model = self._validate_theta(theta, math.inf), self._model
        count = sum(dataset.observations.count for dataset in model.datasets)
        thetas = array.reshape(-1, *self._shape)
        terms = allocate((len(thetas), count), "the terms", BATCH_REMEDY)
        for rows, stacks in self._iterate_draws(thetas):
            results = [
                dataset.call_with_noise(
                    dataset.score.pointwise, stack, thetas[rows], conditioning=conditioning
                )
                for dataset, stack in zip(model.datasets, stacks, strict=True)
            ]
            terms[rows] = derivatives.flatten_all(model, results)
        return terms.reshape(*array.shape[:-1], count)

    def sample_predictive(self, theta: ArrayLike, *, seed: Seed = None) -> Any:
        """The model's prediction at each θ plus the likelihood's noise, for predictive checks.

        Parameters
        ----------
        theta : array_like of shape (..., d)

        Returns
        -------
        ndarray of shape (..., n) or (..., n, n_outputs); or a tuple with one for each score
            NaN where an observation is missing.

        Examples
        --------
        >>> problem = cf.Problem(np.cumsum, cf.PoissonLikelihood([1, 2]), [(0, 9)] * 2)
        >>> problem.sample_predictive(np.ones((4, 100, 2)), seed=0).shape
        (4, 100, 2)
        """
        self._require_likelihood("sample_predictive")
        array, datasets = self._validate_theta(theta, math.inf), self._model.datasets
        if not all(hasattr(dataset.score, "sample") for dataset in datasets):
            raise ValueError("sample_predictive cannot draw from the density of a CustomLikelihood")
        thetas, generator = array.reshape(-1, *self._shape), np.random.default_rng(seed)
        shapes = [dataset.observations.values.shape for dataset in datasets]
        draws = [allocate((len(thetas), *shape), "the draws", BATCH_REMEDY) for shape in shapes]
        for rows, stacks in self._iterate_draws(thetas):
            for dataset, stack, out in zip(datasets, stacks, draws, strict=True):
                out[rows] = dataset.call_with_noise(
                    dataset.score.sample, stack, thetas[rows], seed=generator
                )
        return self._join_results([out.reshape(array.shape[:-1] + out.shape[1:]) for out in draws])

    def _scale_unit_cube(self, points: Floats, method: str) -> Floats:
        low, high = self._model.bounds
        if not (is_finite := np.isfinite(self._model.bounds).all(axis=0)).all():
            raise ValueError(
                f"{method} needs finite bounds, which {self._names[is_finite.argmin()]} lacks"
            )
        return np.minimum(np.maximum(low * (1 - points) + high * points, low), high)

    def transform_unit_cube(self, u: ArrayLike) -> Floats:
        """θ = low + u (high - low): the uniform prior, as nested samplers take it.

        Parameters
        ----------
        u : array_like of shape (..., d)
            Between 0 and 1.

        Examples
        --------
        >>> problem = cf.Problem(np.cumsum, cf.Misfit([1.0, 2.0]), [(0, 8), (-1, 1)])
        >>> problem.transform_unit_cube([0.25, 0.5])
        array([2., 0.])
        """
        if self._model.log_prior is not None:
            raise ValueError(
                "transform_unit_cube is the uniform prior, so it would ignore log_prior; give the "
                "sampler that prior's own transform, and compute_log_likelihood"
            )
        points = self._validate_theta(u, math.inf, "u")
        require((points >= 0) & (points <= 1), points, "u", "between 0 and 1")
        return self._scale_unit_cube(points, "transform_unit_cube")

    def sample_parameters(self, n: int, *, seed: Seed = None) -> Floats:
        """The first `n` points of a scrambled Sobol design, uniform inside the bounds.

        Returns
        -------
        ndarray of shape (n, d)

        Examples
        --------
        >>> problem = cf.Problem(np.cumsum, cf.Misfit([1.0, 2.0]), [(0, 8), (-1, 1)])
        >>> np.sort(problem.sample_parameters(8, seed=0)[:, 0].astype(int))
        array([0, 1, 2, 3, 4, 5, 6, 7])
        """
        from scipy.stats import qmc

        count, d = validate_count(n, "n", 0, 2**30), len(self._names)
        check_memory(4 * 8 * count * d, "the design", "ask for fewer points")
        design = qmc.Sobol(d, rng=np.random.default_rng(seed))
        # Only a first call warns of a count that is no power of 2, though any prefix is uniform.
        points = np.vstack([design.random(min(count, 1)), design.random(max(count - 1, 0))])
        return self._scale_unit_cube(points, "sample_parameters")

    @property
    def _packed(self) -> Any:
        return self._model.compiled.state if self._model.compiled else self._model.bounds

    @functools.cached_property
    def _numba_type_(self) -> PreparedType:
        spec = self._model.compiled and self._model.compiled.scoring_spec
        with_prior = "compute_log_posterior", "compute_cost"
        rejections = dict.fromkeys([*with_prior, "compute_log_likelihood", "run_model"], "")
        if not spec:
            reason = "its model must be @njit and return arrays, and its scores be compiled"
            rejections = dict.fromkeys(rejections, reason)
        elif not self._is_likelihood:
            with_likelihood = "compute_log_posterior", "compute_log_likelihood"
            rejections |= dict.fromkeys(with_likelihood, "its score is no likelihood")
        elif self._model.log_prior and not spec.log_prior:
            rejections |= dict.fromkeys(with_prior, "its log_prior must be @njit")
        rejections["__call__"] = "call one of its methods, such as compute_cost"
        return make_prepared_type(self, make_problem_call, (spec,), rejections)

    def _get_state(self) -> dict[str, Any]:
        return self._state

    def _set_state(self, state: dict[str, Any]) -> None:
        returns_tuple = isinstance(score := state["score"], tuple)
        datasets = [*map(Dataset, score if returns_tuple else [score], state["spans"], strict=True)]
        self._state, self._is_likelihood = state, datasets[0].is_likelihood
        self._names, self._shape = state["names"], (len(state["names"]),)
        self._model = Model(
            function=state["model"],
            args=state["args"],
            parameter_count=state["parameter_count"],
            datasets=datasets,
            returns_tuple=returns_tuple,
            bounds=np.array(state["bounds"]),
            log_prior=state["log_prior"],
            is_vectorized=state["vectorized"],
            map_function=state["map_function"],
        )
