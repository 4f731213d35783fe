# Its own types allow any name in a namespace.
from typing import Any

from adaline_xp._types import Array, Namespace

def array_namespace(*arrays: Array) -> Namespace: ...
def __getattr__(name: str) -> Any: ...
