"""Loads a compiler's kernels when they are first needed, and does without those that fail."""

from __future__ import annotations

import functools
import pkgutil
import warnings
from collections.abc import Callable
from typing import Any

from adaline_xp.data.dataset import Dataset, InMemory
from adaline_xp.errors import KernelWarning
from adaline_xp.kernels.clock import compiling
from adaline_xp.kernels.protocol import Unsuitable


@functools.cache
def resolved(name: str) -> Any:
    with compiling():  # Importing a compiler is part of the wait for it.
        return pkgutil.resolve_name(f"adaline_xp.kernels.{name}")


def or_plain[Result](fused: Callable[[], Result], plain: Callable[[], Result]) -> Result:
    try:
        return fused()
    except Unsuitable:
        pass
    except MemoryError:
        raise
    except Exception as error:
        cause = str(error).strip().rpartition("\n")[2]
        message = f"A fused kernel cannot be used, so the plain rule runs. {type(error).__name__}: "
        warnings.warn(message + cause, KernelWarning, stacklevel=3)
    return plain()


def for_kernels(data: Dataset | InMemory) -> Any:
    """For JAX on a GPU, the kernels run on the same buffers as CuPy sees them."""
    return getattr(data, "in_cupy", None) or data


def fused_or_plain[Result](
    name: str, part: InMemory, plain: Callable[[], Result], *given: Any, **options: Any
) -> Result:
    """A function of the Triton kernels on some rows, or else the plain one."""
    if part.shape.platform != "cuda":  # A Dask chunk's card is known only once it is there.
        return plain()
    lent = for_kernels(part)
    return or_plain(lambda: resolved(f"triton.fused:{name}")(lent, *given, **options), plain)
