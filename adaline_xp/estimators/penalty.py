"""The `penalty` parameter, as scikit-learn's `SelectFromModel` must see it.

That keeps every nonzero weight only if `model.penalty == "l1"`, or if the class has one of a few
names. For any other model it keeps those above the mean.
"""

from __future__ import annotations

from numbers import Real
from typing import Any

from adaline_xp import checks


class _PureL1(str):
    """The name "elasticnet" where `l1_ratio` is 1. It is equal to "l1" too."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return str(other) in ("l1", "elasticnet") if isinstance(other, str) else NotImplemented

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[Any, ...]:
        return str, ("elasticnet",)

    def __deepcopy__(self, memo: Any) -> _PureL1:
        return self  # `clone` checks that a parameter is the object that it passed.


_PURE_L1 = _PureL1("elasticnet")


class PenaltyName:
    """A model stores the plain name, and that is what training and files read."""

    def __get__(self, model: Any, kind: Any = None) -> str | None:
        if model is None:
            return "auto"
        name, ratio = vars(model)["penalty"], checks.scalar(vars(model).get("l1_ratio"))
        pure = (
            isinstance(name, str)
            and name == "elasticnet"
            and isinstance(ratio, Real)
            and ratio == 1
        )
        return _PURE_L1 if pure else name

    def __set__(self, model: Any, name: str | None) -> None:
        vars(model)["penalty"] = "elasticnet" if name is _PURE_L1 else name
