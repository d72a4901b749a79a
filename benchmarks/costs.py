"""What `check` expects against what a run takes, and whether a run keeps within its budget.

    python -m benchmarks.costs [--budgets] [--real]

The server is scripted. It counts tokens with SmolLM2's tokenizer, waits as a fast hosted model
would, and is right more often the more exemplars it is shown.
"""

import argparse
import csv
import json
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from massloop import Client
from massloop.project.config import DEFAULT_MODEL
from tests.support.billing import PRICES, Billing
from tests.support.openai_server import OpenAIServer
from tests.support.project import fitting

TICKETS = Path(__file__).parents[1] / "examples" / "tickets" / "tickets.csv"
ROWS = list(csv.DictReader(TICKETS.read_text(encoding="utf-8").splitlines()))
SORTING = {
    "from": str(TICKETS),
    "instruction": "Name the team that takes this ticket.",
    "input": "{subject}\n\n{body}",
    "answer": "category",
}
REPLYING = {"from": str(TICKETS), "instruction": "Reply to this customer.", "input": "body"}
CASES: dict[str, tuple[dict[str, Any], dict[str, Any], int]] = {
    "classes": (SORTING, {}, 0),
    "classes, with hidden reasoning": (SORTING, {}, 200),
    "classes, judged": (SORTING, {"signal": "self", "judge": {"tests": 0}}, 0),
    "free replies, no labels": (REPLYING, {"judge": {"tests": 0}}, 0),
}
"""The tasks, other settings, and the tokens of reasoning before each reply.

The scripted judge guesses, so it is not tested: one that failed would be asked nothing more.
"""


def model(request: dict[str, Any]) -> str:
    dice, messages = random.Random(request["seed"]), request["messages"]
    if "response_format" in request:
        answer = fitting(request["response_format"]["json_schema"]["schema"], request["seed"])
        return json.dumps(answer).replace("wording-", dice.choice(ROWS)["body"] + " ")
    if "Reply to this customer." in messages[0]["content"]:
        return " ".join(row["body"] for row in dice.sample(ROWS, 4))
    row = next((row for row in ROWS if row["body"] in messages[-1]["content"]), ROWS[0])
    shown = sum(one["body"] in each["content"] for one in ROWS for each in messages[:-1])
    return (row if dice.random() < 0.2 + 0.08 * shown else dice.choice(ROWS))["category"]


@contextmanager
def project(tasks: dict[str, Any], **settings: object) -> Iterator[tuple[Client, Path]]:
    with tempfile.TemporaryDirectory() as name:
        config = {"tasks": tasks, "training": {"enabled": False}, **settings}
        (Path(name) / "massloop.yaml").write_text(yaml.safe_dump(config))
        yield Client(Path(name) / ".massloop"), Path(name)


def estimates(name: str, client: Client, folder: Path) -> None:
    """Prints each figure that was expected as a multiple of the real one."""
    offline, online = (client.check(folder, offline=flag).expected for flag in (True, False))
    seen: list[Any] = []
    began = time.monotonic()
    status = client.run(folder, watch=seen.append)
    usage, seconds = status.usage, time.monotonic() - began
    tokens = usage.input_tokens + usage.output_tokens
    if not (offline and online and online.seconds and status.status == "completed"):
        raise SystemExit(f"{name}: no estimate, or no end. {status.detail}")
    early = next(one for one in seen if 4 * one.progress.done >= status.progress.done)
    figures = {
        "offline tokens": offline.tokens / tokens,
        "tokens": online.tokens / tokens,
        "cost": (online.cost or 0) / (usage.cost or 1),
        "time": online.seconds / seconds,
        "tokens at a quarter": early.progress.tokens / tokens,
        "time left at a quarter": early.progress.seconds_left / (status.seconds - early.seconds),
    }
    shown = ", ".join(f"{what} {ratio:.2f}" for what, ratio in figures.items() if ratio)
    print(f"{name} ({usage}, {seconds:.0f} s): {shown}", flush=True)


def budgets(key: str, share: float, count: Any) -> None:
    """The bill is the server's own."""
    billing = Billing(model, count=count)
    with OpenAIServer(billing) as server:
        served = {"name": "scripted", "url": server.url, "prices": PRICES}
        with project(SORTING, model=served) as (client, folder):
            limit = share * getattr(client.check(folder, offline=True).expected, key)
            status = client.run(folder, {f"budget.{key}": round(limit) or limit})
    used, verdict = getattr(billing, key) / limit, status.result and status.result.verdict
    codes = [warning.code for warning in status.warnings]
    print(
        f"{key}, {share:.0%} of expected: {used:.1%} used, {status.stop_reason}, {verdict}", codes
    )


def main() -> None:
    from transformers import AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budgets", action="store_true")
    parser.add_argument("--real", action="store_true", help=f"{DEFAULT_MODEL}, in the process")
    arguments, tokenizer = parser.parse_args(), AutoTokenizer.from_pretrained(DEFAULT_MODEL)

    def count(text: str) -> int:
        return len(tokenizer.backend_tokenizer.encode(text).ids)

    if arguments.real:
        tasks = {**SORTING, "sample": {"train": 32, "holdout": 16, "test": 24}}
        # An agent that is asked to think first may ramble for minutes, which nothing foretells.
        short = {"max_reply_tokens": 48}
        with project(tasks, model={"name": DEFAULT_MODEL}, episode=short) as made:
            estimates(DEFAULT_MODEL, *made)
    elif arguments.budgets:
        for key in ("tokens", "cost"):
            for share in (0.05, 0.2, 0.5):
                budgets(key, share, count)
    else:
        for name, (tasks, settings, thinking) in CASES.items():
            billing = Billing(model, count=count, thinking=thinking, latency=(0.3, 0.005))
            with OpenAIServer(billing) as server:
                served = {"name": "scripted", "url": server.url, "prices": PRICES}
                with project(tasks, model=served, **settings) as made:
                    estimates(name, *made)


if __name__ == "__main__":
    main()
