"""Type names shared by every layer."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

#: An array of any library. The Array API has no static type that they all satisfy.
Array: TypeAlias = Any
#: An Array API namespace, or the tracer that stands in for one.
Namespace: TypeAlias = Any
#: A NumPy array.
Host: TypeAlias = NDArray[Any]
