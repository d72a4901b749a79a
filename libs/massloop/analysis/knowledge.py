"""Where task knowledge sits: how much a word from each part of a workflow tells of its task."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from scipy import stats

from massloop.analysis.figures import Figure, figure
from massloop.domain.workflow import Workflow

_PARTS: dict[str, Callable[[Workflow], list[str]]] = {
    "roles": lambda team: [agent.role for agent in team.agents],
    "instructions": lambda team: [agent.instruction for agent in team.agents],
    "contracts": lambda team: [
        a.contract.model_dump_json(exclude_defaults=True) for a in team.agents
    ],
    "hops": lambda team: [hop.model_dump_json(exclude_defaults=True) for hop in team.hops],
}


def knowledge_in(workflows: Sequence[Workflow]) -> dict[str, Figure]:
    """One workflow a task, of at least three. 0 is the same words for all, and 1 none in common."""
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
