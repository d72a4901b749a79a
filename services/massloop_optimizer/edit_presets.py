"""What an edit can name in place of writing it, which is how a small model gets it right."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from massloop.adapters.job import Job
from massloop.domain.contract import Check, Contract
from massloop.domain.conversation import Trajectory
from massloop.domain.workflow import MAX_EXEMPLARS, Agent, Exemplar, Workflow
from massloop_optimizer.exemplars import (
    room_for_exemplars,
    size_of,
    successes,
)
from massloop_optimizer.history import Trial, unless_erased

MAX_EPISODES = 3


@dataclass(frozen=True)
class Presets:
    deliverables: Sequence[str] = ()
    """The files that the task's contract names."""
    checks: dict[str, Check] = field(default_factory=dict)
    """The task's checks that an agent's contract lacks, by agent/check."""
    exemplars: dict[str, Exemplar] = field(default_factory=dict)
    """What agents did in good episodes, by agent/trial."""
    failed_checks: Sequence[str] = ()
    """The task's checks that the incumbent has failed."""
    failed_agents: Sequence[str] = ()
    """Its agents that have failed a gate."""


def presets_for(
    job: Job, incumbent: Workflow, trials: Sequence[Trial], lessons: Sequence[Trial]
) -> Presets:
    contract = job.task.contract or Contract()
    own = [trial for trial in trials if trial.workflow == incumbent]
    may_run = "run" in job.settings.episode.tools
    checks = {
        f"{agent.id}/{check.name}": check
        # The others are about the orchestrator's report.
        for check in contract.checks
        if check.file or check.called or (check.run and may_run)
        for agent in _answerable(incumbent, check, job.task.text is not None)
        if not any(same_test(check, has) for has in agent.contract.checks)
    }
    good = [(f"trial-{each.iteration}", each) for each in reversed(trials) if each.is_good]
    good += [(f"lesson-{n}", each) for n, each in enumerate(reversed(lessons), 1) if each.is_good]
    return Presets(
        deliverables=contract.paths,
        checks=checks,
        exemplars=dict(_exemplars(job, incumbent, good[:MAX_EPISODES])),
        failed_checks=[name for trial in own for name in trial.failed],
        failed_agents=list(dict.fromkeys(name for trial in own for name in trial.failed_agents)),
    )


def same_test(one: Check, other: Check) -> bool:
    return one.model_copy(update={"name": other.name, "hint": other.hint}) == other


def _answerable(workflow: Workflow, check: Check, text: bool) -> list[Agent]:
    """Those whose contract names the check's file, or else those who work last."""
    if text:
        return [
            each for each in workflow.agents if each.id in workflow.answering() and not each.picks
        ]
    able = [agent for agent in workflow.agents if agent.tools != () and not agent.picks]
    followed = {hop.source for hop in workflow.forward_hops()}
    return (
        [agent for agent in able if check.file in agent.contract.paths]
        or [agent for agent in able if agent.id not in followed]
        or able[-1:]
    )


def _successes(trajectory: Trajectory, incumbent: Workflow) -> Iterator[tuple[str, Exemplar]]:
    yield from successes(trajectory)
    if trajectory.is_text:  # The others' replies are not the team's answer, and need not be.
        answering = incumbent.answering()
        yield from (
            each for each in successes(trajectory, untrained=True) if each[0] not in answering
        )


def _exemplars(
    job: Job, incumbent: Workflow, good: Sequence[tuple[str, Trial]]
) -> Iterator[tuple[str, Exemplar]]:
    room = room_for_exemplars(job.settings)
    for label, trial in good:
        digest = trial.episode.trajectory if trial.episode else ""
        trajectory = unless_erased(job.artifacts, digest, Trajectory)
        for name, exemplar in _successes(trajectory, incumbent) if trajectory else ():
            agent = incumbent.agent(name)
            if agent is None or len(agent.exemplars) >= MAX_EXEMPLARS:
                continue
            tools = (
                *(job.settings.episode.tools if agent.tools is None else agent.tools),
                "finish",
            )
            is_new = all(
                (exemplar.calls, exemplar.reply) != (has.calls, has.reply)
                for has in agent.exemplars
            )
            fits = size_of([*agent.exemplars, exemplar]) <= room
            if is_new and fits and all(call.tool in tools for call in exemplar.calls):
                yield f"{name}/{label}", exemplar
