"""What a run spent to make a generation."""

from collections.abc import Container, Iterable
from dataclasses import dataclass

from massloop.domain.settings import Prices
from massloop.v1.events_pb2 import Event
from massloop.v1.work_pb2 import PURPOSE_MEASUREMENT


@dataclass(frozen=True)
class Spending:
    input_tokens: int = 0
    output_tokens: int = 0
    training_seconds: float = 0

    def cost(self, prices: Prices | None) -> float:
        """In the prices' currency. With no prices it is tokens, and training is not in it."""
        if prices is None:
            return self.input_tokens + self.output_tokens
        tokens = prices.of(self.input_tokens, self.output_tokens)
        return tokens + self.training_seconds / 3_600 * prices.training_hour


def spent_on(events: Iterable[Event], generation: int, holdout: Container[str]) -> Spending:
    """Every attempt of every cycle up to that generation, failed ones and dead ends included.

    Of measurements only those on the `holdout` tasks count, since promotion rests on them.
    """
    tokens: dict[tuple[str, str, int], tuple[int, int]] = {}
    spans: dict[tuple[str, str, int], tuple[int, int]] = {}
    for event in events:
        if not 1 <= event.generation <= generation:
            continue
        work, attempt = event.work_assigned.work, event.attempt
        assigned = (event.run, work.id, event.work_assigned.attempt)
        if work.HasField("training"):
            spans[assigned] = (event.time_ms, event.time_ms)
        if work.id and (work.purpose != PURPOSE_MEASUREMENT or work.task_id in holdout):
            tokens[assigned] = (0, 0)
        elif (name := (event.run, attempt.work, attempt.number)) in tokens:
            tokens[name] = (attempt.input_tokens, attempt.output_tokens)
            if name in spans:
                spans[name] = (spans[name][0], event.time_ms)
    return Spending(
        sum(read for read, _ in tokens.values()),
        sum(written for _, written in tokens.values()),
        sum(max(end - start, 0) for start, end in spans.values()) / 1000,
    )
