"""DSPy's optimizers on one `Predict`, through an adapter that a small model can follow."""

import logging
from collections.abc import Callable
from functools import cache, partial
from threading import Lock

import dspy
import numpy as np
from sentence_transformers import SentenceTransformer

from benchmarks.peers.account import Account
from benchmarks.peers.tasks import EMBEDDER, Row, Task
from benchmarks.peers.trial import Found, Trial

_EVALUATION = {"num_threads": 8, "max_errors": 10**6}
"""Calls past the budget are errors, and an optimizer must go on to return its best so far."""

_embedding = Lock()
logging.getLogger("dspy").setLevel(logging.CRITICAL)


class BudgetSpentError(Exception):
    pass


class PlainAdapter(dspy.Adapter):
    """Demonstrations are earlier turns, and the whole reply is the one output field.

    A small model cannot write the field markers that DSPy's own adapters parse.
    """

    def __init__(self, account: Account, choices: list[str], budget: int | None = None) -> None:
        super().__init__()
        self._account, self._answer, self._budget = account, account.answerer(choices), budget
        self._spent = False

    def __call__(
        self, lm: dspy.LM, lm_kwargs: dict, signature: type, demos: list, inputs: dict
    ) -> list[dict[str, str]]:
        if self._budget and (self._spent or self._account.spent() >= self._budget):
            self._spent = True
            raise BudgetSpentError
        (output,) = signature.output_fields
        messages = [{"role": "system", "content": signature.instructions}]
        if output != "answer":  # An optimizer's own call.
            fields = [f"{name}: {value}" for name, value in inputs.items()]
            fields.append(f"Reply with the {output.replace('_', ' ')} alone.")
            messages.append({"role": "user", "content": "\n\n".join(fields)})
            return [{output: self._account.propose(messages)}]
        for demo in demos:
            messages.append({"role": "user", "content": demo["text"]})
            messages.append({"role": "assistant", "content": demo["answer"]})
        return [{output: self._answer([*messages, {"role": "user", "content": inputs["text"]}])}]


def optimizers(task: Task) -> dict[str, Callable[[Trial], Found]]:
    compilers = {
        "LabeledFewShot": _labeled,
        "BootstrapFewShotWithRandomSearch": _random_search,
        "MIPROv2": _mipro,
        **{f"KNNFewShot{k}": partial(_nearest, k) for k in task.neighbours},
    }
    return {name: partial(_search, name, each) for name, each in compilers.items()}


def _search(
    name: str, compiled: Callable[[dspy.Predict, Trial], dspy.Module], trial: Trial
) -> Found:
    # DSPy wants an LM to be set. Every call goes through the adapter.
    lm = dspy.LM(f"openai/{trial.account.model()}", api_base=trial.account.url, cache=False)
    student = dspy.Predict(dspy.Signature("text -> answer", trial.task.instruction))
    with dspy.context(lm=lm, adapter=PlainAdapter(trial.account, trial.choices, trial.task.tokens)):
        best = compiled(student, trial)

    def program(account: Account) -> Callable[[str], str]:
        adapter = PlainAdapter(account, trial.choices)

        def answer(text: str) -> str:
            with dspy.context(lm=lm, adapter=adapter):
                return best(text=text).answer

        return answer

    settings = {
        "version": dspy.__version__,
        "optimizer": name,
        "instruction": best.signature.instructions,
        "demos": [[demo["text"], demo["answer"]] for demo in best.demos],
        "validation_scores": [each["score"] for each in getattr(best, "candidate_programs", [])],
    }
    return Found(program, settings)


def _labeled(student: dspy.Predict, trial: Trial) -> dspy.Module:
    return dspy.LabeledFewShot().compile(student, trainset=_examples(trial.rows))


def _random_search(student: dspy.Predict, trial: Trial) -> dspy.Module:
    """With the settings of the example in DSPy's guide to optimizers."""
    optimizer = dspy.BootstrapFewShotWithRandomSearch(
        _metric(trial.task), max_labeled_demos=4, num_candidate_programs=10, **_EVALUATION
    )
    return optimizer.compile(
        student, trainset=_examples(trial.training), valset=_examples(trial.validation)
    )


def _mipro(student: dspy.Predict, trial: Trial) -> dspy.Module:
    """Smaller than auto="light", whose bootstrapping and summaries would leave it no trials."""
    optimizer = dspy.MIPROv2(
        _metric(trial.task),
        auto=None,
        num_candidates=4,
        max_bootstrapped_demos=2,
        seed=trial.seed,
        **_EVALUATION,
    )
    try:
        return optimizer.compile(
            student,
            trainset=_examples(trial.training),
            valset=_examples(trial.validation),
            num_trials=16,
            minibatch=False,
            data_aware_proposer=False,
            program_aware_proposer=False,
        )
    except BudgetSpentError:  # Before its first trial.
        return student


def _nearest(k: int, student: dspy.Predict, trial: Trial) -> dspy.Module:
    """The neighbours keep their labels. By default the model's own answers would replace them."""
    embedder = dspy.Embedder(_embed, caching=False)
    optimizer = dspy.KNNFewShot(k, _examples(trial.rows), embedder, max_bootstrapped_demos=0)
    return optimizer.compile(student)


def _metric(task: Task) -> Callable[..., float]:
    def metric(example: dspy.Example, prediction: dspy.Prediction, trace: object = None) -> float:
        """While it bootstraps, only a right answer passes, as DSPy's guide to metrics advises."""
        score, _ = task.judged(prediction.answer, example.answer)
        return score if trace is None else score == 1

    return metric


def _examples(rows: list[Row]) -> list[dspy.Example]:
    return [dspy.Example(text=row.text, answer=row.answer).with_inputs("text") for row in rows]


def _embed(texts: list[str]) -> np.ndarray:
    with _embedding:
        return _embedder().encode(texts, show_progress_bar=False)


@cache
def _embedder() -> SentenceTransformer:
    return SentenceTransformer(EMBEDDER, device="cpu")
