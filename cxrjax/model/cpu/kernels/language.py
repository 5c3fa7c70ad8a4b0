"""The language of the kernels. As under `jax.jit`, running a kernel's Python code only records it.

Arithmetic on a `Value` emits LLVM instructions. A `for` over `iterate_range` emits a loop, and `with run_if`
a branch; Python's own `for` is unrolled, and its `if` is decided at compile time.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from llvmlite import ir

from cxrjax.model.cpu.library import LANES

INT16, INT32, INT64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)
FLOAT, POINTER = ir.FloatType(), ir.PointerType()
BUILDER: ContextVar[ir.IRBuilder] = ContextVar("builder")

type Operand = Value | float
type Index = Value | int


def _define_operator(on_integers: str, on_floats: str, reflected: bool = False) -> Callable[..., "Value"]:
    def apply_operator(self: "Value", other: Operand) -> "Value":
        operands = [self.llvm, convert_operand(other, self.llvm.type)][:: -1 if reflected else 1]
        if isinstance(self.llvm.type, ir.IntType):
            return Value(getattr(BUILDER.get(), on_integers)(*operands))
        # "contract" allows fused multiply-adds, and no other change of rounding.
        return Value(getattr(BUILDER.get(), on_floats)(*operands, flags=["contract"]))

    return apply_operator


class Value:
    """An int64, a boolean, or a vector of float32. `//` and `%` are for non-negative integers."""

    def __init__(self, llvm: Any) -> None:
        self.llvm = llvm

    __add__ = __radd__ = _define_operator("add", "fadd")
    __mul__ = __rmul__ = _define_operator("mul", "fmul")
    __sub__, __rsub__ = _define_operator("sub", "fsub"), _define_operator("sub", "fsub", True)
    __truediv__, __rtruediv__ = _define_operator("", "fdiv"), _define_operator("", "fdiv", True)
    __floordiv__, __mod__ = _define_operator("udiv", ""), _define_operator("urem", "")
    __and__ = _define_operator("and_", "")

    def compare_value(self, operator: str, other: Operand) -> "Value":
        builder = BUILDER.get()
        emit = builder.icmp_signed if isinstance(self.llvm.type, ir.IntType) else builder.fcmp_ordered
        return Value(emit(operator, self.llvm, convert_operand(other, self.llvm.type)))

    def __lt__(self, other: Operand) -> "Value":
        return self.compare_value("<", other)

    def __gt__(self, other: Operand) -> "Value":
        return self.compare_value(">", other)

    def __bool__(self) -> bool:
        raise TypeError("A Value is unknown at compile time. Use run_if or select_value.")


def convert_operand(operand: Operand, llvm_type: Any = INT64) -> Any:
    """Return the LLVM value of `operand`. A Python number becomes a constant of `llvm_type`."""
    if isinstance(operand, Value):
        return operand.llvm
    is_vector = isinstance(llvm_type, ir.VectorType)
    return ir.Constant(llvm_type, [operand] * llvm_type.count if is_vector else operand)


def make_vector(number: float, lanes: int = LANES) -> Value:
    return Value(convert_operand(float(number), ir.VectorType(FLOAT, lanes)))


def select_value(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    first = convert_operand(if_true)
    return Value(BUILDER.get().select(condition.llvm, first, convert_operand(if_false, first.type)))


def compute_minimum(first: Value, second: Operand) -> Value:
    return select_value(first < second, first, second)


class Variable:
    """A register whose `value` can be assigned inside a loop or a branch, and read after it."""

    def __init__(self, initial: Value) -> None:
        self._type = initial.llvm.type
        with BUILDER.get().goto_entry_block():
            self._address = BUILDER.get().alloca(self._type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(BUILDER.get().load(self._address, typ=self._type))

    @value.setter
    def value(self, value: Value) -> None:
        BUILDER.get().store(value.llvm, self._address)


def iterate_range(stop: Index, step: Index = 1, start: Index = 0) -> Iterator[Value]:
    """Emit a loop over `range(start, stop, step)`, and yield its index once to record the body."""
    builder, index = BUILDER.get(), Variable(Value(convert_operand(start)))
    test, body, end = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch((index.value < stop).llvm, body, end)
    builder.position_at_end(body)
    yield index.value
    index.value += step
    builder.branch(test)
    builder.position_at_end(end)


@contextlib.contextmanager
def run_if(condition: Value, expected: bool = True) -> Iterator[None]:
    """Emit a branch whose body runs if the truth value of `condition` is `expected`."""
    with BUILDER.get().if_then(condition.compare_value("!=" if expected else "==", 0).llvm):
        yield


def _call_intrinsic(name: str, result_type: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return BUILDER.get().call(BUILDER.get().module.declare_intrinsic(name, (), signature), arguments)


def _make_mask(count: Value, lanes: int) -> Any:
    """Return a vector of `lanes` booleans, of which the first `count` are true."""
    builder = BUILDER.get()
    bits = Value(builder.shl(INT64(1), count.llvm)) - 1
    return builder.bitcast(builder.trunc(bits.llvm, ir.IntType(lanes)), ir.VectorType(ir.IntType(1), lanes))


class Buffer:
    """A row-major array. `buffer[i, j, channel]` is the vector of `LANES` float32 that starts there.

    Attributes:
        shape: Its sizes. Those that are known at compile time may be replaced by integers.
        is_bfloat16: If set, whether the elements are stored as bfloat16.
    """

    def __init__(self, data: Any, shape: list[Any], is_bfloat16: Value | None) -> None:
        self._data, self.shape, self.is_bfloat16 = data, shape, is_bfloat16

    def _get_address(self, index: Any, element_type: Any) -> Any:
        first, *others = index if isinstance(index, tuple) else (index,)
        for size, position in zip(self.shape[1:], others, strict=True):
            first = first * size + position
        return BUILDER.get().gep(self._data, [convert_operand(first)], source_etype=element_type)

    def _load_elements(self, index: Any, element_type: Any, lanes: int) -> Any:
        address = self._get_address(index, element_type)
        return BUILDER.get().load(address, typ=ir.VectorType(element_type, lanes), align=2)

    def select_item(self, index: Index) -> "Buffer":
        """Return the float32 array at `index` of the first axis."""
        return Buffer(self._get_address((index, *[0] * len(self.shape[1:])), FLOAT), self.shape[1:], None)

    def advance_to(self, *index: Index) -> "Buffer":
        """Return a view of a float32 array that starts at `index`. Constant indices into it cost nothing."""
        return Buffer(self._get_address(index, FLOAT), self.shape, None)

    def replace_if(self, condition: Value, other: "Buffer") -> "Buffer":
        """Return `other` if `condition` is true, and else this array. Both are float32 of rank 1."""
        return Buffer(BUILDER.get().select(condition.llvm, other._data, self._data), self.shape, None)

    def reshape_view(self, shape: list[Any]) -> "Buffer":
        return Buffer(self._data, shape, self.is_bfloat16)

    def flatten_axes(self) -> "Buffer":
        return self.reshape_view([math.prod(self.shape)])

    def load_repeated(self, index: Any, lanes: int) -> Value:
        """Return a vector that has the float32 at `index` in each of its `lanes`."""
        element = self._load_elements(index, FLOAT, 1)
        return Value(BUILDER.get().shuffle_vector(element, element, ir.VectorType(INT32, lanes)(0)))

    def load_integer(self, index: int) -> Value:
        """Return one element of an int32 array of rank 1."""
        builder = BUILDER.get()
        return Value(builder.sext(builder.load(self._get_address(index, INT32), typ=INT32), INT64))

    def load_vector(self, index: Any, lanes: int, count: Value | None = None) -> Value:
        """Return the `lanes` elements from `index` on. With `count`, only so many float32, and then zeros."""
        if count is not None:
            zeros = make_vector(0, lanes).llvm
            arguments = self._get_address(index, FLOAT), _make_mask(count, lanes), zeros
            return Value(_call_intrinsic(f"llvm.masked.load.v{lanes}f32.p0", zeros.type, *arguments))
        if self.is_bfloat16 is None:
            return Value(self._load_elements(index, FLOAT, lanes))
        builder, result, words = BUILDER.get(), Variable(make_vector(0, lanes)), ir.VectorType(INT32, lanes)
        with run_if(self.is_bfloat16):
            bits = builder.shl(builder.zext(self._load_elements(index, INT16, lanes), words), words(16))
            result.value = Value(builder.bitcast(bits, ir.VectorType(FLOAT, lanes)))
        with run_if(self.is_bfloat16, False):
            result.value = Value(self._load_elements(index, FLOAT, lanes))
        return result.value

    def __getitem__(self, index: Any) -> Value:
        return self.load_vector(index, LANES)

    def __setitem__(self, index: Any, vector: Value) -> None:
        builder, lanes = BUILDER.get(), vector.llvm.type.count
        if self.is_bfloat16 is not None:
            with run_if(self.is_bfloat16):
                words = ir.VectorType(INT32, lanes)
                bits = builder.lshr(
                    builder.add(builder.bitcast(vector.llvm, words), words(0x8000)), words(16)
                )
                halves = builder.trunc(bits, ir.VectorType(INT16, lanes))
                builder.store(halves, self._get_address(index, INT16), align=2)
        with contextlib.nullcontext() if self.is_bfloat16 is None else run_if(self.is_bfloat16, False):
            builder.store(vector.llvm, self._get_address(index, FLOAT), align=4)

    def store_vector(self, index: Any, vector: Value, count: Value | None) -> None:
        """Write `vector` from `index` on. With `count`, only so many of its lanes, as float32."""
        if count is None:
            self[index] = vector
            return
        lanes = vector.llvm.type.count
        arguments = vector.llvm, self._get_address(index, FLOAT), _make_mask(count, lanes)
        _call_intrinsic(f"llvm.masked.store.v{lanes}f32.p0", ir.VoidType(), *arguments)

    def prefetch_element(self, *index: Index) -> None:
        """Start to load the float32 at `index` into the cache. `index` may be out of bounds."""
        arguments = self._get_address(index, FLOAT), INT32(0), INT32(2), INT32(1)
        _call_intrinsic("llvm.prefetch.p0", ir.VoidType(), *arguments)

    def fill_zeros(self) -> None:
        """Set all elements of a float32 array, whose size is a multiple of `LANES`, to zero."""
        flat = self.flatten_axes()
        for index in iterate_range(flat.shape[0], LANES):
            flat[index] = make_vector(0)


# The types of a kernel's parameters: their rank, and whether they may be bfloat16.
Vector = Annotated[Buffer, 1, False]
Matrix = Annotated[Buffer, 2, False]
Rows = Annotated[Buffer, 3, False]
MixedRows = Annotated[Buffer, 3, True]
Images = Annotated[Buffer, 4, False]
MixedImages = Annotated[Buffer, 4, True]


@dataclass(frozen=True)
class Call:
    """A kernel's first parameter. A call has parts that may run concurrently and write disjoint elements.

    Attributes:
        integers: The number of parts, and then the options of `library.call_kernel`.
        part: The index of this part.
        register_lanes: The float32 in one of the processor's registers.
    """

    integers: Buffer
    part: Value
    register_lanes: int

    def load_options(self, count: int) -> list[Value]:
        return [self.integers.load_integer(1 + index) for index in range(count)]

    def split_range(self, stop: Value, step: int = 1) -> tuple[Value, Value]:
        """Return the start and the stop of this part's slice of `range(0, stop, step)`."""
        step_count, part_count = (stop + step - 1) // step, self.integers.load_integer(0)
        first, last = (step_count * part // part_count * step for part in (self.part, self.part + 1))
        return first, compute_minimum(last, stop)

    def iterate_part(self, stop: Value, step: int = 1) -> Iterator[Value]:
        """Loop over this part's slice of `range(0, stop, step)`."""
        start, stop = self.split_range(stop, step)
        return iterate_range(stop, step, start)


# 2 ** x for -0.5 <= x <= 0.5, with a relative error of 1e-7. The highest power is first.
_EXP2_POLYNOMIAL = np.polyfit(_nodes := np.cos(np.pi * (np.arange(6) + 0.5) / 6) / 2, np.exp2(_nodes), 5)
# Adding this to a small float32 rounds it to an integer, which is then in the sum's lowest bits.
_ROUNDING_OFFSET = 1.5 * 2**23
_MAX_ARGUMENT, _MANTISSA_BITS = 48.0, 23


def _load_constant(number: float) -> Value:
    """Return a vector of `number`, loaded once. LLVM would rebuild a literal in each iteration of a loop."""
    builder = BUILDER.get()
    variable = ir.GlobalVariable(builder.module, FLOAT, builder.module.get_unique_name("cxrjax_constant"))
    variable.initializer = FLOAT(float(number))
    with builder.goto_entry_block():
        return Buffer(builder.bitcast(variable, POINTER), [1], None).load_repeated(0, LANES)


def compute_negative_exp(x: Value) -> Value:
    """Return `exp(-x)`, with `x` clipped to `_MAX_ARGUMENT` in magnitude."""
    builder, words = BUILDER.get(), ir.VectorType(INT32, LANES)
    constants = -_MAX_ARGUMENT, _MAX_ARGUMENT, -math.log2(math.e), _ROUNDING_OFFSET, *_EXP2_POLYNOMIAL
    lowest, highest, factor, offset, power, *coefficients = map(_load_constant, constants)
    exponent = compute_minimum(select_value(x > lowest, x, lowest), highest) * factor
    rounded = exponent + offset
    fraction = exponent - (rounded - offset)
    for coefficient in coefficients:
        power = power * fraction + coefficient
    exponent_bits = builder.shl(builder.bitcast(rounded.llvm, words), words(_MANTISSA_BITS))
    return Value(builder.bitcast(builder.add(builder.bitcast(power.llvm, words), exponent_bits), x.llvm.type))
