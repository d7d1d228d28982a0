"""Values that are not finite: inactive cells if every model lacks them, and else failed runs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from calib_fast._types import Bools, Ints
from calib_fast._validation.models import Models

_SCAN_BATCH_SIZE = 2**20
_MAX_LISTED_ROWS = 20


class FailedRunsError(ValueError):
    """Models that cannot be compared with others."""


def make_failed_runs_error(name: str, rows: Ints) -> FailedRunsError:
    more = f" and {len(rows) - _MAX_LISTED_ROWS} more" if len(rows) > _MAX_LISTED_ROWS else ""
    return FailedRunsError(
        f"{name} has failed runs (NaN, masked or infinite values) in rows "
        f"{rows[:_MAX_LISTED_ROWS].tolist()}{more}; leave them out"
    )


def reject_failed_runs(is_observed: Bools | None, *ensembles: Models) -> None:
    for models in ensembles:
        is_valid = np.empty(models.count, bool)
        for rows, block in models.iterate_blocks(_SCAN_BATCH_SIZE):
            is_finite = np.isfinite(block)
            if is_observed is not None:
                is_finite |= ~is_observed.ravel()
            is_valid[rows] = is_finite.all(axis=1)
        if not is_valid.all():
            raise make_failed_runs_error(models.name, models.first_row + np.flatnonzero(~is_valid))


def reject_zero_models(metric_name: str, is_observed: Bools | None, models: Models) -> None:
    """For a metric that ignores a model's scale."""
    for rows, block in models.iterate_blocks(_SCAN_BATCH_SIZE):
        is_nonzero = block.any(axis=1, where=True if is_observed is None else is_observed.ravel())
        if not is_nonzero.all():
            raise ValueError(
                f"metric {metric_name!r} is undefined for a model that is all 0, as row "
                f"{models.first_row + rows.start + is_nonzero.argmin()} of {models.name} is, after "
                f"any noise; leave it out, or choose another metric"
            )


def find_inactive_cells(*ensembles: Models) -> Bools | None:
    """The flat mask of the cells that are NaN in every model; None if none is, or all are."""
    if sum(models.count for models in ensembles) < 2:  # one model with NaN is a failed run
        return None
    is_inactive = np.ones(ensembles[0].size, bool)
    for models in ensembles:
        for _, block in models.iterate_blocks(_SCAN_BATCH_SIZE):
            is_inactive &= np.isnan(block).all(axis=0)
            if not is_inactive.any():
                return None
    return None if is_inactive.all() else is_inactive


def run_on_active_cells[Result](
    compute: Callable[[Bools | None], Result], is_observed: Bools | None, *stacks: Any
) -> Result:
    """``compute(None)`` or, if that fails and the stacks have inactive cells, ``compute(those)``.

    Scanning first would cost every file a further read. An inactive cell shows as a failed run,
    or as an invalid weight or variance.
    """
    try:
        return compute(None)
    except ValueError:
        ensembles = [Models(stack, "ensemble") for stack in stacks if stack is not None]
        is_inactive = find_inactive_cells(*ensembles)
        observed_cells = slice(None) if is_observed is None else is_observed.ravel()
        if is_inactive is None or is_inactive[observed_cells].all():
            raise
    return compute(is_inactive)
