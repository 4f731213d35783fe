"""The folds of a cross-validation, as positions of rows."""

from __future__ import annotations

import hashlib
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn import model_selection

from adaline_xp._types import Host
from adaline_xp.data.libraries import to_host
from adaline_xp.studies import routing
from adaline_xp.studies.tables import Table


class Split(NamedTuple):
    n_rows: int
    test: Host
    #: None stands for all other rows, in their order.
    listed_train: Host | None
    digest: str

    @property
    def train(self) -> Host:
        if self.listed_train is None:
            return np.delete(np.arange(self.n_rows), self.test)
        return self.listed_train

    @property
    def n_train(self) -> int:
        return self.n_rows - len(self.test) if self.listed_train is None else len(self.listed_train)


def _positions(rows: Any, n_rows: int) -> Host:
    try:
        found: Host = np.arange(n_rows)[to_host(rows) if len(rows) else []]
    except (IndexError, TypeError) as error:
        raise ValueError(f"cv must give positions among the {n_rows} rows of X: {error}") from error
    if found.ndim != 1 or not found.size:
        raise ValueError("cv gave a fold with no rows to train on, or none to score.")
    return found


def _split(train: Any, test: Any, n_rows: int) -> Split:
    train, test = _positions(train, n_rows), _positions(test, n_rows)
    both = np.concatenate([train, [-1], test]).astype("<i8")
    digest = hashlib.sha256(both.tobytes()).hexdigest()[:32]
    split = Split(n_rows, test, None, digest)
    plain = split.n_train == len(train) and np.array_equal(split.train, train)
    return split if plain else split._replace(listed_train=train)


class Folds:
    """`cv`, as `GridSearchCV` reads it, except that a number of folds respects `groups`.

    `codes` has each row's class number, if it has one.
    """

    def __init__(self, cv: Any, rows: Table, codes: Host | None) -> None:
        assert rows.given is not None
        given, y, self._codes = rows.given, rows.y if codes is None else codes, codes
        self._n_rows, classifies = len(y), codes is not None
        self._splitter = model_selection.check_cv(cv, y, classifier=classifies)
        #: Whether repeats deal the rows anew. A splitter's folds are the user's own choice.
        self.reshuffles = isinstance(cv, Integral)
        if self.reshuffles and "groups" in given.metadata:
            stratified = isinstance(self._splitter, model_selection.StratifiedKFold)
            kind = "StratifiedGroupKFold" if stratified else "GroupKFold"
            self._splitter = getattr(model_selection, kind)(cv)
        if type(self._splitter).__module__.startswith("sklearn."):
            # These read no X, and only compare labels, so they serve any library and any type.
            self._data = np.empty((len(y), 0)), y
        else:
            self._data = rows.X if given.X is None else given.X, given.y
        wanted = routing.requests(self._splitter, "split", given.metadata)
        self._metadata = {} if routing.is_enabled() else {"groups": None}
        self._metadata |= {name: given.metadata[source] for name, source in wanted.items()}
        self.count = int(self._splitter.get_n_splits(*self._data, **self._metadata))
        if not self.count:
            raise ValueError("cv gave no folds. If it is a generator, it may have been used up.")

    def splits(self, seed: int | None = None) -> list[Split]:
        splitter = self._splitter
        if seed is not None:
            splitter = type(splitter)(self.count, shuffle=True, random_state=seed)
        pairs = splitter.split(*self._data, **self._metadata)
        splits = [_split(train, test, self._n_rows) for train, test in pairs]
        for fold, split in enumerate(splits):
            if self._codes is not None and not np.ptp(self._codes[split.train]):
                raise ValueError(
                    f"Fold {fold} of cv trains on only one class. Use stratified or shuffled folds."
                )
        return splits
