"""Small trajectories, and the datasets that they give."""

import asyncio
import json
import tempfile
from pathlib import Path

from massloop.adapters.artifacts.trees import restore_tree
from massloop.domain.conversation import Conversation, Message, Sample, Tool, Trajectory, Turn
from massloop.domain.dataset import CONVERSATIONS_FILE, WINDOWS_FILE, Window
from massloop.v1.work_pb2 import Chosen, Work
from massloop_trainer.dataset import build_dataset
from tests.support.jobs import make_job, store_in


def tool(name, **properties):
    return Tool(name=name, description="Does it.", parameters={"properties": properties})


def said(role, content, **turn):
    return Turn(message=Message(role=role, content=content), **turn)


def wrote(message, token_ids=None, supervised=True):
    if isinstance(message, str):
        message = Message(role="assistant", content=message)
    sample = Sample(model="tiny", input_tokens=1, output_tokens=1, token_ids=token_ids)
    return Turn(message=message, sample=sample, supervised=supervised)


def conversation(*turns, tools=(), **fields):
    fields = {"id": "c", "agent": "a", "bare_tools": tools, **fields}
    return Conversation(tools=tools, turns=turns, **fields)


def exchange(question, answer, **fields):
    return conversation(said("user", question), wrote(answer), **fields)


class Built:
    """The dataset of one task, with one episode in each split."""

    def __init__(self, folder, model, train, validation=(), **settings):
        def stored(conversations):
            trajectory = Trajectory(task_id="t", conversations=tuple(conversations))
            return [store_in(folder).put_document(trajectory)] if conversations else []

        chosen = Chosen(task_id="t", train=stored(train), validation=stored(validation))
        settings = {"model": model if isinstance(model, dict) else {"name": str(model)}, **settings}
        job = make_job(folder, Work(id="dataset"), settings=settings, chosen=[chosen])
        self.event = asyncio.run(build_dataset(job))
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        restore_tree(job.artifacts, self.event.dataset, self.folder)
        self.windows = [Window.model_validate_json(line) for line in self._lines(WINDOWS_FILE)]
        self.chats = [json.loads(line) for line in self._lines(CONVERSATIONS_FILE)]
        self.supervised = [w.token_ids[a:b] for w in self.windows for a, b in w.supervised]

    def _lines(self, name):
        return (self.folder / name).read_text().splitlines()
