"""How the loop itself behaved in each cycle, from its events."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.analysis.figures import Figure, rate_of, ratio_of
from massloop.analysis.knowledge import knowledge_in
from massloop.domain.workflow import Workflow
from massloop.state.task_state import SHARED
from massloop.v1.events_pb2 import Event
from massloop.views.documents import View


class Knowledge(View):
    iteration: int
    parts: dict[str, Figure]


class CycleStatistics(View):
    """Of the team episodes in the cycle that made a generation."""

    generation: int
    episodes: int
    recalls_per_episode: Figure | None
    handoffs_failed: Figure | None
    """The share that failed their gate."""
    knowledge: list[Knowledge]


def cycle_statistics(events: Iterable[Event], artifacts: ArtifactStore) -> list[CycleStatistics]:
    counts = defaultdict[int, defaultdict[str, Counter[str]]](lambda: defaultdict(Counter))
    tried = defaultdict[int, defaultdict[int, dict[str, str]]](lambda: defaultdict(dict))
    teams: dict[str, str] = {}
    for event in events:
        work, chosen = event.work_assigned.work, event.incumbent_chosen
        if work.episode.workflow:
            teams[work.id] = work.task_id
        elif task := teams.get(event.attempt.work):
            seen = counts[event.generation][task]
            seen[event.WhichOneof("payload") or ""] += 1
            seen["failed"] += event.HasField("handoff_checked") and not event.handoff_checked.passed
        for trial in chosen.trials if chosen.task_id != SHARED else ():
            if trial.episode and not trial.again:
                tried[event.generation][trial.iteration][chosen.task_id] = trial.workflow

    def column(number: int, kind: str) -> list[int]:
        return [seen[kind] for seen in counts[number].values()]

    return [
        CycleStatistics(
            generation=number,
            episodes=sum(column(number, "episode_finished")),
            recalls_per_episode=ratio_of(
                column(number, "recall_issued"), column(number, "episode_finished")
            ),
            handoffs_failed=rate_of(column(number, "failed"), column(number, "handoff_checked")),
            knowledge=[
                Knowledge(iteration=iteration, parts=_parts(artifacts, by_task))
                for iteration, by_task in sorted(tried[number].items())
                if len(by_task) >= 3
            ],
        )
        for number in sorted(counts)
    ]


def _parts(artifacts: ArtifactStore, by_task: dict[str, str]) -> dict[str, Figure]:
    digests = [digest for _, digest in sorted(by_task.items())]
    return knowledge_in([artifacts.get_document(digest, Workflow) for digest in digests])
