"""The gepa library, searching for a workflow's instruction with our executor and engine."""

import asyncio
import json
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field

import gepa
from gepa.core.adapter import EvaluationBatch

from benchmarks.rig import Rig, checks_met
from benchmarks.sentences import Sentence
from massloop.adapters.models.port import Request
from massloop.domain.conversation import Message, Trajectory
from massloop.domain.documents import derive_seed
from massloop.domain.records import Episode
from massloop.domain.workflow import ORCHESTRATOR, Workflow
from massloop_executor.rules import stated_rules

REFLECTION_TOKENS = 192
"""Twice what our optimizer may write, since nothing tells gepa's answer to be short."""


@dataclass
class Adapter:
    """gepa calls it from a thread of its own. It never reads a task's answer."""

    rig: Rig
    first: Workflow
    seed: int
    loop: asyncio.AbstractEventLoop
    tokens: int = 0
    episodes: int = 0
    reflections: list[str] = field(default_factory=list)
    propose_new_texts = None

    def workflow(self, candidate: dict[str, str]) -> Workflow:
        instruction = candidate["instruction"] or "."  # An agent cannot have none.
        agent = self.first.agents[0].model_copy(update={"instruction": instruction})
        return self.first.model_copy(update={"agents": (agent,)})

    def evaluate(
        self, batch: list[Sentence], candidate: dict[str, str], capture_traces: bool = False
    ) -> EvaluationBatch:
        label = f"gepa {self.seed} {self.episodes}"
        episodes = self._wait(self.rig.play(self.workflow(candidate), batch, label))
        self.episodes += len(episodes)
        self.tokens += sum(each.input_tokens + each.output_tokens for each in episodes)
        traces = [*map(self._trace, batch, episodes)] if capture_traces else None
        return EvaluationBatch(episodes, [*map(checks_met, episodes)], traces)

    def make_reflective_dataset(
        self, candidate: dict[str, str], batch: EvaluationBatch, components: list[str]
    ) -> dict[str, list[dict[str, str]]]:
        return dict.fromkeys(components, batch.trajectories)

    def reflect(self, prompt: str) -> str:
        seed = derive_seed(self.seed, "reflect", len(self.reflections))
        request = Request((Message(role="user", content=prompt),), REFLECTION_TOKENS, seed)
        reply = self._wait(self.rig.models.open(self.rig.settings.model).chat(request))
        self.tokens += reply.input_tokens + reply.output_tokens
        self.reflections.append(reply.message.content)
        return reply.message.content

    def log(self, message: str) -> None:
        pass

    def _trace(self, task: Sentence, episode: Episode) -> dict[str, str]:
        """In the form that gepa recommends, with what each failed check asks for."""
        trajectory = self.rig.store.get_document(episode.trajectory, Trajectory)
        calls = [
            f"{call.name}({call.arguments})"
            for conversation in trajectory.conversations
            if conversation.agent != ORCHESTRATOR
            for turn in conversation.turns
            if turn.sample
            for call in turn.message.tool_calls
        ]
        asks = {rule.name: rule.criterion for rule in stated_rules(self.rig.contract)}
        failed = [
            f"Failed {check.name}: {check.detail}. Required: {asks[check.name]}"
            for check in episode.checks
            if not check.passed
        ]
        return {
            "Inputs": task.instruction,
            "Generated Outputs": "\n".join(calls) or json.dumps(episode.answer),
            "Feedback": "\n".join(failed) or "It passed every check.",
        }

    def _wait(self, work: Coroutine):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def search(self, tasks: Sequence[Sentence], tokens: int) -> Workflow:
        """With gepa's defaults. The iteration that passes `tokens` is finished, and counts."""
        found = gepa.optimize(
            seed_candidate={"instruction": self.first.agents[0].instruction},
            trainset=list(tasks),
            adapter=self,
            reflection_lm=self.reflect,
            stop_callbacks=lambda _: self.tokens >= tokens,
            logger=self,
            seed=self.seed,
        )
        return self.workflow(found.best_candidate)
