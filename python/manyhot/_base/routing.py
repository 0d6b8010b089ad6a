"""scikit-learn's metadata routing, with no import of it until it is used."""

import inspect
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from sklearn.utils.metadata_routing import MetadataRequest

_METHODS = ("fit", "partial_fit", "score")


class Routed:
    def get_metadata_routing(self) -> "MetadataRequest":
        """Which of its arguments each method asks a scikit-learn pipeline or search for."""
        from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

        if (known := vars(self).get("_metadata_request")) is not None:
            return get_routing_for_object(known)
        request = MetadataRequest(owner=type(self).__name__)
        for method in filter(lambda method: hasattr(self, method), _METHODS):
            for name in list(inspect.signature(getattr(self, method)).parameters)[2:]:
                getattr(request, method).add_request(param=name, alias=None)
        return request

    def _request(self, method: str, aliases: dict[str, bool | str | None]) -> Self:
        request = self.get_metadata_routing()
        for name, alias in aliases.items():
            if name not in getattr(request, method).requests:
                raise TypeError(f"{type(self).__name__}.{method} takes no {name!r}")
            getattr(request, method).add_request(param=name, alias=alias)
        # scikit-learn's clone copies the attribute of this name.
        self._metadata_request = request
        return self

    def set_fit_request(self, **aliases: bool | str | None) -> Self:
        """Asks scikit-learn to hand metadata on to `fit`, as with `sample_weight=True`."""
        return self._request("fit", aliases)

    def set_partial_fit_request(self, **aliases: bool | str | None) -> Self:
        """Likewise for `partial_fit`."""
        return self._request("partial_fit", aliases)

    def set_score_request(self, **aliases: bool | str | None) -> Self:
        """Likewise for `score`."""
        return self._request("score", aliases)
