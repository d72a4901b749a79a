"""How many of the quick start's model's proposals are valid and new.

    python benchmarks/proposals.py

Each of six tasks gets one episode of the first workflow, and then two rounds of two proposals.
The first round's are told to the second as lost, and are not executed.
"""

import asyncio
import json
import tempfile
from collections import Counter
from pathlib import Path

from massloop.artifacts.store import ObjectArtifacts
from massloop.client.quickstart import write_quickstart
from massloop.core.documents import derive_seed
from massloop.core.records import Proposal
from massloop.core.task import Task
from massloop.job import Job
from massloop.models.pool import ModelPool
from massloop.project.config import load_project
from massloop.sandbox.open import open_sandbox
from massloop.v1.work_pb2 import Assignment, EpisodeWork, Feedback, ProposalWork, Work
from massloop_executor.episode import run_episode
from massloop_optimizer.propose import propose_workflow

TASKS = 6
ROUNDS = ((1, 2), (3, 4))


async def ignore(_):
    pass


async def search(source, settings, store, models, folder):
    """Gives each proposal's workflow, which is empty if it is invalid, and its edit or problem."""
    task = Task(id=source.id, instruction=source.instruction, contract=source.contract)
    first = store.put_document(source.workflow)

    def job(label, **kind):
        seed = derive_seed(settings.seed, source.id, label)
        work = Work(task=store.put_document(task), seed=seed, **kind)
        scratch = Path(tempfile.mkdtemp(dir=folder))
        return Job(Assignment(work=work), settings, store, models, scratch, ignore)

    episode = job("first", episode=EpisodeWork(workflow=first))
    played = await run_episode(episode, open_sandbox(settings.sandbox, ()))
    history = [Feedback(result="TRIAL_RESULT_FIRST", workflow=first, episode=played.episode)]
    found = []
    for numbers in ROUNDS:
        asked = [ProposalWork(incumbent=first, history=history, iteration=n) for n in numbers]
        jobs = [job(each.iteration, proposal=each) for each in asked]
        proposals = await asyncio.gather(*map(propose_workflow, jobs))
        for number, each in zip(numbers, proposals, strict=True):
            result = "TRIAL_RESULT_LOST" if each.workflow else "TRIAL_RESULT_INVALID"
            history.append(Feedback(iteration=number, result=result, workflow=each.workflow))
            text = store.get_document(each.proposal, Proposal).text
            found.append((each.workflow, each.problem or json.loads(text)["edits"][0]["edit"]))
    return found


async def main(folder):
    write_quickstart(folder)
    project = load_project(folder, ["search.width=2"])
    store = ObjectArtifacts.in_folder(folder / "artifacts")
    models = ModelPool(store, folder)
    sources = [task for task in project.tasks if task.split == "train"][:TASKS]
    try:
        searches = await asyncio.gather(
            *(search(source, project.settings, store, models, folder) for source in sources)
        )
    finally:
        await models.close()
    new = sum(len({workflow for workflow, _ in found if workflow}) for found in searches)
    print(f"valid and new: {new} of {sum(map(len, searches))}")
    for what, count in Counter(what for found in searches for _, what in found).most_common():
        print(f"{count:3} {what}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
