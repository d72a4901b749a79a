"""massloop as a user has it: a config and a file of rows, then `run`, `export` and `load`."""

import csv
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import yaml

import massloop
from benchmarks.peers import metrics
from benchmarks.peers.account import Account
from benchmarks.peers.tasks import ANSWER_TOKENS, EMBEDDER, PROPOSAL_TOKENS
from benchmarks.peers.trial import Found, Trial
from massloop.domain.documents import JsonObject


def config_of(trial: Trial) -> JsonObject:
    """The run has no holdout or test rows, so that like a peer's its whole bill is for search."""
    model = {"name": trial.account.model(), "url": trial.account.url}
    tasks = {
        "from": {"train": "train.csv"},
        "instruction": trial.task.instruction,
        "input": "text",
        "answer": "answer",
        "sample": {"train": len(trial.training), "holdout": 0, "test": 0},
    }
    config = {
        "seed": trial.seed,
        "draw_holdout": False,
        "model": {**model, "temperature": 0},
        "roles": {"optimizer": {**model, "temperature": 1}},
        "tasks": tasks,
        "episode": {
            "max_reply_tokens": ANSWER_TOKENS,
            "max_tokens": 10 * ANSWER_TOKENS,
            "embedder": EMBEDDER,
        },
        "search": {"max_tokens": PROPOSAL_TOKENS, "race": {"exemplars": 2}},
        "judge": {"max_tokens": ANSWER_TOKENS},
        "training": {"enabled": False},
        "budget": {"tokens": trial.task.tokens},
    }
    if trial.choices:
        tasks["choices"] = trial.choices
    else:
        config["score"] = {"python": f"metrics:{trial.task.metric.__name__}"}
    return config


def search(folder: Path, overrides: Sequence[str], trial: Trial) -> Found:
    project = folder / trial.account.name
    shutil.rmtree(project, ignore_errors=True)
    project.mkdir(parents=True)
    with (project / "train.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "answer"), *((r.text, r.answer) for r in trial.rows)])
    shutil.copy(metrics.__file__, project)
    config = config_of(trial)
    (project / "massloop.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    client = massloop.Client(project / "home")
    status = client.run(project / "massloop.yaml", overrides)
    if status.stop_reason not in ("completed", "token_budget"):
        raise SystemExit(f"{project} stopped on {status.stop_reason}: {status.detail}")
    exported = client.export(status.run, to=project / "exported")

    def program(account: Account) -> Callable[[str], str]:
        predictor = massloop.load(exported, {"model.url": account.url})
        return lambda text: predictor.predict(text).answer or ""

    settings = {"config": config, "overrides": [*overrides], "stop_reason": status.stop_reason}
    return Found(program, settings)
