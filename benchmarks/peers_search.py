"""Search alone, beside gepa at equal tokens: python -m benchmarks.peers_search FOLDER [--seeds N]

Both start from the quick start's workflow, run one executor and engine, and score a candidate by
the share of the contract's checks that it meets on the same tasks, which have no answers. Ours is a
whole run of the staged strategy, and its bill, prompts and output over all roles, is gepa's budget.
gepa rewrites the agent's instruction. Ours also draws its exemplars, from the model's own episodes.

FOLDER keeps each finished step, so the same command goes on after a stop.
"""

import argparse
import asyncio
import json
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.gepa_adapter import Adapter
from benchmarks.rig import Rig, checks_met, claim, in_points, is_right, kept, open_rig, search
from benchmarks.sentences import Sentence, sentences, write_project
from massloop.adapters.home import Home
from massloop.analysis.figures import difference_of, share_of
from massloop.domain.documents import JsonObject, digest_of
from massloop.domain.workflow import Workflow
from massloop.project.config import load_project

STAGED = (
    "search.strategy=staged",
    "search.staged.score=checks",
    "search.staged.rounds=2",
    "search.staged.topologies=0",
    "search.staged.repeats=1",
)
ARMS = ("first", "gepa", "massloop")


async def ours(folder: Path, tasks: list[Sentence], overrides: list[str]) -> JsonObject:
    config = write_project(folder, tasks)
    _, status = await asyncio.to_thread(search, config, [*STAGED, *overrides])
    made, usage = status.generations[1], status.usage
    store = Home(folder / "home").artifacts()
    return {
        "tokens": usage.input_tokens + usage.output_tokens,
        "episodes": usage.episodes,
        "proposals": usage.proposals - 1,  # The first only restates the first workflow.
        "stages": made.stages,
        "workflow": store.get_document(made.workflows[tasks[0].id], Workflow).to_json(),
    }


async def theirs(
    rig: Rig, first: Workflow, tasks: list[Sentence], seed: int, tokens: int
) -> JsonObject:
    adapter = Adapter(rig, first, seed, asyncio.get_running_loop())
    workflow = await asyncio.to_thread(adapter.search, tasks, tokens)
    return {
        "tokens": adapter.tokens,
        "episodes": adapter.episodes,
        "proposals": len(adapter.reflections),
        "reflections": adapter.reflections,
        "workflow": workflow.to_json(),
    }


async def tested(rig: Rig, workflow: Workflow, tasks: list[Sentence]) -> JsonObject:
    episodes = await rig.play(workflow, tasks, "test")
    return {
        "right": [*map(partial(is_right, rig.store), episodes, tasks)],
        "checks": fmean(map(checks_met, episodes)),
        "tokens": fmean(each.input_tokens + each.output_tokens for each in episodes),
    }


async def measure(options: argparse.Namespace) -> list[JsonObject]:
    folder, tests = options.folder, sentences(options.split, 0, options.tests)
    config = write_project(folder / "first", tests)
    project = load_project(config, options.set)
    first, seeds = project.tasks[0].workflow, []
    async with open_rig(project) as rig:
        for seed in range(1, options.seeds + 1):
            tasks, overrides = sentences("train", seed, options.tasks), [f"seed={seed}"]
            run = partial(ours, folder / f"massloop-{seed}", tasks, overrides + options.set)
            found = {"massloop": await kept(folder / f"massloop-{seed}.json", run)}
            run = partial(theirs, rig, first, tasks, seed, found["massloop"]["tokens"])
            found["gepa"] = await kept(folder / f"gepa-{seed}.json", run)
            found["first"] = dict.fromkeys(("tokens", "episodes", "proposals"), 0)
            for arm in found.values():
                workflow = Workflow.model_validate_json(arm.pop("workflow", first.to_json()))
                name = digest_of(workflow.to_json().encode())[-12:]
                run = partial(tested, rig, workflow, tests)
                arm["test"] = await kept(folder / f"{options.split}-{name}.json", run)
                arm["changed"] = [
                    key for key, value in workflow.agents[0] if value != dict(first.agents[0])[key]
                ]
            seeds.append(found)
    return seeds


def report(seeds: list[JsonObject]) -> JsonObject:
    """A task's score is its mean over the seeds, so the intervals leave out a search's own luck."""
    print("seed  arm        tokens  episodes  proposals  checks met  right  changed")
    for seed, found in enumerate(seeds, 1):
        for name in ARMS:
            arm, test = found[name], found[name]["test"]
            print(
                f"{seed:4}  {name:8} {arm['tokens']:8,} {arm['episodes']:9} {arm['proposals']:10} "
                f"{test['checks']:11.0%} {sum(test['right']):6.0f}  {', '.join(arm['changed'])}"
            )
    right = {
        name: [*map(fmean, zip(*(found[name]["test"]["right"] for found in seeds), strict=True))]
        for name in ARMS
    }
    figures = {name: share_of(right[name]) for name in ARMS}
    for a, b in (("gepa", "first"), ("massloop", "first"), ("massloop", "gepa")):
        gains = [x - y for x, y in zip(right[a], right[b], strict=True)]
        figures[f"{a} - {b}"] = difference_of(gains, whole=True)
    print(f"Percent right of {len(right['first'])} held-out tasks, with 95% intervals by task:")
    for name, figure in figures.items():
        print(f"  {name:17} {in_points(figure, '' if name in ARMS else '+')}")
    print("The target is massloop - gepa above 0.")
    return {name: figure.model_dump() for name, figure in figures.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("folder", type=lambda name: Path(name).absolute())
    parser.add_argument("--seeds", type=int, default=2, help="searches on each side")
    parser.add_argument("--tasks", type=int, default=9, help="training tasks")
    parser.add_argument("--tests", type=int, default=26, help="held-out tasks")
    parser.add_argument("--split", choices=("test", "dev"), default="test", help="dev, to tune")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    claim(**{key: value for key, value in vars(options).items() if key != "seeds"})
    seeds = asyncio.run(measure(options))
    summary = {"figures": report(seeds), "seeds": seeds}
    (options.folder / "summary.json").write_text(json.dumps(summary))
