"""The orchestrator: the agent loop with `delegate`, free or guided.

`guided` offers one tool at a time, because a small model that can choose tends to finish at once or
do the work itself, which leaves no delegation to train on. Agents that are ready together start
after the last is assigned. An earlier reply's call gets the result `started`, and its report comes
with the last call's result.
"""

from collections.abc import Sequence

from massloop.domain.conversation import Tool, ToolCall
from massloop.domain.workflow import ORCHESTRATOR, Hop, Workflow
from massloop_executor import prompts
from massloop_executor.agent import AgentLoop
from massloop_executor.briefing import latest
from massloop_executor.delegation import run_workers
from massloop_executor.replies import arguments_of
from massloop_executor.runtime import Runtime
from massloop_executor.schedule import Schedule
from massloop_executor.state import Delegation
from massloop_executor.tools.control import DELEGATE, delegate_tool

STARTED = "started"


class Orchestrator(AgentLoop):
    """Calls whom it likes, one at a time: `free` with a workflow, and bare without."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime, runtime.progress.orchestrator, runtime.workspace)

    async def act(self, call: ToolCall) -> None:
        if call.name != DELEGATE:
            await super().act(call)
            return
        delegation = self._delegation(call)
        await run_workers(self.runtime, [delegation])
        self.dialogue.answer(call.id, self._result(delegation), delegation.attempts[-1].said)

    def _delegation(self, call: ToolCall) -> Delegation:
        delegations = self.runtime.progress.delegations
        if not delegations or delegations[-1].call_id != call.id:  # Else it is from a snapshot.
            arguments = arguments_of(call)
            name = str(arguments["agent"])
            delegations.append(
                Delegation(
                    id=f"worker-{len(delegations) + 1}",
                    call_id=call.id,
                    agent="worker" if name in ("", ORCHESTRATOR) else name,
                    assignment=str(arguments["assignment"]),
                )
            )
        return delegations[-1]

    def _result(self, delegation: Delegation, returns: Sequence[Hop] = ()) -> str:
        shown = self.runtime.workflow is not None and self.runtime.settings.contracts == "enforced"
        handoffs = [attempt.handoff for attempt in delegation.attempts] if shown else []
        own = [hop for hop in returns if hop.source == delegation.agent]
        kept = latest(self.runtime.progress, delegation.picked)
        picked = (delegation.picked, kept.said) if kept else None
        return prompts.result(delegation.attempts[-1].said, handoffs, own, picked)


class GuidedOrchestrator(Orchestrator):
    """Writes an assignment for each agent that is ready; then those run side by side."""

    def __init__(self, runtime: Runtime, workflow: Workflow) -> None:
        super().__init__(runtime)
        self._schedule = Schedule(workflow, runtime.progress.position)

    def offered(self) -> tuple[Tool, ...]:
        if waiting := self._unassigned():
            return (delegate_tool(self.runtime.settings, waiting),)
        return self.only_finish()

    def objection(self, calls: Sequence[ToolCall]) -> str:
        names = [arguments_of(call)["agent"] for call in calls if call.name == DELEGATE]
        repeated = [name for name in names if names.count(name) > 1]
        return f"Give {repeated[0]} one assignment, not several." if repeated else ""

    def is_looping(self) -> bool:
        return False  # The workflow bounds its calls, and a return may rightly repeat them.

    async def act(self, call: ToolCall) -> None:
        own = self._delegation(call)
        if self._unassigned():
            self.dialogue.answer(call.id, STARTED)
            return
        started = self.runtime.progress.unanswered()
        await run_workers(self.runtime, started)
        returns = self._schedule.advance(
            {each.agent: each.attempts[-1].handoff.report for each in started}
        )
        last = {each.agent: each for each in self.runtime.progress.delegations}
        for hop in returns:
            last[hop.target].sent_back |= hop.when is not None and hop.target != hop.source
        # A result that the model has not seen yet is replaced. The rest come with the last one.
        unseen = {made.id for made in self.dialogue.last_exchange()[0].message.tool_calls}
        results = [(each, self._result(each, returns)) for each in started]
        late = [(each, text) for each, text in results if each.call_id not in unseen]
        for each, text in results:
            if each is own and late:
                text = "\n".join(f"{one.agent}: {said}" for one, said in (*late, (own, text)))
            if each.call_id in unseen:
                self.dialogue.answer(each.call_id, text, each.attempts[-1].said)

    def _unassigned(self) -> list[str]:
        started = {each.agent for each in self.runtime.progress.unanswered()}
        return [name for name in self._schedule.ready() if name not in started]
