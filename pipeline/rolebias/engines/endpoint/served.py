"""Which model a server says has answered."""

from typing import NamedTuple, Self

_MOST_FINGERPRINTS = 64  # some servers make one up for each reply


class Served(NamedTuple):
    model: str | None = None
    system_fingerprints: tuple[str, ...] = ()
    """These change with a provider's hardware too, and so stop nothing."""

    def including(self, model: str | None, fingerprint: str | None) -> Self:
        seen = dict.fromkeys(filter(None, (*self.system_fingerprints, fingerprint)))
        return self._replace(model=self.model or model, system_fingerprints=tuple(seen)[-_MOST_FINGERPRINTS:])


UNKNOWN = Served()
