"""SIMD vectors of doubles, as values that kernels add, multiply and compare.

A vector has any power of two of lanes, which LLVM spreads over as many registers as it takes. That
makes one source serve AVX-512, AVX2 and NEON. Numbers mix with vectors as they do with NumPy
arrays, which is what vectors are when the JIT is off. Every lanewise function also takes numbers
alone, so one formula serves both.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing import templates

from calib_fast._compiler.jit import primitive

type Vector = Any
DOUBLE, INT32, INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)


class VectorType(types.Type):
    """Numba's type for `lanes` doubles, or for the outcome of comparing them."""

    def __init__(self, lanes: int, is_mask: bool = False) -> None:
        self.lanes, self.is_mask = lanes, is_mask
        super().__init__(f"calib_fast.{'Mask' if is_mask else 'Vector'}{lanes}")


@extending.register_model(VectorType)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = ir.IntType(1) if vector.is_mask else DOUBLE
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def width(lanes: Any) -> int:
    """The number that `lanes` stands for: it is a constant, or a vector to be as wide as."""
    if isinstance(lanes, types.Type):
        return lanes.lanes if isinstance(lanes, VectorType) else lanes.literal_value
    return len(lanes) if isinstance(lanes, np.ndarray) else lanes


def constant(element: Any, values: Any) -> Any:
    """An LLVM vector constant."""
    values = list(values)
    return ir.Constant(ir.VectorType(element, len(values)), values)


def emit_splat(builder: Any, scalar: Any, lanes: int) -> Any:
    """An LLVM vector with `scalar` in every lane."""
    blank = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    first = builder.insert_element(blank, scalar, INT32(0))
    return builder.shuffle_vector(first, blank, constant(INT32, [0] * lanes))


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call an LLVM intrinsic or a C function."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _emit_llvm(name: str, builder: Any, *vectors: Any) -> Any:
    return call_llvm(builder, f"llvm.{name}.v{vectors[0].type.count}f64", vectors[0].type, *vectors)


def _type_lanewise(emit: Callable[..., Any], *operands: Any, is_mask: bool = False) -> Any:
    """The signature and the code of an operation on vectors, numbers and booleans."""
    lanes = next((kind.lanes for kind in operands if isinstance(kind, VectorType)), None)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def to_vector(kind: Any, value: Any) -> Any:
            if isinstance(kind, VectorType):
                return value
            element = kind if isinstance(kind, types.Boolean) else types.float64
            return emit_splat(builder, context.cast(builder, value, kind, element), lanes or 1)

        result = emit(builder, *map(to_vector, signature.args, values, strict=True))
        return result if lanes else builder.extract_element(result, INT32(0))

    scalar = types.boolean if is_mask else types.float64
    result_type = VectorType(lanes, is_mask) if lanes else scalar
    return result_type(*map(types.unliteral, operands)), codegen


def _define_operator(function: Any, emit: Callable[..., Any], is_mask: bool = False) -> None:
    class Template(templates.AbstractTemplate):
        def generic(self, args: Any, kws: Any) -> Any:
            if any(isinstance(kind, VectorType) for kind in args):
                return _type_lanewise(emit, *args, is_mask=is_mask)[0]
            return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _type_lanewise(emit, *signature.args)[1](context, builder, signature, values)

    templates.infer_global(function)(Template)
    vector, number = VectorType, types.Number
    for operands in (vector,), (vector, vector), (vector, number), (number, vector):
        extending.lower_builtin(function, *operands)(lower)


def _define_lanewise(python: Callable[..., Any], is_mask: bool = False) -> Callable[[Any], Any]:
    """A primitive from ``emit(builder, *vectors)``, whose signature it takes."""
    return lambda emit: primitive(python)(
        functools.wraps(emit)(lambda _, *kinds: _type_lanewise(emit, *kinds, is_mask=is_mask))
    )


def _make_comparison(relation: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(relation, a, b)


# A product fuses only with an addition that asks for it too, which is only `add_term`.
_define_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_operator(operator.neg, ir.IRBuilder.fneg)
_define_operator(operator.pow, functools.partial(_emit_llvm, "pow"))  # by lane, unless it is 2
_define_operator(abs, functools.partial(_emit_llvm, "fabs"))
_define_operator(operator.and_, ir.IRBuilder.and_, is_mask=True)
_define_operator(operator.or_, ir.IRBuilder.or_, is_mask=True)
_define_operator(operator.ne, lambda builder, a, b: builder.fcmp_unordered("!=", a, b), True)
for _function in operator.lt, operator.le, operator.gt, operator.ge, operator.eq:
    _define_operator(_function, _make_comparison(f"o{_function.__name__}"), is_mask=True)


@primitive(lambda value, lanes: np.full(width(lanes), value, np.float64))
def splat(typing: Any, value: Any, lanes: Any) -> Any:
    """`value` in each of `lanes` lanes."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_splat(builder, values[0], width(lanes))

    return VectorType(width(lanes))(types.float64, lanes), codegen


@primitive(lambda lanes: np.arange(width(lanes), dtype=np.float64))
def lane_indices(typing: Any, lanes: Any) -> Any:
    """The vector 0, 1, 2, ..."""
    numbers = constant(DOUBLE, map(float, range(width(lanes))))
    return VectorType(width(lanes))(lanes), lambda *_: numbers


@_define_lanewise(lambda a, b, c: a * b + c)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a b + c, in one instruction where the CPU has it."""
    return _emit_llvm("fmuladd", builder, a, b, c)


@_define_lanewise(operator.add)
def add_term(builder: Any, total: Any, term: Any) -> Any:
    """total + term, in one instruction with the term's last multiplication."""
    return builder.fadd(total, term, flags=["contract"])


@_define_lanewise(operator.add)
def add_by_fma(builder: Any, total: Any, term: Any) -> Any:
    """total + 1 term, which runs beside a subtraction on CPUs with separate adders."""
    opaque_one = _emit_llvm("arithmetic.fence", builder, total.type(1.0))
    return _emit_llvm("fmuladd", builder, term, opaque_one, total)


@_define_lanewise(np.sign)
def sign(builder: Any, x: Any) -> Any:
    signed_one, zero = _emit_llvm("copysign", builder, x.type(1.0), x), x.type(0.0)
    return builder.select(builder.fcmp_ordered("!=", x, zero), signed_one, zero)


@primitive(np.any)
def is_any(typing: Any, mask: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.is_not_null(builder, builder.bitcast(values[0], ir.IntType(mask.lanes)))

    return types.boolean(mask), codegen


@_define_lanewise(np.sqrt)
def sqrt(builder: Any, x: Any) -> Any:
    return _emit_llvm("sqrt", builder, x)


@_define_lanewise(lambda x: x == x, is_mask=True)
def is_number(builder: Any, x: Any) -> Any:
    return builder.fcmp_ordered("==", x, x)


@_define_lanewise(np.where)
def where(builder: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    return builder.select(mask, chosen, otherwise)


def emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    """The larger of a and b; b if either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


maximum = _define_lanewise(lambda a, b: np.where(a > b, a, b))(emit_maximum)


@_define_lanewise(lambda a, b: np.where(a < b, a, b))
def minimum(builder: Any, a: Any, b: Any) -> Any:
    """The smaller of a and b; b if either is NaN."""
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def emit_halving(builder: Any, emit: Callable[..., Any], value: Any, lanes: int) -> Any:
    """Combine half of the lanes with the other half, until `lanes` are left."""
    while (half := value.type.count // 2) >= lanes:
        halves = (constant(INT32, range(start, start + half)) for start in (0, half))
        value = emit(builder, *(builder.shuffle_vector(value, value, part) for part in halves))
    return value


def _fold(emit: Callable[..., Any], vector: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(emit_halving(builder, emit, values[0], 1), INT32(0))

    return types.float64(vector), codegen


@primitive(np.sum)
def reduce_sum(typing: Any, x: Any) -> Any:
    """The sum of the lanes, in a fixed order."""
    return _fold(ir.IRBuilder.fadd, x)


@primitive(np.max)
def reduce_max(typing: Any, x: Any) -> Any:
    """The largest of lanes that are not NaN."""
    return _fold(emit_maximum, x)


def _to_bits(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(INT64, vector.type.count))


@_define_lanewise(lambda x: (x.view(np.uint64) << np.uint64(52)).view(np.float64))
def shift_into_exponent(builder: Any, x: Any) -> Any:
    """The double whose exponent field is the low bits of x."""
    bits = _to_bits(builder, x)
    return builder.bitcast(builder.shl(bits, bits.type(52)), x.type)


@_define_lanewise(lambda x: (x.view(np.uint64) >> np.uint64(52)).astype(np.float64))
def get_exponent_field(builder: Any, x: Any) -> Any:
    """The biased exponent of a positive x."""
    bits = _to_bits(builder, x)
    return builder.uitofp(builder.lshr(bits, bits.type(52)), x.type)


@_define_lanewise(lambda a, b: 1.0 * np.bitwise_count(a.view(np.uint64) ^ b.view(np.uint64)))
def count_differing_bits(builder: Any, a: Any, b: Any) -> Any:
    """In how many of their 64 bits a and b differ."""
    unequal = builder.xor(_to_bits(builder, a), _to_bits(builder, b))
    count = call_llvm(builder, f"llvm.ctpop.v{a.type.count}i64", unequal.type, unequal)
    return builder.uitofp(count, a.type)
