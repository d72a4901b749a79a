"""gepa, with its default adapter and settings. The iteration that passes the budget is finished."""

from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from types import SimpleNamespace

import gepa
from gepa.adapters.default_adapter.default_adapter import (
    DefaultAdapter,
    DefaultDataInst,
    EvaluationResult,
)
from gepa.core.adapter import EvaluationBatch

from benchmarks.peers.tasks import CALLS_AT_ONCE, Row
from benchmarks.peers.trial import Found, Trial, instructed


class _Adapter(DefaultAdapter):
    def evaluate(
        self, batch: list[DefaultDataInst], candidate: dict[str, str], capture_traces: bool = False
    ) -> EvaluationBatch:
        """The default calls a function row by row. It finds these replies in the cache."""
        one_by_one = super().evaluate
        with ThreadPoolExecutor(CALLS_AT_ONCE) as pool:
            list(pool.map(lambda row: one_by_one([row], candidate), batch))
        return one_by_one(batch, candidate, capture_traces)


def search(trial: Trial) -> Found:
    account, proposals = trial.account, []

    def judge(row: DefaultDataInst, reply: str) -> EvaluationResult:
        return EvaluationResult(*trial.task.judged(reply, row["answer"]))

    def reflect(prompt: str) -> str:
        proposals.append(account.propose([{"role": "user", "content": prompt}]))
        return proposals[-1]

    found = gepa.optimize(
        seed_candidate={"instruction": trial.task.instruction},
        trainset=_instances(trial.training),
        valset=_instances(trial.validation),
        adapter=_Adapter(account.answerer(trial.choices), judge),
        reflection_lm=reflect,
        stop_callbacks=lambda _: account.spent() >= trial.task.tokens,
        logger=SimpleNamespace(log=lambda _: None),
        seed=trial.seed,
    )
    return instructed(
        found.best_candidate["instruction"],
        trial.choices,
        version=version("gepa"),
        validation_scores=found.val_aggregate_scores,
        proposals=proposals,
    )


def _instances(rows: list[Row]) -> list[DefaultDataInst]:
    return [{"input": row.text, "answer": row.answer, "additional_context": {}} for row in rows]
