"""Putting an episode's conversations together, in an order that timing does not change."""

from collections.abc import Iterator, Mapping, Sequence

from pydantic import JsonValue

from massloop.adapters.job import Job
from massloop.domain.conversation import Conversation, Message, Trajectory, Turn
from massloop.domain.workflow import Workflow
from massloop_executor.context import REMOVED
from massloop_executor.delegation import NO_REPORT
from massloop_executor.orchestrator import STARTED
from massloop_executor.state import Dialogue, Progress, StoredConversation
from massloop_executor.text_team import answer_attempts


def trajectory_of(
    job: Job, workflow: Workflow | None, progress: Progress, answer: JsonValue
) -> Trajectory:
    store, keep_loss = job.artifacts, job.settings.training.train_on_recalled

    def stored(digests: Sequence[str]) -> Iterator[Conversation]:
        return (store.get_document(each, StoredConversation).conversation for each in digests)

    def parts(dialogue: Dialogue) -> list[Conversation]:
        last = dialogue.conversation()
        unused = dialogue.earlier and not any(turn.sample for turn in last.turns)
        return [*stored(dialogue.earlier), *([] if unused else [last])]

    reports = {
        each.call_id: each.attempts[-1].said if each.attempts else NO_REPORT
        for each in progress.delegations
    }
    conversations = [
        part.model_copy(update={"turns": tuple(_with_report(turn, reports) for turn in part.turns)})
        for part in parts(progress.orchestrator)
    ]
    for delegation in progress.delegations:
        for attempt in delegation.attempts:
            for part in stored(attempt.conversations):
                conversations.append(_recalled(part, keep_loss) if attempt.recalled else part)
        if delegation.dialogue and delegation.dialogue.replies:
            conversations += parts(delegation.dialogue)
    if job.task.text:
        learn = keep_loss or not any(each.recalled for each in answer_attempts(workflow, progress))
        conversations = _as_one_call(conversations, answer, bare=workflow is None, learn=learn)
        return Trajectory(task_id=job.task.id, conversations=tuple(conversations))
    untrained = _untrained(workflow, progress) if workflow else set()
    failed = {each.call_id for each in progress.delegations if each.sent_back and not keep_loss}
    conversations = [
        _unsupervised(each) if each.agent in untrained or each.delegated_by in failed else each
        for each in conversations
    ]
    return Trajectory(task_id=job.task.id, conversations=tuple(conversations))


def _as_one_call(
    conversations: Sequence[Conversation], answer: JsonValue, *, bare: bool, learn: bool
) -> list[Conversation]:
    """Only the first carries loss: the bare prompt, with the final answer as its reply."""
    team, *members = conversations
    if not isinstance(answer, str):
        return [team, *map(_unsupervised, members)]
    reply = Turn(message=Message(role="assistant", content=answer), supervised=learn)
    if bare and len(members) == 1 and members[0].turns[-1].message.content.strip() == answer:
        # That is just the call that was made, so it keeps its sampled tokens.
        reply = members[0].turns[-1].model_copy(update={"supervised": learn})
        team, members = members[0].model_copy(update={"delegated_by": "", "turns": team.turns}), []
    return [team.model_copy(update={"turns": (*team.turns, reply)}), *map(_unsupervised, members)]


def _untrained(workflow: Workflow, progress: Progress) -> set[str]:
    """Those who pick, which no bare episode does, and those whose branch was not kept.

    The judge, the task's contract and the guards have seen nothing of such a branch.
    """
    branch = {agent.id: agent.branch for agent in workflow.agents}
    kept: set[str | None] = {None}
    replaced: set[str | None] = set()
    for each in reversed(progress.delegations):
        if each.picked and branch[each.agent] in kept - replaced:
            kept.add(branch[each.picked])
            replaced.add(branch[each.agent])
    return {agent.id for agent in workflow.agents if agent.picks or agent.branch not in kept}


def _with_report(turn: Turn, reports: Mapping[str, str]) -> Turn:
    """A bare episode shows a worker's report where a guided one said only that it had started."""
    content, report = turn.message.content, reports.get(turn.message.tool_call_id)
    if report is None or turn.bare_content or content.removeprefix(REMOVED) != STARTED:
        return turn
    return turn.model_copy(update={"bare_content": content.removesuffix(STARTED) + report})


def _recalled(conversation: Conversation, keep_loss: bool) -> Conversation:
    marked = conversation.model_copy(update={"recalled": True})
    return marked if keep_loss else _unsupervised(marked)


def _unsupervised(conversation: Conversation) -> Conversation:
    turns = tuple(turn.model_copy(update={"supervised": False}) for turn in conversation.turns)
    return conversation.model_copy(update={"turns": turns})
