"""Audits of the live log, one at a time, beside the pages."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass

from massloop.adapters.rpc.transport import now_ms
from massloop.audit.report import Audit
from massloop.errors import MassloopError
from massloop.views.documents import MandateStatus
from massloop_console.backend import Backend

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verification:
    """It is under way until it has an audit or a failure."""

    anchored: bool
    """Whether the grant's key was given from outside the log."""
    time_ms: int = 0
    audit: Audit | None = None
    failure: str = ""

    @property
    def not_checked(self) -> list[str]:
        unanchored = [] if self.anchored else ["whose key signed the grant"]
        return [*self.audit.not_checked, *unanchored] if self.audit else []


def verify(backend: Backend, mandate: MandateStatus, given: Sequence[str]) -> Verification:
    """With keys given, a grant by any other fails. With none, the log vouches only for itself."""
    anchored = bool(given) or mandate.founder in backend.own_principal()
    trust = given[0] if given and mandate.founder not in given else mandate.founder
    try:
        audit = backend.verify(mandate.mandate, trust)
    except (MassloopError, OSError) as error:
        return Verification(anchored, now_ms(), failure=str(error))
    return Verification(anchored, now_ms(), audit)


class Verifier:
    def __init__(self, backend: Backend, trusted: Sequence[str]) -> None:
        self.results: dict[str, Verification] = {}
        self.finished = 0
        self._backend, self._trusted = backend, trusted
        self._starting, self._working = threading.Lock(), threading.Lock()

    def start(self, mandate: MandateStatus) -> None:
        with self._starting:
            known = self.results.get(mandate.mandate)
            if known is None or known.time_ms:
                self.results[mandate.mandate] = Verification(anchored=False)
                threading.Thread(target=self._verify, args=(mandate,), daemon=True).start()

    def _verify(self, mandate: MandateStatus) -> None:
        with self._working:
            try:
                result = verify(self._backend, mandate, self._trusted)
            except Exception as error:
                logger.exception("the verifier failed")
                result = Verification(False, now_ms(), failure=f"the verifier failed: {error}")
            self.results[mandate.mandate] = result
            self.finished += 1
