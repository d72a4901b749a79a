"""What `execute` tells of its one episode."""

from pathlib import Path

from pydantic import JsonValue

from massloop.adapters.artifacts.answer import read_answer
from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.artifacts.trees import restore_tree
from massloop.adapters.folders import filled
from massloop.client.history import History
from massloop.client.source import Source
from massloop.domain.records import CheckResult, Episode
from massloop.errors import MassloopError
from massloop.v1.results_pb2 import EpisodeInspected
from massloop.views.documents import RunStatus, View


class HandoffResult(View):
    agent: str
    passed: bool
    failed_checks: list[str]


class Execution(View):
    run: str
    episode: str
    """Its id, for `show`."""
    outcome: str
    refusal: str = ""
    """The model server's words, if it refused a prompt or found it too long."""
    stderr: str = ""
    """An outside agent's."""
    answer: JsonValue
    """What answer.txt holds, if the team wrote one. Otherwise `report`."""
    report: JsonValue
    """What the team said as it finished."""
    handoffs: list[HandoffResult]
    recalls: int
    checks: list[CheckResult]
    """The task's own contract, on the final workspace."""
    disqualified: bool
    failed_guards: list[str]
    measures: dict[str, float]
    measure_error: str
    input_tokens: int
    output_tokens: int

    @property
    def passed(self) -> bool:
        """Whether it completed, met the task's contract, and left no gate failed."""
        last = {handoff.agent: handoff.passed for handoff in self.handoffs}
        sound = not self.disqualified and not self.measure_error
        checks = [*last.values(), *(check.passed for check in self.checks)]
        return self.outcome == "completed" and sound and all(checks)


def execution_of(source: Source, status: RunStatus, out: Path | None) -> Execution:
    if status.status != "completed":
        raise MassloopError(f"the episode did not end: {status.detail or status.status}")
    for warning in status.warnings:
        if warning.code == "image_errors":
            raise MassloopError(warning.message)
    if status.set_aside:
        raise MassloopError(f"the episode was skipped: {'; '.join(status.set_aside.values())}")
    inspection = EpisodeInspected()
    for event in History(source, status).accepted():
        if event.HasField("episode_finished"):
            finished = event
        elif event.HasField("episode_inspected"):
            inspection = event.episode_inspected
    episode = source.artifacts.get_document(finished.episode_finished.episode, Episode)
    if out:
        with filled(out) as folder:
            restore_tree(source.artifacts, episode.workspace, folder)
    return Execution(
        run=status.run,
        episode=finished.attempt.work,
        outcome=episode.outcome,
        refusal=episode.refusal,
        stderr=episode.stderr,
        answer=_answer_of(source.artifacts, episode),
        report=episode.answer,
        handoffs=[
            HandoffResult(agent=h.agent, passed=not h.failed_checks, failed_checks=h.failed_checks)
            for h in episode.handoffs
        ],
        recalls=sum(handoff.recall is not None for handoff in episode.handoffs),
        checks=list(episode.checks),
        disqualified=inspection.disqualified,
        failed_guards=list(inspection.failed_guards),
        measures=dict(inspection.measures),
        measure_error=inspection.measure_error,
        input_tokens=status.usage.input_tokens,
        output_tokens=status.usage.output_tokens,
    )


def _answer_of(artifacts: ArtifactStore, episode: Episode) -> JsonValue:
    """The file is what a task's answer is compared with."""
    given = read_answer(artifacts, episode.workspace)
    return episode.answer if given is None else given.decode("utf-8-sig", "replace").strip()
