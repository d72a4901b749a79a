"""One system's search on one task and seed, and then its score on rows that it has not seen."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Literal

from pydantic import BaseModel, JsonValue

from benchmarks.peers.account import Account
from benchmarks.peers.tasks import CALLS_AT_ONCE, TASKS, VALIDATION_ROWS, Row, Rows, Task

Split = Literal["dev", "test"]


@dataclass(frozen=True)
class Trial:
    """All that a search is given."""

    task: Task
    seed: int
    rows: list[Row]
    choices: list[str]
    account: Account
    """Pays for the search."""

    @property
    def validation(self) -> list[Row]:
        return self.rows[:VALIDATION_ROWS]

    @property
    def training(self) -> list[Row]:
        return self.rows[VALIDATION_ROWS:]


@dataclass(frozen=True)
class Found:
    program: Callable[[Account], Callable[[str], str]]
    """Answers a text, at that account's cost."""
    settings: dict[str, JsonValue]


class Result(BaseModel):
    task: str
    system: str
    seed: int
    split: Split
    model: str
    budget: int
    search_tokens: int
    tokens_per_call: float
    settings: dict[str, JsonValue]
    scores: list[float]
    replies: list[str]

    @property
    def score(self) -> float:
        return fmean(self.scores)


@dataclass(frozen=True)
class Bench:
    """One task's trials. Those that have ended are kept in `folder`, and not run again."""

    folder: Path
    server: str
    task: str
    rows: Rows

    def result(
        self, system: str, search: Callable[[Trial], Found], seed: int, split: Split
    ) -> Result:
        name = f"{self.task}-{system}-{seed}"
        path = self.folder / split / f"{name}.json"
        if path.exists():
            return Result.model_validate_json(path.read_bytes())
        task, account = TASKS[self.task], Account(self.server, name).cleared()
        found = search(
            Trial(task, seed, task.training(self.rows, seed), self.rows.choices, account)
        )
        rows, calls = getattr(self.rows, split), Account(self.server, f"{name}-{split}").cleared()
        with ThreadPoolExecutor(CALLS_AT_ONCE) as pool:
            replies = list(pool.map(found.program(calls), [row.text for row in rows]))
        result = Result(
            task=self.task,
            system=system,
            seed=seed,
            split=split,
            model=account.model(),
            budget=task.tokens,
            search_tokens=account.spent(),
            tokens_per_call=calls.spent() / len(rows),
            settings=found.settings,
            scores=[task.judged(r, row.answer)[0] for r, row in zip(replies, rows, strict=True)],
            replies=replies,
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        whole = path.with_suffix(".part")
        whole.write_text(json.dumps(result.model_dump(), indent=1))
        whole.replace(path)
        print(f"{name} on {split}: {result.score:.1%}, {result.search_tokens:,} tokens", flush=True)
        return result


def instructed(instruction: str, choices: list[str], **settings: JsonValue) -> Found:
    """One call, with an instruction and no exemplars."""

    def program(account: Account) -> Callable[[str], str]:
        ask = account.answerer(choices)
        system = {"role": "system", "content": instruction}
        return lambda text: ask([system, {"role": "user", "content": text}])

    return Found(program, {"instruction": instruction, **settings})


def no_search(trial: Trial) -> Found:
    return instructed(trial.task.instruction, trial.choices)
