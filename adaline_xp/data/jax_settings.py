"""The JAX that we support, and the settings that our code needs of it. It imports no JAX."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

OLDEST_JAX = (0, 10, 1)


def imported_jax() -> Any:
    """JAX, if it has been imported and is new enough. An older one is left alone."""
    jax = sys.modules.get("jax")
    return jax if getattr(jax, "__version_info__", ()) >= OLDEST_JAX else None


@contextlib.contextmanager
def our_settings(jax: Any) -> Iterator[None]:
    """True float64, NumPy's broadcasting and promotion, and no mesh: on this thread alone."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(jax.enable_x64(True))
        if jax.config.jax_numpy_rank_promotion != "allow":
            stack.enter_context(jax.numpy_rank_promotion("allow"))
        if jax.config.jax_numpy_dtype_promotion != "standard":
            stack.enter_context(jax.numpy_dtype_promotion("standard"))
        if not jax.sharding.get_abstract_mesh().empty:
            # Inside `jit` it cannot be unset. There, only NumPy's constants come this way.
            with contextlib.suppress(ValueError):
                stack.enter_context(jax.set_mesh(None))
        yield
