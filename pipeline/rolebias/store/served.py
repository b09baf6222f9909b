"""Which model gave an endpoint's stored answers, so that a later run cannot mix in another's."""

import json
import logging
from contextlib import suppress

from rolebias._util.hashing import digest
from rolebias.engines.endpoint.served import UNKNOWN, Served
from rolebias.store.files import Files

log = logging.getLogger(__name__)

SERVED_FOLDER = "store/served"


class ServedRecord:
    def __init__(
        self, folder: Files | None = None, fingerprint: str = "", *, has_answers: bool = False
    ) -> None:
        """Without a folder it lasts for one run. Without stored answers, an older record binds nothing."""
        self._folder, self._name = folder, f"{fingerprint}.json"
        self.served = self._read(folder) if folder and has_answers else UNKNOWN

    def note(self, served: Served) -> None:
        """To be called before the answers are stored."""
        if served != self.served and self._folder:
            record = served._asdict() | {"checksum": digest(*served).hex()}
            self._folder.write(self._name, json.dumps(record).encode())
        self.served = served

    def _read(self, folder: Files) -> Served:
        if (content := folder.read(self._name)) is None:
            return UNKNOWN
        with suppress(ValueError, TypeError, KeyError):
            record = json.loads(content)
            served = Served(record["model"], tuple(record["system_fingerprints"]))
            if record["checksum"] == digest(*served).hex():
                return served
        log.warning("%s is damaged, so a change of the model cannot be seen.", folder.describe(self._name))
        return UNKNOWN
