"""A stack of predictions: the same operation as for one, over rows shared among threads."""

import functools
from collections.abc import Callable
from typing import Any

from calib_fast._compiler.jit import inline
from calib_fast._compiler.operands import operand, to_operands
from calib_fast._compiler.tasks import TASK_NS, Tasks
from calib_fast._kernels.scoring.binding import list_call_names
from calib_fast._kernels.scoring.calls import make_member_loop
from calib_fast._kernels.scoring.data import KernelData, unpack
from calib_fast._kernels.scoring.operation import Operation
from calib_fast._types import Floats, Reals

type StackKernel = Callable[..., None]
"""``kernel(packed, stack, row_ns, *extra)``, where a row takes about `row_ns`."""


def make_row_loop(process_rows: Callable[..., Any]) -> StackKernel:
    """A kernel of ``process_rows(data, stack, rows, extra)``, where `rows` is a range."""

    @Tasks
    @inline
    def run_task(task: int, packed: Floats, stack: Reals, row_count: int, extra: Any) -> None:
        rows = range(task * row_count, min((task + 1) * row_count, len(stack)))
        process_rows(unpack(packed), stack, rows, extra)

    def run(packed: Floats, stack: Reals, row_ns: float, *extra: Any) -> None:
        row_count = int(TASK_NS / row_ns) + 1
        run_task(-(-len(stack) // row_count), len(stack) * row_ns, packed, stack, row_count, extra)

    return run


@functools.cache
def make_stack_kernel(operation: Operation, has_arguments: bool) -> StackKernel:
    """Its extra arguments are those of a `DirectKernel`: validated, and neither truncated."""
    names = list_call_names(operation.parameters) if has_arguments else ()
    run_members = make_member_loop(operation, names)

    @inline
    def process_rows(data: KernelData, stack: Reals, rows: Any, extra: Any) -> None:
        operands, results = to_operands((*extra[0], None), ()), to_operands((*extra[1], None), ())
        run_members(data, stack, operands, results, operand(stack).shape, rows)

    return make_row_loop(process_rows)
