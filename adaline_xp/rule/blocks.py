"""Per-sample LMS as matrix products, exactly.

Row i makes the update w ← w∘ρᵢ + eᵢ·stepᵢ∘aᵢ, with the error eᵢ = yᵢ − w·aᵢ and the decay ρᵢ.
Within a block of rows the errors solve a triangular system, so the block is an affine map of the
weights, W ← W − W D + C. All the maps are built side by side and then chained in a tree.
"""

from adaline_xp._types import Array, Namespace

_SMALLEST = 16


def _unit_lower_inverse(xp: Namespace, L: Array) -> Array:
    """(I + the part of L below its diagonal)⁻¹, by halves. Repeated squaring would be unstable."""
    half = L.shape[-1] // 2
    if 2 * half <= _SMALLEST:
        return xp.linalg.inv(xp.tril(L, k=-1) + xp.eye(2 * half, dtype=L.dtype, device=L.device))
    both = _unit_lower_inverse(xp, xp.stack([L[..., :half, :half], L[..., half:, half:]]))
    first, second = both[0, ...], both[1, ...]
    top = xp.concat([first, xp.zeros_like(first)], axis=-1)
    bottom = xp.concat([-(second @ L[..., half:, :half] @ first), second], axis=-1)
    return xp.concat([top, bottom], axis=-2)


def _apply(W: Array, maps: Array) -> Array:
    width = W.shape[-1]
    return W + (maps[:, width:, :] - W @ maps[:, :width, :])


def _chain(xp: Namespace, W: Array, maps: Array) -> Array:
    """The weights before each of the maps `[D; C]`, and after the last."""
    count, width = maps.shape[0], W.shape[-1]
    if count == 1:
        return xp.concat([W, _apply(W, maps)])
    first, second = maps[: count - 1 : 2, ...], maps[1::2, ...]
    even = _chain(xp, W, first + second - first @ second[:, :width, :])
    before = even[: (count + 1) // 2, ...]
    pairs = xp.stack([before, _apply(before, maps[::2, ...])], axis=1)
    woven = xp.reshape(pairs, (-1, *W.shape[1:]))
    return woven if count % 2 else xp.concat([woven, even[-1:, ...]])


def sequential(
    xp: Namespace, W: Array, A: Array, Y: Array, step: Array, decay: Array | None
) -> tuple[Array, Array]:
    """The weights after every row in turn, and each row's error from before its update.

    A is `(blocks, rows, 1 + n)`, with a power of two of rows, and Y is `(blocks, rows, m)`. `step`
    and `decay`, which is 1 − ρ, broadcast against A.
    """
    width, U, V = A.shape[-1], A, A * step
    if decay is not None:
        logs = xp.cumulative_sum(xp.log1p(-decay), axis=1, include_initial=True)
        U, V = A * xp.exp(logs[:, :-1, :]), V * xp.exp(-logs[:, 1:, :])
    solved = _unit_lower_inverse(xp, U @ xp.matrix_transpose(V)) @ xp.concat([U, Y], axis=-1)
    maps = xp.matrix_transpose(solved) @ V
    if decay is not None:
        diagonal = xp.eye(maps.shape[1], width, dtype=A.dtype, device=A.device)
        maps = maps * xp.exp(logs[:, -1:, :]) - diagonal * xp.expm1(logs[:, -1:, :])
    weights = _chain(xp, W[None, ...], maps)
    errors = solved[..., width:] - solved[..., :width] @ xp.matrix_transpose(weights[:-1, ...])
    return weights[-1, ...], errors
