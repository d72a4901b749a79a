"""A larger model as judge, then as judge and optimizer: python -m benchmarks.roles FOLDER

Each arm is a search-only run of the paper's Algorithm 1, on the same tasks with the same seed and
limits. The runs get no answers. What they end with is then executed afresh and scored from outside.
Each judge is also shown pairs in which both answers meet the contract and only one is right.

FOLDER keeps each finished step, so the same command goes on after a stop.
"""

import argparse
import asyncio
import json
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.rig import Rig, claim, in_points, is_right, kept, open_rig, search
from benchmarks.sentences import Sentence, sentences, write_project
from massloop.adapters.artifacts.trees import Entry, Tree
from massloop.adapters.home import Home
from massloop.analysis.figures import difference_of, share_of
from massloop.domain.documents import JsonObject, digest_of
from massloop.domain.records import CheckResult, Episode
from massloop.domain.task import ANSWER_FILE
from massloop.domain.workflow import Workflow
from massloop.project.config import load_project, override_settings
from massloop.v1.results_pb2 import WINNER_A, WINNER_B, WINNER_INVALID
from massloop.v1.work_pb2 import VerdictWork
from massloop_evaluator.judge import judge_pair

LARGER = "HuggingFaceTB/SmolLM2-360M-Instruct"
ARMS = {"itself": (), "judge": ("evaluator",), "judge+optimizer": ("evaluator", "optimizer")}


def answering(rig: Rig, task: Sentence, word: str) -> str:
    """A stored episode that wrote `word` and met the contract."""
    entry = Entry(path=ANSWER_FILE, content=rig.store.put(word.encode()), size=len(word))
    episode = Episode(
        task_id=task.id,
        workflow=None,
        outcome="completed",
        answer="done",
        checks=tuple(CheckResult(name=check.name, passed=True) for check in rig.contract.checks),
        workspace=rig.store.put_document(Tree(entries=(entry,))),
        trajectory=digest_of(b""),
    )
    return rig.store.put_document(episode)


async def judged(rig: Rig, tasks: list[Sentence]) -> JsonObject:
    """Every six tasks have each kind of answer against each other kind. Both orders are heard."""

    async def judge(number: int, task: Sentence) -> tuple[str, float]:
        words = task.answer, task.wrong[(number + number // 6) % 2]
        a, b = (answering(rig, task, word) for word in words)
        verdict = await judge_pair(rig.job(task, "pair", verdict=VerdictWork(a=a, b=b)))
        names = {WINNER_A: "right", WINNER_B: "wrong", WINNER_INVALID: "invalid"}
        return names.get(verdict.winner, "tie"), verdict.preference

    heard = await asyncio.gather(*(judge(*each) for each in enumerate(tasks)))
    return {"verdicts": [name for name, _ in heard], "preferences": [share for _, share in heard]}


async def searched(folder: Path, tasks: list[Sentence], overrides: list[str]) -> JsonObject:
    config = write_project(folder, tasks)
    client, status = await asyncio.to_thread(search, config, overrides)
    store, events = Home(folder / "home").artifacts(), [*client.events()]
    chosen = [event.payload for event in events if event.type == "incumbent_chosen"]
    trials = [trial for each in chosen for trial in each["trials"] if trial["iteration"]]
    records = {t["episode_id"]: t["episode"] for each in chosen for t in each["trials"]}
    last = {each["task_id"]: records[each["episode"]] for each in chosen}
    workflows = status.generations[1].workflows
    return {
        "tokens": status.usage.input_tokens + status.usage.output_tokens,
        "verdicts": status.usage.verdicts,
        "proposals": Counter(trial["result"] for trial in trials),
        "kept_right": [is_right(store, store.get_document(last[t.id], Episode), t) for t in tasks],
        "workflows": [store.get_document(workflows[t.id], Workflow).to_json() for t in tasks],
    }


async def executed(rig: Rig, workflow: Workflow, task: Sentence, repeats: int) -> JsonObject:
    played = await asyncio.gather(*(rig.play(workflow, [task], n) for n in range(repeats)))
    return {"right": fmean(is_right(rig.store, episode, task) for (episode,) in played)}


async def measure(options: argparse.Namespace) -> JsonObject:
    folder, tasks = options.folder, sentences("train", options.seed, options.tasks)
    project = load_project(write_project(folder / "first", tasks), options.set)
    larger = project.settings.model.model_copy(update={"name": options.larger}).to_json()
    common = ["search.strategy=incumbent", f"search.iterations={options.iterations}"]
    common += [f"seed={options.seed}", *options.set]
    judges, arms = {}, {}
    async with open_rig(project) as rig:

        async def afresh(workflow: str, task: Sentence) -> float:
            name = f"{task.id}-{digest_of(workflow.encode())[-12:]}.json"
            run = partial(executed, rig, Workflow.model_validate_json(workflow), task)
            return (await kept(folder / name, partial(run, options.repeats)))["right"]

        for name, roles in (("itself", []), ("larger", [f"roles.evaluator={larger}"])):
            bench = replace(rig, settings=override_settings(rig.settings, roles))
            run = partial(judged, bench, sentences("test", options.seed, options.pairs))
            judges[name] = await kept(folder / f"pairs-{name}.json", run)
        first = [project.tasks[0].workflow.to_json()] * len(tasks)
        before = await asyncio.gather(*map(afresh, first, tasks))
        for name, roles in ARMS.items():
            overrides = [*common, *(f"roles.{role}={larger}" for role in roles)]
            run = partial(searched, folder / name, tasks, overrides)
            arm = arms[name] = await kept(folder / f"{name}.json", run)
            arm["right"] = await asyncio.gather(*map(afresh, arm.pop("workflows"), tasks))
    return {"judges": judges, "first": before, "arms": arms}


def report(found: JsonObject) -> None:
    print("The right answer against a wrong one that meets the contract; a tie counts as half:")
    for name, judge in found["judges"].items():
        share = share_of([{"right": 1, "wrong": 0}.get(each, 0.5) for each in judge["verdicts"]])
        print(f"  {name:16} {in_points(share)}  {dict(Counter(judge['verdicts']))}")
    print(
        f"Percent right when executed afresh, with 95% intervals by task:\n  {'no search':16}",
        end="",
    )
    print(f" {in_points(share_of(found['first']))}")
    for name, arm in found["arms"].items():
        gains = [x - y for x, y in zip(arm["right"], found["first"], strict=True)]
        made = Counter(arm["proposals"])
        valid = made.total() - made["invalid"] - made["duplicate"] - made["refused"]
        print(
            f"  {name:16} {in_points(share_of(arm['right']))}, "
            f"a gain of {in_points(difference_of(gains, whole=True), '+')}; "
            f"{sum(arm['kept_right']):.0f} of {len(gains)} kept episodes right; "
            f"{valid} of {made.total()} proposals valid, {made['won']} adopted; "
            f"{arm['verdicts']} verdicts, {arm['tokens']:,} tokens"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("folder", type=lambda name: Path(name).absolute())
    parser.add_argument("--larger", default=LARGER, help="the other model")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tasks", type=int, default=6)
    parser.add_argument("--iterations", type=int, default=2, help="proposals for each task")
    parser.add_argument("--repeats", type=int, default=4, help="fresh episodes for each task")
    parser.add_argument("--pairs", type=int, default=36, help="for each judge")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    claim(**vars(options))
    found = asyncio.run(measure(options))
    report(found)
    (options.folder / "summary.json").write_text(json.dumps(found))
