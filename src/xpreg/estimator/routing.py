"""Pass `fit`'s further arguments to a splitter or scorer, with metadata routing or without."""

from __future__ import annotations

from typing import Any

import sklearn
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from xpreg.errors import InputError

#: Each part's method, and the one argument that it gets without routing.
_PARTS = {"splitter": ("split", "groups"), "scorer": ("score", "sample_weight")}


def is_routing() -> bool:
    return bool(sklearn.get_config()["enable_metadata_routing"])


def router(owner: Any, **parts: Any) -> Any:
    routes = MetadataRouter(owner=type(owner).__name__).add_self_request(owner)
    for name, part in parts.items():
        mapping = MethodMapping().add(caller="fit", callee=_PARTS[name][0])
        routes.add(method_mapping=mapping, **{name: part})
    return routes


def routed(owner: Any, params: dict[str, Any], part: str) -> dict[str, Any]:
    method, plain = _PARTS[part]
    if is_routing():
        return dict(process_routing(owner, "fit", **params)[part][method])
    if others := params.keys() - {plain, "sample_weight"}:
        raise InputError(
            f"{type(owner).__name__}.fit has no use for {', '.join(sorted(others))}, unless "
            "scikit-learn's enable_metadata_routing=True sends it somewhere."
        )
    return {name: value for name, value in params.items() if name == plain}
