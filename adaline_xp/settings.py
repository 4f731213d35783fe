"""An estimator's parameters, checked and resolved."""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np

from adaline_xp._types import Host
from adaline_xp.checks import choice, count, flag, number, scalar
from adaline_xp.rule.losses import ACTIVATIONS, Activation, Loss, huber
from adaline_xp.rule.user_loss import user_loss

#: The strength of a named penalty that is given none.
NAMED_ALPHA = 1e-4


class Parameters(TypedDict, total=False):
    """As the user gave them, so a value may be anything until `resolve` has checked it."""

    activation: Any
    loss: Any
    epsilon: Any
    backend: Any
    eta: Any
    n_iter: Any
    max_updates: Any
    tol: Any
    n_iter_no_change: Any
    batch_size: Any
    shuffle: Any
    half_life: Any
    reduction: Any
    schedule: Any
    power_t: Any
    momentum: Any
    nesterov: Any
    penalty: Any
    alpha: Any
    l1_ratio: Any
    penalty_factor: Any
    positive: Any
    algorithm: Any
    fit_intercept: Any
    warm_start: Any
    random_state: Any
    verbose: Any
    class_weight: Any


class Settings(NamedTuple):
    activation_name: str
    activation: Activation
    loss: Loss
    eta: float | None  # None is "auto".
    n_iter: int
    tol: float | None
    #: Whether `tol` is "auto".
    default_tol: bool
    batch_size: int | None
    shuffle: bool
    half_life: float | None
    mean: bool
    schedule: Callable[[int], float] | None
    power_t: float  # 0 unless the schedule is "invscaling".
    momentum: float
    nesterov: bool
    l1: float
    l2: float
    #: Whether the penalty is L2 on scaled features, with a strength from the data.
    chooses_strength: bool
    algorithm: str
    fit_intercept: bool
    random_state: Any
    verbose: bool
    n_iter_no_change: int | None = None
    max_updates: int | None = None
    #: Huber's. None for any other loss.
    epsilon: float | None = None
    positive: bool = False
    #: The float64 factors, as bytes so that settings can be compared.
    penalty_factor: bytes | None = None

    @property
    def factors(self) -> Host | float:
        """What multiplies each feature's penalty."""
        return 1.0 if self.penalty_factor is None else np.frombuffer(self.penalty_factor)

    @property
    def largest_l2(self) -> float:
        return self.l2 * float(np.max(self.factors))

    @property
    def kinked(self) -> bool:
        """Whether the penalty has a kink at zero, where it may hold a weight."""
        return self.positive or self.l1 > 0

    @property
    def alpha(self) -> float:
        return self.l1 + self.l2

    def rows_per_batch(self, n_rows: int) -> int:
        return min(self.batch_size or n_rows, n_rows)

    def per_epoch(self, n_rows: int) -> int:
        return -(-n_rows // self.rows_per_batch(n_rows))

    def n_updates(self, n_rows: int) -> int:
        """The most that a fit makes."""
        most = self.n_iter * self.per_epoch(n_rows)
        return min(most, self.max_updates or most)


def parameters_of(estimator: object) -> Parameters:
    return cast(Parameters, vars(estimator))


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def activation_name(p: Parameters, classifies: bool) -> str:
    """The activation that the parameters `p` ask for."""
    name: str = choice("activation", p["activation"], [*["auto"] * classifies, *ACTIVATIONS])
    if name != "auto":
        return name
    if isinstance(p["loss"], str) and p["loss"] not in ("auto", *ACTIVATIONS["sigmoid"].losses):
        return next(
            (name for name, own in ACTIVATIONS.items() if p["loss"] in own.losses), "sigmoid"
        )
    return "softmax" if _is_auto(p["eta"]) and _is_auto(p["loss"]) else "sigmoid"


def activation_of(name: Any, independent: bool) -> Activation:
    """`independent` says that each output is a yes or no of its own."""
    activation = ACTIVATIONS[choice("activation", name, ACTIVATIONS)]
    return (
        ACTIVATIONS[activation.independent]
        if independent and activation.independent
        else activation
    )


def loss_of(name: str, loss: Any, activation: Activation, epsilon: float | None) -> Loss:
    if callable(loss):
        return user_loss(loss)
    offered = ACTIVATIONS[name].losses
    choice("loss", loss, ["auto", *offered], f" or a function, with activation={name!r}")
    if loss == "huber":
        return huber(number("epsilon", epsilon, "a positive number", lambda x: x > 0))
    return activation.losses[next(iter(offered)) if loss == "auto" else loss]


def _epsilon(p: Parameters, automatic: Callable[[], float]) -> float | None:
    huber = isinstance(p["loss"], str) and p["loss"] == "huber"
    if _is_auto(p["epsilon"]):
        return automatic() if huber else None
    given = number("epsilon", p["epsilon"], 'a positive number or "auto"', lambda x: x > 0)
    return given if huber else None


def penalty_factors(value: Any, n_features: int | None = None) -> Host:
    wanted = "penalty_factor must be None, or a number of at least 0 for each feature"
    try:
        factors = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{wanted}; got {reprlib.repr(value)}.") from error
    real = factors.ndim == 1 and factors.size and factors.dtype.kind in "biuf"
    if not (real and (np.isfinite(factors) & (factors >= 0)).all()):
        raise ValueError(f"{wanted}; got {reprlib.repr(value)}.")
    if n_features not in (None, len(factors)):
        raise ValueError(f"{wanted}: X has {n_features} features, and it has {len(factors)}.")
    return factors.astype(float)


def penalty_shares(penalty: Any, has_alpha: bool, l1_ratio: Any) -> tuple[float, float]:
    """Those of L1 and of L2 in the strength."""
    ratio = number("l1_ratio", l1_ratio, "from 0 to 1", lambda x: 0 <= x <= 1)
    shares: dict[str | None, tuple[float, float]] = {
        "auto": (0, int(has_alpha)),
        None: (0, 0),
        "l2": (0, 1),
        "l1": (1, 0),
        "elasticnet": (ratio, 1 - ratio),
    }
    return shares[choice("penalty", penalty, shares)]


def random_weights(generator: np.random.RandomState, shape: tuple[int, int]) -> Host:
    """The textbook's start, with the bias in column 0."""
    return generator.normal(0, 0.01, shape)


def _random_state(value: Any) -> Any:
    if not (value is None or isinstance(value, np.random.RandomState)):
        wanted = "None, a RandomState or a whole number from 0 to 2**32 - 1"
        number(
            "random_state", value, wanted, lambda x: isinstance(value, Integral) and 0 <= x < 2**32
        )
    return value


def resolve(
    p: Parameters,
    classifies: bool,
    independent: bool,
    n_features: int | None = None,
    automatic_epsilon: Callable[[], float] = lambda: 1.0,
) -> Settings:
    """Check the parameters `p` of an estimator. The last two come from any data."""
    name = activation_name(p, classifies)
    activation = activation_of(name, independent)
    epsilon = _epsilon(p, automatic_epsilon)
    loss = loss_of(name, p["loss"], activation, epsilon)
    eta = None
    if not _is_auto(p["eta"]):
        eta = number("eta", p["eta"], 'a positive number or "auto"', lambda x: x > 0)
    tol = None
    if not (p["tol"] is None or _is_auto(p["tol"])):
        tol = number("tol", p["tol"], 'at least 0, None or "auto"', lambda x: x >= 0)
    half_life = None
    if p["half_life"] is not None:
        half_life = number("half_life", p["half_life"], "positive, or None", lambda x: x > 0)
    schedule = p["schedule"]
    if not callable(schedule):
        choice("schedule", schedule, ("constant", "invscaling"), " or a function")
    power_t = number("power_t", p["power_t"], "at least 0", lambda x: x >= 0)
    momentum = number("momentum", p["momentum"], "at least 0 and below 1", lambda x: 0 <= x < 1)
    alpha = NAMED_ALPHA
    if _is_auto(p["alpha"]):
        alpha = 0.0
        smooth = loss.built_in and loss.hessian is not None
        if eta is not None or p["penalty"] not in ("auto", "l2") or not smooth:
            raise ValueError(
                'alpha="auto" chooses the strength of an L2 penalty while eta="auto" finds the '
                'optimum. It needs eta="auto", penalty="auto" or "l2", and a smooth built-in loss.'
            )
    elif p["alpha"] is not None:
        alpha = number("alpha", p["alpha"], 'at least 0, None or "auto"', lambda x: x >= 0)
    l1, l2 = penalty_shares(p["penalty"], p["alpha"] is not None, p["l1_ratio"])
    unnamed = p["penalty"] == "auto" and p["alpha"] is None
    manual = {"a schedule": schedule != "constant", "momentum": momentum > 0}
    for what, used in manual.items():
        if used and eta is None:
            raise ValueError(f'eta="auto" cannot be used with {what}. Give eta as a number.')
    return Settings(
        activation_name=name,
        activation=activation,
        loss=loss,
        eta=eta,
        n_iter=count("n_iter", p["n_iter"]),
        tol=tol,
        default_tol=_is_auto(p["tol"]),
        batch_size=None
        if p["batch_size"] is None
        else count("batch_size", p["batch_size"], ", or None"),
        shuffle=flag("shuffle", p["shuffle"]),
        half_life=half_life,
        mean=choice("reduction", p["reduction"], ("sum", "mean")) == "mean",
        schedule=schedule if callable(schedule) else None,
        power_t=power_t if schedule == "invscaling" else 0.0,
        momentum=momentum,
        nesterov=flag("nesterov", p["nesterov"]),
        l1=alpha * l1,
        l2=alpha * l2,
        chooses_strength=_is_auto(p["alpha"])
        or (unnamed and classifies and eta is None and loss.dispersion is not None),
        algorithm=choice("algorithm", p["algorithm"], ("auto", "fused", "plain")),
        fit_intercept=flag("fit_intercept", p["fit_intercept"]),
        random_state=_random_state(scalar(p["random_state"])),
        verbose=bool(scalar(p["verbose"])),
        n_iter_no_change=None
        if p["n_iter_no_change"] is None
        else count("n_iter_no_change", p["n_iter_no_change"], ", or None"),
        max_updates=None
        if p["max_updates"] is None
        else count("max_updates", p["max_updates"], ", or None"),
        epsilon=epsilon,
        positive=flag("positive", p["positive"]),
        penalty_factor=None
        if p["penalty_factor"] is None
        else penalty_factors(p["penalty_factor"], n_features).tobytes(),
    )
