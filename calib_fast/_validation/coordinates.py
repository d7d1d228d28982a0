"""The coordinate labels along one axis: dates, durations, numbers, names or tuples of those."""

import contextlib
import datetime
import re
import sys
from typing import Any

import numpy as np

from calib_fast._types import Bools, Reals
from calib_fast._validation.libraries import is_instance

_FLOAT_TOLERANCE = 1e-4
"""Relative to the smallest step: what `np.linspace`, `np.arange` or ``t += dt`` may differ by."""
_MIN_MONTH_DAYS, _MONTH_SPREAD_DAYS = 27.9, 5.1
"""Months, quarters and years vary in length by this much, if they end on business days."""
_DAY = np.timedelta64(1, "D")


def convert_index(index: Any) -> Reals:
    """A pandas index as a NumPy array, with dates in UTC and None for a missing name."""
    if is_instance(index, "pandas", "PeriodIndex"):
        index = index.to_timestamp()
    elif getattr(index, "tz", None) or index.inferred_type in ("date", "datetime"):
        index = sys.modules["pandas"].to_datetime(index, utc=True).tz_convert(None)
    if isinstance(index.dtype, np.dtype) and index.dtype.kind != "O":
        return np.array(index)
    labels = np.array(index, object)
    return np.where(index.isna(), np.array(None), labels) if index.nlevels == 1 else labels


def _format_name(label: Any) -> str:
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)


def _parse_date(text: str) -> datetime.datetime:
    text = re.sub(r"^(\d{4}-\d\d)$", r"\1-01", text.replace("/", "-"))
    instant = datetime.datetime.fromisoformat(text)
    return instant.astimezone(datetime.UTC).replace(tzinfo=None) if instant.tzinfo else instant


def _infer_dtype(labels: Reals) -> Reals:
    """Objects as the numbers or dates that they spell, as after `read_csv`; or else as text."""
    if labels.dtype != object:
        return labels
    names = list(map(_format_name, labels))
    for dtype, parse in (np.int64, int), (np.float64, float), ("M8[us]", _parse_date):
        with contextlib.suppress(ValueError, OverflowError):
            if not any("_" in name for name in names):  # Python reads "1_2" as 12
                return np.array(list(map(parse, names)), dtype)
    return np.array(names)


def is_default_index(labels: Reals) -> bool:
    """Whether these are the numbers 0, 1, 2, ... of pandas' default index."""
    if labels.dtype == object and len(labels) and _format_name(labels[0]) == "0":
        labels = _infer_dtype(labels)
    return labels.dtype.kind == "i" and np.array_equal(labels, np.arange(len(labels)))


def is_reordering(expected: Reals, actual: Reals) -> bool:
    """Whether `actual` has the labels of `expected` in another order."""
    expected, actual = _infer_dtype(expected), _infer_dtype(actual)
    if len(expected) != len(actual) or _get_kind(expected) != _get_kind(actual):
        return False
    is_same_set = not _compare(np.sort(expected), np.sort(actual)).any()
    return is_same_set and bool(_compare(expected, actual).any())


def _get_kind(labels: Reals) -> str:
    return "f" if labels.dtype.kind in "biu" else labels.dtype.kind


@np.errstate(over="ignore", invalid="ignore")
def _compare(expected: Reals, actual: Reals) -> Bools:
    """Where labels of one kind differ by more than rounding."""
    differs = (expected != actual) & ((expected == expected) | (actual == actual))  # NaN, NaT
    if "f" not in (expected.dtype.kind, actual.dtype.kind):
        return differs
    for rounded, exact in (expected, actual), (actual, expected):
        # Large integers, such as dates written as 20200101, may be float32 values by chance.
        may_be_float32 = rounded.dtype == np.float32 or not np.array_equal(exact, np.round(exact))
        if may_be_float32 and np.array_equal(rounded, exact.astype(np.float32), equal_nan=True):
            return np.zeros(len(expected), bool)
    steps = np.diff(np.unique(expected[np.isfinite(expected)]).astype(float))
    step = steps.min() if len(steps) else 1e-9 * abs(float(expected[0]))
    is_rounding = np.abs(expected - actual) <= _FLOAT_TOLERANCE * step
    return differs & ~(is_rounding & ((expected % 1 != 0) | (actual % 1 != 0)))


def _split_levels(labels: Reals) -> list[Reals]:
    if not isinstance(labels[0], tuple):
        return [labels]
    return [np.fromiter(level, object) for level in zip(*labels, strict=False)]


def _find_differences(expected: Reals, actual: Reals) -> Bools | None:
    """Where two equally long axes differ; None if their labels are not of one kind."""
    expected_levels, actual_levels = _split_levels(expected), _split_levels(actual)
    if len(expected_levels) != len(actual_levels):
        return None
    differences = []
    for raw_pair in zip(expected_levels, actual_levels, strict=True):
        pair = list(map(_infer_dtype, raw_pair))
        kinds = set(map(_get_kind, pair))
        is_one_type = type(raw_pair[0][0]) is type(raw_pair[1][0])
        # Names may spell numbers, or only some of them may: "1.1" is not "1.10".
        if is_one_type and (len(kinds) > 1 or (kinds == {"f"} and isinstance(raw_pair[0][0], str))):
            differences.append(_compare(*(labels.astype(str) for labels in raw_pair)))
        elif len(kinds) == 1:
            differences.append(_compare(*pair))
    return np.any(differences, axis=0) if differences else None


def are_equal(expected: Reals | None, actual: Reals | None) -> bool:
    if expected is None or actual is None or len(expected) != len(actual):
        return False
    if expected.dtype == actual.dtype and expected.tobytes() == actual.tobytes():
        return True
    with contextlib.suppress(TypeError):  # such as dates of two calendars
        if not len(expected) or (expected.dtype == actual.dtype and (expected == actual).all()):
            return True
    differences = _find_differences(expected, actual)
    return differences is not None and not differences.any()


def find_conflict(expected: Reals, actual: Reals) -> int | None:
    """The first index at which labels of one kind differ; None if matching by position is safe."""
    if len(expected) != len(actual) or are_equal(expected, actual):
        return None
    has_default = is_default_index(expected) or is_default_index(actual)
    if has_default and not is_reordering(expected, actual):
        return None
    differences = _find_differences(expected, actual)
    return None if differences is None else int(differences.argmax())


def _are_business_days(start: np.datetime64, steps: Reals) -> bool:
    day_counts = np.rint(steps / _DAY).astype(int)
    dates = start.astype("M8[D]") + np.cumsum([0, *day_counts]) * _DAY
    # In UTC, a local date may be the day before or after.
    return any(
        np.is_busday(shifted).all() and (abs(np.busday_count(shifted[:-1], shifted[1:])) == 1).all()
        for shifted in (dates, dates - _DAY, dates + _DAY)
    )


def find_uneven_step(labels: Reals) -> int | None:
    """The index of a date whose step to the next is not the usual one; None for other labels."""
    if len(labels) < 3:
        return None
    is_cftime = hasattr(labels[0], "calendar")  # whose year may have 360 days
    times = (labels - labels[0]).astype("m8[us]") if is_cftime else _infer_dtype(labels)
    if times.dtype.kind not in "mM":
        return None
    steps = np.diff(times)
    days = steps / _DAY
    if np.isnan(days).any():
        return int(np.isnan(days).argmax())
    days = days if np.median(days) >= 0 else -days
    shortest = days.min()
    # A change of daylight saving makes one step an hour longer, and another an hour shorter.
    tolerance = max(0.01 * shortest, 2.01 / 24 if shortest > 4 / 24 else 0)
    max_spread = _MONTH_SPREAD_DAYS if shortest > _MIN_MONTH_DAYS else tolerance
    if shortest > 0 and np.ptp(days) <= max_spread:
        return None
    if shortest > 0 and times.dtype.kind == "M" and _are_business_days(times[0], steps):
        return None
    return int(np.abs(days - np.median(days)).argmax())
