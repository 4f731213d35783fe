"""Records a function of the rule as a list of scalar operations, for the fused kernels to compile.

The function is called once with symbols in place of arrays, so it may use helpers, closures and
Python branches freely. The record is also an exact cache key: an edited function has another one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

REDUCTIONS = ("sum", "max")
_LOGICAL = ("less", "less_equal", "equal", "and", "or", "not")

#: `(name, *positions of the operands)`, or `("input", number)`, or `("constant", value)`.
#: A `Parameter` is `("constant", value, PARAMETER)`.
Operation = tuple[Any, ...]
PARAMETER = "parameter"


class Parameter(float):
    """A program's one number that differs from fit to fit, so that a compiler may leave it open."""


class Program(NamedTuple):
    operations: tuple[Operation, ...]
    outputs: tuple[int, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(operation[0] for operation in self.operations)

    @property
    def operands(self) -> tuple[tuple[Any, ...], ...]:
        return tuple(operation[1:] for operation in self.operations)

    @property
    def couples_outputs(self) -> bool:
        return any(name in REDUCTIONS for name in self.names)

    @property
    def parameter(self) -> float:
        return next((step[1] for step in self.operations if step[-1] == PARAMETER), 0.0)

    def with_open_parameter(self) -> Program:
        steps = (
            s if s[-1] != PARAMETER else ("constant", None, PARAMETER) for s in self.operations
        )
        return self._replace(operations=tuple(steps))

    def with_row_sum(self, position: int, total: float) -> Program:
        """The same, given what each row of one of its inputs adds up to."""
        known = {("sum", position): ("constant", float(total))}
        return self._replace(operations=tuple(known.get(step, step) for step in self.operations))


class Symbol:
    """Stands for a `(rows, m)` array, or for a `(rows, 1)` one that broadcasts against it."""

    dtype = "the working dtype"
    device = None
    __array_ufunc__ = None  # A NumPy scalar on the left defers to the operators below.

    def __init__(self, xp: Tracer, position: int, logical: bool) -> None:
        self.xp, self.position, self.logical = xp, position, logical

    def __bool__(self) -> bool:
        raise TypeError("it branches on the values of an array; use xp.where")

    def __neg__(self) -> Symbol:
        return self * -1

    def __abs__(self) -> Symbol:
        return self.xp.abs(self)

    def __invert__(self) -> Symbol:
        return self.xp.logical_not(self)

    def __add__(self, other: Any) -> Symbol:
        return self.xp.apply("add", self, other)

    def __sub__(self, other: Any) -> Symbol:
        return self.xp.apply("subtract", self, other)

    def __rsub__(self, other: Any) -> Symbol:
        return self.xp.apply("subtract", other, self)

    def __mul__(self, other: Any) -> Symbol:
        return self.xp.apply("multiply", self, other)

    def __truediv__(self, other: Any) -> Symbol:
        return self.xp.apply("divide", self, other)

    def __rtruediv__(self, other: Any) -> Symbol:
        return self.xp.apply("divide", other, self)

    def __pow__(self, exponent: Any) -> Symbol:
        if exponent == 0.5:
            return self.xp.sqrt(self)
        if exponent not in range(1, 9):
            raise TypeError("of powers, only 0.5 and the whole numbers 1 to 8 are supported")
        return math.prod([self] * (int(exponent) - 1), start=self)

    def __lt__(self, other: Any) -> Symbol:
        return self.xp.apply("less", self, other)

    def __le__(self, other: Any) -> Symbol:
        return self.xp.apply("less_equal", self, other)

    def __gt__(self, other: Any) -> Symbol:
        return self.xp.apply("less", other, self)

    def __ge__(self, other: Any) -> Symbol:
        return self.xp.apply("less_equal", other, self)

    def __eq__(self, other: Any) -> Symbol:  # type: ignore[override]
        return self.xp.apply("equal", self, other)

    def __ne__(self, other: Any) -> Symbol:  # type: ignore[override]
        return self.xp.logical_not(self.xp.apply("equal", self, other))

    def __and__(self, other: Symbol) -> Symbol:
        return self.xp.logical_and(self, other)

    def __or__(self, other: Symbol) -> Symbol:
        return self.xp.logical_or(self, other)

    __radd__ = __add__
    __rmul__ = __mul__


class Tracer:
    """The `xp` of a traced function: the part of the Array API that the kernels can run."""

    inf = math.inf
    pi = math.pi

    def __init__(self) -> None:
        self.positions: dict[Operation, int] = {}

    def record(self, *operation: Any) -> Symbol:
        position = self.positions.setdefault(operation, len(self.positions))
        return Symbol(self, position, operation[0] in _LOGICAL)

    def real(self, x: Any) -> Symbol:
        if isinstance(x, Symbol):
            return self.where(x, 1, 0) if x.logical else x
        if not isinstance(x, Real):
            raise TypeError(f"it uses a {type(x).__name__}; only z, y and numbers are supported")
        return self.record("constant", float(x), *[PARAMETER] * isinstance(x, Parameter))

    def apply(self, name: str, *operands: Any) -> Symbol:
        return self.record(name, *(self.real(x).position for x in operands))

    def _truth(self, x: Symbol) -> int:
        return x.position if x.logical else (x != 0).position

    def _along_row(self, name: str, x: Symbol, axis: int | None, keepdims: bool) -> Symbol:
        if axis not in (1, -1) or not keepdims:
            raise TypeError("reductions must have axis=1 and keepdims=True")
        if not self._is_wide(x.position):
            return self.real(x)
        return self.apply(name, x)

    def _is_wide(self, position: int) -> bool:
        """Whether a value has a column for each output, as opposed to one for the row."""
        wide: list[bool] = []
        for name, *operands in self.positions:
            narrow = name in ("constant", *REDUCTIONS)
            wide.append(name == "input" or (not narrow and any(wide[at] for at in operands)))
        return wide[position]

    def where(self, condition: Symbol, a: Any, b: Any) -> Symbol:
        operands = self._truth(condition), self.real(a).position, self.real(b).position
        return self.record("where", *operands)

    def logical_and(self, a: Symbol, b: Symbol) -> Symbol:
        return self.record("and", self._truth(a), self._truth(b))

    def logical_or(self, a: Symbol, b: Symbol) -> Symbol:
        return self.record("or", self._truth(a), self._truth(b))

    def logical_not(self, x: Symbol) -> Symbol:
        return self.record("not", self._truth(x))

    def sum(self, x: Symbol, *, axis: int | None = None, keepdims: bool = False) -> Symbol:
        return self._along_row("sum", x, axis, keepdims)

    def max(self, x: Symbol, *, axis: int | None = None, keepdims: bool = False) -> Symbol:
        return self._along_row("max", x, axis, keepdims)

    def min(self, x: Symbol, *, axis: int | None = None, keepdims: bool = False) -> Symbol:
        return -self._along_row("max", -x, axis, keepdims)

    def exp(self, x: Any) -> Symbol:
        return self.apply("exp", x)

    def log(self, x: Any) -> Symbol:
        return self.apply("log", x)

    def sqrt(self, x: Any) -> Symbol:
        return self.apply("sqrt", x)

    def abs(self, x: Any) -> Symbol:
        return self.apply("abs", x)

    def square(self, x: Symbol) -> Symbol:
        return x * x

    def maximum(self, a: Any, b: Any) -> Symbol:
        return self.where(self.real(a) < b, b, a)

    def minimum(self, a: Any, b: Any) -> Symbol:
        return self.where(self.real(a) > b, b, a)

    def clip(self, x: Symbol, min: Any = None, max: Any = None) -> Symbol:
        x = x if min is None else self.maximum(x, min)
        return x if max is None else self.minimum(x, max)

    def sign(self, x: Symbol) -> Symbol:
        return self.where(x > 0, 1, self.where(x < 0, -1, x))

    def log1p(self, x: Symbol) -> Symbol:
        # The second term gives back what rounding took from 1 + x.
        u = 1 + x
        return self.log(u) + self.where(abs(x) < 0.75, (x - (u - 1)) / u, 0)

    def tanh(self, x: Symbol) -> Symbol:
        # Near zero 1 − e cancels, so Lambert's continued fraction takes over.
        e, square = self.exp(-2 * abs(x)), x * x
        above, below = self.real(15), self.real(1)
        for odd in range(13, 0, -2):
            above, below = odd * above + square * below, above
        near = abs(x) < 0.4
        top = self.where(near, x * below, self.where(x < 0, e - 1, 1 - e))
        return top / self.where(near, above, 1 + e)

    def full_like(self, x: Symbol, fill_value: float) -> Symbol:
        return self.where(x < 0, fill_value, fill_value)

    def zeros_like(self, x: Symbol) -> Symbol:
        return self.full_like(x, 0)

    def ones_like(self, x: Symbol) -> Symbol:
        return self.full_like(x, 1)

    def astype(self, x: Any, dtype: Any, copy: bool = True) -> Symbol:
        if dtype is not Symbol.dtype:
            raise TypeError("xp.astype supports only the dtype of z")
        return self.real(x)

    def asarray(self, x: Any, dtype: Any = Symbol.dtype, device: None = None) -> Symbol:
        return self.astype(x, dtype)


def trace(
    function: Callable[..., Sequence[Any]], n_inputs: int, kind: type[Tracer] = Tracer
) -> Program:
    """The program of `function(xp, *inputs)`. Its first operations are its inputs, in order."""
    xp = kind()
    inputs = [xp.record("input", number) for number in range(n_inputs)]
    outputs = tuple(xp.real(x).position for x in function(xp, *inputs))
    return Program(tuple(xp.positions), outputs)
