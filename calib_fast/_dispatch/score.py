"""What every score shares: its observations, its kernel data, and its type in @njit."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

from calib_fast._compiler.objects import PreparedType, make_prepared_type
from calib_fast._compiler.record import pack
from calib_fast._kernels.scoring.data import KernelData
from calib_fast._runtime.serialization import Serializable
from calib_fast._types import Bools, Floats
from calib_fast._validation.observations import Observations

_COMPILED_METHODS = "__call__", "residuals", "pointwise", "gradient", "compute_value_and_gradient"
"""Those that a user's compiled code can call, on a score that has them."""


class Score(Serializable):
    """Observations that were validated once, to be compared with many predictions."""

    _observations: Observations
    _SIGN, _IDEAL = 1, 0.0
    """A problem's cost is ``_SIGN * (_IDEAL - value)``."""

    @property
    def observed(self) -> Floats:
        """A read-only copy of the observations, with NaN where one is missing."""
        return self._observations.values.view()

    @property
    def n_observations(self) -> int:
        """How many observations are not missing."""
        return self._observations.count

    @property
    def observed_mask(self) -> Bools:
        """True at the observations that are not missing; shaped like `observed`."""
        return self._observations.observed_mask.copy()

    def _build_data(self) -> KernelData:
        raise NotImplementedError

    @functools.cached_property
    def _packed(self) -> Floats:
        return pack(self._build_data())

    def _describe_compiled_calls(self) -> tuple[Callable[..., Any], tuple[Hashable, ...], str]:
        """The factory in `jitted`, its choices, and any reason that it cannot be compiled."""
        raise NotImplementedError

    @functools.cached_property
    def _numba_type_(self) -> PreparedType:
        factory, choices, reason = self._describe_compiled_calls()
        rejections = {name: reason for name in _COMPILED_METHODS if hasattr(self, name)}
        return make_prepared_type(self, factory, choices, rejections)

    def _explain_no_least_squares(self) -> str:
        """Why no residuals have least squares at this score's optimum; "" if some do."""
        return f"the score is a {type(self).__name__}"

    def _get_state(self) -> dict[str, Any]:
        return self._observations.get_state()

    def _set_state(self, state: dict[str, Any]) -> None:
        self._observations = Observations.from_state(state)
