"""What a replica counts of its own work, for Prometheus.

Counting where the work is done counts it once, however many controllers read the log and however
often they restart. Every label's values come from a fixed list.
"""

from collections.abc import Collection
from typing import get_args

from google.protobuf.message import Message
from prometheus_client import Counter, Gauge, Histogram

from massloop.domain.settings import Role
from massloop.governance.mandate import Service
from massloop.state.events import enum_word
from massloop.state.work import SERVICE_FOR
from massloop.v1 import events_pb2 as events
from massloop.v1 import results_pb2 as results

RUNNING = Gauge("massloop_work_running", "Attempts that this replica is working on.", ["service"])
ATTEMPTS = Counter("massloop_attempts", "Attempts, by how they ended.", ["service", "kind", "end"])
SECONDS = Histogram(
    "massloop_work_seconds",
    "How long the attempts that gave a result took.",
    ["kind"],
    buckets=(0.1, 0.3, 1, 3, 10, 30, 100, 300, 1_000, 3_000, 10_000, 30_000, 100_000),
)
TOKENS = Counter("massloop_tokens", "Model tokens.", ["service", "direction"])
HANDOFFS = Counter("massloop_handoffs", "Handoffs, by the verdict of their gate.", ["gate"])
EPISODES = Counter("massloop_episodes", "Episodes, by what ended them.", ["outcome"])
LOSS = Gauge("massloop_training_loss", "The latest loss that this replica reported.", ["split"])
APPEND_SECONDS = Histogram(
    "massloop_log_append_seconds",
    "How long this replica waited for the log to take an event.",
    buckets=(0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30),
)
APPEND_FAILURES = Counter("massloop_log_append_failures", "Events that the log did not take.")


def declare(services: Collection[Service]) -> None:
    """Start each series at zero, or Prometheus would miss its first increase."""
    ends = ["result", *(enum_word(events.Failure, n) for n in events.Failure.values() if n)]
    for kind, service in SERVICE_FOR.items():
        if service in services:
            RUNNING.labels(service)
            SECONDS.labels(kind)
            for end in ends:
                ATTEMPTS.labels(service, kind, end)
    for role in set(get_args(Role)).intersection(services):
        TOKENS.labels(role, "input")
        TOKENS.labels(role, "output")
    if "executor" in services:
        HANDOFFS.labels("passed")
        HANDOFFS.labels("failed")
        for outcome in filter(None, results.Outcome.values()):
            EPISODES.labels(enum_word(results.Outcome, outcome))


def reported(
    service: Service, payload: Message, before: events.Attempt, now: events.Attempt
) -> None:
    """Count one event of an attempt, whose tokens are running totals."""
    if now.input_tokens or now.output_tokens:
        TOKENS.labels(service, "input").inc(max(now.input_tokens - before.input_tokens, 0))
        TOKENS.labels(service, "output").inc(max(now.output_tokens - before.output_tokens, 0))
    match payload:
        case results.HandoffChecked():
            HANDOFFS.labels("passed" if payload.passed else "failed").inc()
        case results.EpisodeFinished():
            EPISODES.labels(enum_word(results.Outcome, payload.outcome)).inc()
        case results.TrainingProgressed() | results.AdapterTrained():
            LOSS.labels("train").set(payload.loss)
            if payload.HasField("validation_loss"):
                LOSS.labels("validation").set(payload.validation_loss)


def ended(kind: str, last: Message, seconds: float) -> str:
    """Count an attempt. Returns how it ended: result, or the kind of failure."""
    end = "result"
    if isinstance(last, events.WorkFailed):
        end = enum_word(events.Failure, last.failure)
    else:
        SECONDS.labels(kind).observe(seconds)
    ATTEMPTS.labels(SERVICE_FOR[kind], kind, end).inc()
    return end
