"""Which of `sample_weight` and `groups` the fit, the splitter and each scorer get."""

from __future__ import annotations

import inspect
from collections.abc import Collection
from typing import Any

import sklearn
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object


def is_enabled() -> bool:
    return bool(sklearn.get_config()["enable_metadata_routing"])


def _takes_weights(scorer: Any) -> bool:
    routing = get_routing_for_object(scorer)
    if isinstance(routing, MetadataRouter) or "sample_weight" in routing.score.requests:
        return True
    # The `__call__` of scikit-learn's own scorers names it, whether or not their metric does.
    own = hasattr(scorer, "set_score_request")
    return not own and "sample_weight" in inspect.signature(scorer).parameters


def requests(consumer: Any, method: str, given: Collection[str]) -> dict[str, str]:
    """Each keyword that the method is to get, and which of the `given` metadata it stands for.

    They are `GridSearchCV`'s, except that a request for weights which is unset is no error.
    """
    if not is_enabled():
        name = "groups" if method == "split" else "sample_weight"
        takes = name in given and (method != "score" or _takes_weights(consumer))
        return {name: name} if takes else {}
    routing = get_routing_for_object(consumer)
    if isinstance(routing, MetadataRouter):
        return {name: name for name in routing.consumes(method, given)}
    sources = {
        name: name if alias in (True, None) else alias
        for name, alias in getattr(routing, method).requests.items()
    }
    return {name: source for name, source in sources.items() if source in given}
