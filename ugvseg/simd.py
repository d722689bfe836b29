"""SIMD vectors of float32, as values in Numba kernels.

They are LLVM's portable vectors, so one source compiles to AVX2, AVX-512 or NEON. Offsets count elements from the start
of a contiguous array, with no bounds check. Editing this file does not invalidate Numba's cache, so delete the callers'
`__pycache__` directories afterwards.

Each `_define_` function is a Numba intrinsic's typing function: it returns a signature and a code generator.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

BinaryEmitter = Callable[[Any, Any, Any], Any]
"""From an IR builder and two IR vectors to the IR value of the result."""

LOG2_E = 1.4426950408889634
EXP2_COEFFICIENTS = (1.535336e-4, 1.339887e-3, 9.618437e-3, 5.550332e-2, 2.402265e-1, 6.931472e-1, 1.0)
"""A polynomial for 2**x on [-0.5, 0.5], highest degree first."""
MANTISSA_BITS = 23


class Vector(types.Type):
    def __init__(self, lane_count: int) -> None:
        self.lane_count = lane_count
        super().__init__(f"float32x{lane_count}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Vector) -> None:
        ir_type = ir.VectorType(ir.FloatType(), vector_type.lane_count)
        super().__init__(manager, vector_type, ir_type)  # type: ignore[no-untyped-call]


def _emit_address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, ir_type: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), ir_type.as_pointer())


def _emit_broadcast(context: Any, builder: Any, value: Any, value_type: Any, lane_count: int) -> Any:
    if isinstance(value_type, Vector):
        return value
    undefined = ir.Constant(ir.VectorType(ir.FloatType(), lane_count), ir.Undefined)
    scalar = context.cast(builder, value, value_type, types.float32)
    vector = builder.insert_element(undefined, scalar, ir.IntType(32)(0))
    zero_indices = ir.Constant(ir.VectorType(ir.IntType(32), lane_count), None)
    return builder.shuffle_vector(vector, undefined, zero_indices)


def _emit_add(builder: Any, x: Any, y: Any) -> Any:
    return builder.fadd(x, y, flags=["contract"])


def _emit_subtract(builder: Any, x: Any, y: Any) -> Any:
    return builder.fsub(x, y, flags=["contract"])


def _emit_multiply(builder: Any, x: Any, y: Any) -> Any:
    return builder.fmul(x, y, flags=["contract"])


def _emit_divide(builder: Any, x: Any, y: Any) -> Any:
    return builder.fdiv(x, y)


def _emit_maximum(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


def _emit_minimum(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


def _emit_less_indicator(builder: Any, x: Any, y: Any) -> Any:
    return builder.uitofp(builder.fcmp_ordered("<", x, y), x.type)


def _emit_less_equal_mask(builder: Any, x: Any, y: Any) -> Any:
    flags = builder.fcmp_ordered("<=", x, y)
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), ir.IntType(64))


def _define_load(_: Any, array_type: Any, offset_type: Any, lane_count: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, offset, _ = arguments
        ir_type = context.get_value_type(signature.return_type)
        return builder.load(_emit_address(context, builder, array_type, array, offset, ir_type), align=4)

    return Vector(lane_count.literal_value)(array_type, types.intp, lane_count), generate_code


def _define_store(_: Any, array_type: Any, offset_type: Any, vector_type: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, offset, vector = arguments
        builder.store(vector, _emit_address(context, builder, array_type, array, offset, vector.type), align=4)

    return types.void(array_type, types.intp, vector_type), generate_code


def _define_splat(_: Any, value_type: Any, lane_count: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_broadcast(context, builder, arguments[0], value_type, lane_count.literal_value)

    return Vector(lane_count.literal_value)(value_type, lane_count), generate_code


def _define_exp(_: Any, vector_type: Any) -> Any:
    """exp(x) for x <= 0, with a relative error below 3e-6. Arguments below -80 are clamped to -80."""
    lane_count = vector_type.lane_count

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        float_type = arguments[0].type
        integer_type = ir.VectorType(ir.IntType(32), lane_count)

        def create_constant(value: float, ir_type: Any = float_type) -> Any:
            return ir.Constant(ir_type, [value] * lane_count)

        rint_name = f"llvm.rint.v{lane_count}f32"
        rint = builder.module.globals.get(rint_name)
        if rint is None:
            rint = ir.Function(builder.module, ir.FunctionType(float_type, [float_type]), rint_name)

        clamped = _emit_maximum(builder, arguments[0], create_constant(-80.0))
        exponent = builder.fmul(clamped, create_constant(LOG2_E))
        integer_part = builder.call(rint, [exponent])
        fraction = builder.fsub(exponent, integer_part)
        polynomial = create_constant(EXP2_COEFFICIENTS[0])
        for coefficient in EXP2_COEFFICIENTS[1:]:
            polynomial = _emit_add(builder, _emit_multiply(builder, polynomial, fraction), create_constant(coefficient))
        shift = create_constant(MANTISSA_BITS, integer_type)
        exponent_bits = builder.shl(builder.fptosi(integer_part, integer_type), shift)
        return builder.bitcast(builder.add(builder.bitcast(polynomial, integer_type), exponent_bits), float_type)

    return vector_type(vector_type), generate_code


def _define_count_bits(_: Any, bits_type: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate_code


def _define_count_trailing_zeros(_: Any, bits_type: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate_code


def _create_elementwise(emit_operation: BinaryEmitter, return_type: Any = None) -> Any:
    """An intrinsic for two vectors. Either operand may be a scalar, which is broadcast."""

    def define_operation(_: Any, x_type: Any, y_type: Any) -> Any:
        vector_type = x_type if isinstance(x_type, Vector) else y_type

        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            x = _emit_broadcast(context, builder, arguments[0], x_type, vector_type.lane_count)
            y = _emit_broadcast(context, builder, arguments[1], y_type, vector_type.lane_count)
            return emit_operation(builder, x, y)

        return (return_type or vector_type)(x_type, y_type), generate_code

    return intrinsic(define_operation)


def _create_reduction(emit_operation: BinaryEmitter) -> Any:
    """An intrinsic that reduces a vector to a scalar with butterfly shuffles."""

    def define_reduction(_: Any, vector_type: Any) -> Any:
        lane_count = vector_type.lane_count

        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vector = arguments[0]
            distance = lane_count // 2
            while distance:
                lanes = [lane ^ distance for lane in range(lane_count)]
                permutation = ir.Constant(ir.VectorType(ir.IntType(32), lane_count), lanes)
                vector = emit_operation(builder, vector, builder.shuffle_vector(vector, vector, permutation))
                distance //= 2
            return builder.extract_element(vector, ir.IntType(32)(0))

        return types.float32(vector_type), generate_code

    return intrinsic(define_reduction)


def _overload_operator(python_operator: Any, emit_operation: BinaryEmitter) -> None:
    operation = _create_elementwise(emit_operation)

    def select_implementation(x: Any, y: Any) -> Any:
        def apply_operation(x: Any, y: Any) -> Any:
            return operation(x, y)

        return apply_operation if isinstance(x, Vector) or isinstance(y, Vector) else None

    overload(python_operator)(select_implementation)


_overload_operator(operator.add, _emit_add)
_overload_operator(operator.sub, _emit_subtract)
_overload_operator(operator.mul, _emit_multiply)
_overload_operator(operator.truediv, _emit_divide)

load: Any = intrinsic(prefer_literal=True)(_define_load)
store: Any = intrinsic(_define_store)
splat: Any = intrinsic(prefer_literal=True)(_define_splat)
exp: Any = intrinsic(_define_exp)
maximum: Any = _create_elementwise(_emit_maximum)
minimum: Any = _create_elementwise(_emit_minimum)
indicate_less: Any = _create_elementwise(_emit_less_indicator)
"""A vector with 1 where x < y, and 0 elsewhere."""
mask_less_equal: Any = _create_elementwise(_emit_less_equal_mask, types.int64)
"""An integer whose bit i is set if x <= y in lane i."""
reduce_sum: Any = _create_reduction(_emit_add)
reduce_max: Any = _create_reduction(_emit_maximum)
count_bits: Any = intrinsic(_define_count_bits)
count_trailing_zeros: Any = intrinsic(_define_count_trailing_zeros)
