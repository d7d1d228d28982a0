"""A correlation that is bound to some observations."""

from typing import Any, Literal

from calib_fast._kernels.formulas import Covariance
from calib_fast._types import Floats
from calib_fast._validation.observations import Observations


class Correlation:
    """What Python needs of a `Covariance`: the numbers that its kernels read, and its state."""

    kind: Literal["ar1", "banded", "dense"]
    kernels: Covariance
    observations: Observations
    ns_per_value: float
    """Roughly what whitening costs a kernel."""

    @property
    def defaults(self) -> dict[str, Floats]:
        """The parameters that were given at construction, as matrices that broadcast."""
        return {}

    def build_data_fields(self, has_density: bool) -> dict[str, Any]:
        """Its part of a `KernelData`. Only a density needs precisions and a log-determinant."""
        raise NotImplementedError

    def should_use_products(self, member_count: float) -> bool:
        """Whether matrix products beat the kernels, which read a factor again for each series."""
        return False

    def get_state(self) -> dict[str, Any]:
        raise NotImplementedError
