"""What a fitted model says about some rows, as functions of their scores."""

from adaline_xp._types import Array, Namespace
from adaline_xp.rule.losses import Transfer, softmax, softmax_and_log


def above(xp: Namespace, z: Array, *, threshold: float) -> Array:
    return z > threshold


def class_numbers(xp: Namespace, z: Array, *, threshold: float) -> Array:
    if z.shape[1] == 1:
        return xp.astype(above(xp, z[:, 0], threshold=threshold), xp.int32)
    return xp.argmax(z, axis=1)


def by_class(xp: Namespace, z: Array) -> Array:
    """A lone output scores the second class, and its negative the first."""
    return xp.concat([-z, z], axis=1) if z.shape[1] == 1 else z


def class_probabilities(xp: Namespace, z: Array, *, log_probability: Transfer) -> Array:
    return softmax(xp, log_probability(xp, by_class(xp, z)))


def class_log_probabilities(xp: Namespace, z: Array, *, log_probability: Transfer) -> Array:
    return softmax_and_log(xp, log_probability(xp, by_class(xp, z)))[1]


#: Those that give a column for each class, and so two for a lone output.
BY_CLASS = (class_probabilities, class_log_probabilities)
