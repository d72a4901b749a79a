"""How fast a run goes back to a service whose work has been meeting an outage."""

import sys
from dataclasses import dataclass

from massloop.state.run import Streak

SHORTEST_SECONDS = 0.5
LONGEST_SECONDS = 5.0
UNLIMITED = sys.maxsize


@dataclass
class Backoff:
    """After a failure: a pause, then one attempt, then twice as many each second that none fails.

    The pause follows how long the outage has lasted, not how many attempts it caught, and nothing
    waits for an attempt to succeed, which can take an hour. Times are the controller's own, since
    a replica's clock may be ahead.
    """

    failures: int = 0
    began: float = 0
    latest: float = 0

    def allowance(self, streak: Streak | None, now: float) -> int:
        """How many attempts the run may have at once."""
        failures = streak.outages if streak else 0
        if failures != self.failures:
            if not 0 < self.failures < failures:
                self.began = now
            self.failures, self.latest = failures, now
        if not failures:
            return UNLIMITED
        pause = min(max((self.latest - self.began) / 4, SHORTEST_SECONDS), LONGEST_SECONDS)
        calm = now - self.latest - pause
        return 0 if calm < 0 else 1 << min(int(calm), 30)
