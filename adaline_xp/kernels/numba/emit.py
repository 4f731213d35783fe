"""Turns a traced `Program` into LLVM instructions, on scalars or on vectors of rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from adaline_xp.kernels.tracing import Program

Value = Any
_ARITHMETIC = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_LOGIC = {"and": "and_", "or": "or_", "not": "not_", "where": "select"}
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "=="}
_INTRINSICS = {"log": "log", "sqrt": "sqrt", "abs": "fabs"}


class Lanes:
    """Emits arithmetic on `count` floats of `bits` bits at once."""

    def __init__(self, builder: Any, bits: int, count: int) -> None:
        self.builder, self.bits, self.count = builder, bits, count
        self.scalar = ir.FloatType() if bits == 32 else ir.DoubleType()
        self.type = self.of(self.scalar)

    def of(self, element: Any) -> Any:
        return element if self.count == 1 else ir.VectorType(element, self.count)

    def constant(self, value: float, element: Any = None) -> Value:
        one = ir.Constant(element or self.scalar, value)
        return one if self.count == 1 else ir.Constant(self.of(one.type), [one] * self.count)

    def load(self, pointer: Value) -> Value:
        return self.builder.load(self.builder.bitcast(pointer, self.type.as_pointer()), align=1)

    def store(self, value: Value, pointer: Value) -> None:
        self.builder.store(value, self.builder.bitcast(pointer, value.type.as_pointer()), align=1)

    def shuffle(self, a: Value, b: Value, picks: list[int]) -> Value:
        mask = ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), picks)
        return self.builder.shuffle_vector(a, b, mask)

    def spread(self, scalar: Value) -> Value:
        first = self.builder.insert_element(self.constant(0), scalar, ir.IntType(32)(0))
        return self.shuffle(first, first, [0] * self.count)

    def call(self, name: str, *operands: Value) -> Value:
        suffix = f"f{self.bits}" if self.count == 1 else f"v{self.count}f{self.bits}"
        kind = ir.FunctionType(self.type, [self.type] * len(operands))
        function = cgutils.get_or_insert_function(
            self.builder.module, kind, f"llvm.{name}.{suffix}"
        )
        return self.builder.call(function, operands)

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        return self.call("fmuladd", a, b, c)

    def larger(self, a: Value, b: Value) -> Value:
        """The larger of the two, or `a` if either is NaN."""
        return self.builder.select(self.builder.fcmp_ordered("<", a, b), b, a)

    def exp(self, x: Value) -> Value:
        """eˣ = 2ᵏ·eʳ with |r| ≤ ½·log 2, to an ulp or two. LLVM's own calls libm lane by lane."""
        build, constant = self.builder, self.constant
        mantissa, bias, degree = (23, 127, 7) if self.bits == 32 else (52, 1023, 13)
        # At the ends of this range the exponent field reads as zero and as infinity.
        x = self.larger(x, constant(-bias * math.log(2)))
        top = constant((bias + 1) * math.log(2))
        x = build.select(build.fcmp_ordered(">", x, top), top, x)
        rounder = constant(1.5 * 2**mantissa + bias)
        rounded = self.fma(x, constant(1 / math.log(2)), rounder)
        k = build.fsub(rounded, rounder)
        r = self.fma(k, constant(-0.693359375), x)
        r = self.fma(k, constant(2.1219444005469058277e-4), r)
        # Even and odd terms apart: two short chains of dependent operations, not one long one.
        square, halves = build.fmul(r, r), []
        for last in (degree - 1, degree):
            series = constant(1 / math.factorial(last))
            for power in range(last - 2, 0, -2):
                series = self.fma(series, square, constant(1 / math.factorial(power)))
            halves.append(series)
        series = build.fadd(self.fma(halves[0], square, build.fmul(halves[1], r)), constant(1))
        whole = ir.IntType(self.bits)
        scale = build.shl(build.bitcast(rounded, self.of(whole)), constant(mantissa, whole))
        return build.fmul(series, build.bitcast(scale, self.type))

    def evaluate(
        self, program: Program, wanted: tuple[int, ...], known: Mapping[int, Value]
    ) -> list[Value]:
        """The values at some positions of a program, given its inputs and its reductions."""
        values = dict(known)

        def value(position: int) -> Value:
            if position not in values:
                name, *operands = program.operations[position]
                values[position] = (
                    self.constant(operands[0])
                    if name == "constant"
                    else self._operate(name, [value(at) for at in operands])
                )
            return values[position]

        return [value(position) for position in wanted]

    def _operate(self, name: str, operands: list[Value]) -> Value:
        if name in _ARITHMETIC:
            return getattr(self.builder, _ARITHMETIC[name])(*operands)
        if name in _LOGIC:
            return getattr(self.builder, _LOGIC[name])(*operands)
        if name in _COMPARISONS:
            return self.builder.fcmp_ordered(_COMPARISONS[name], *operands)
        return self.exp(*operands) if name == "exp" else self.call(_INTRINSICS[name], *operands)
