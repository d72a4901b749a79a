"""How the loop itself behaved in each cycle, from its events."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from scipy import stats

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.analysis.figures import Figure, figure, rate_of, ratio_of
from massloop.domain.workflow import Workflow
from massloop.state.task_state import SHARED
from massloop.v1.events_pb2 import Event
from massloop.views.documents import View

_PARTS: dict[str, Callable[[Workflow], list[str]]] = {
    "roles": lambda team: [agent.role for agent in team.agents],
    "instructions": lambda team: [agent.instruction for agent in team.agents],
    "contracts": lambda team: [
        a.contract.model_dump_json(exclude_defaults=True) for a in team.agents
    ],
    "hops": lambda team: [hop.model_dump_json(exclude_defaults=True) for hop in team.hops],
}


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


def knowledge_in(workflows: Sequence[Workflow]) -> dict[str, Figure]:
    """Where task knowledge sits: how much a word from each part of a workflow tells of its task.

    One workflow a task, of at least three. 0 is the same words for all, and 1 none in common.
    """
    found = {}
    for part, texts in _PARTS.items():
        bags = [
            Counter(re.findall(r"\w+", " ".join(texts(team)).lower()) or [""]) for team in workflows
        ]
        found[part] = _information([{w: n / bag.total() for w, n in bag.items()} for bag in bags])
    return found


def _information(tasks: list[dict[str, float]]) -> Figure:
    """With a jackknife's interval: a bootstrap's twice-drawn tasks would share all their words."""
    count, place = len(tasks), {w: n for n, w in enumerate({w: 0 for task in tasks for w in task})}
    total, own = np.zeros(len(place)), [float(stats.entropy(list(task.values()))) for task in tasks]
    for task in tasks:
        total[[place[word] for word in task]] += list(task.values())

    def share(mixture: np.ndarray, entropies: float, members: int) -> float:
        return (float(stats.entropy(mixture.clip(0))) - entropies / members) / math.log(members)

    without = []
    for task, entropy in zip(tasks, own, strict=True):
        rest = total.copy()
        rest[[place[word] for word in task]] -= list(task.values())
        without.append(share(rest, sum(own) - entropy, count - 1))
    estimate = max(share(total, sum(own), count), 0.0)
    margin = float(stats.t.ppf(0.975, count - 1)) * math.sqrt((count - 1) * np.var(without))
    return figure(estimate, max(estimate - margin, 0.0), min(estimate + margin, 1.0), count)
