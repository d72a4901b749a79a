"""`agent:` in a config: its short form, its defaults, its files and its tasks' first workflow."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from massloop.adapters.artifacts.memory import MemoryArtifacts
from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.artifacts.trees import Entry, Tree
from massloop.domain.documents import JsonObject
from massloop.domain.outside_agent import AgentSettings, unusable_part
from massloop.errors import InputError
from massloop.project.nodes import Node, laid_over, node_of
from massloop.project.sources import TaskSource
from massloop.project.text import reading

MAX_MB = 64
MAX_FILES = 5_000
_DEFAULTS: JsonObject = {
    "episode": {"tools": []},
    "search": {"strategy": "race", "max_agents": 1},
    # A task's best episodes are worth training on even if no better prompt was found.
    "collection": {"against_bare": "skip"},
}


def with_agent_spelt_out(config: Node) -> Node:
    agent = config.get("agent")
    if not (agent and isinstance(agent.value, str) and isinstance(config.value, dict)):
        return config
    return Node(config.value | {"agent": Node({"name": agent}, agent.place)}, config.place)


def with_agent_defaults(config: Node) -> Node:
    """They win over a preset, which may ask for teams."""
    if (agent := config.get("agent")) is None or agent.value is None:
        return config
    return laid_over(node_of(_DEFAULTS, config.place), with_agent_spelt_out(config))


def with_source(agent: AgentSettings, place: str) -> AgentSettings:
    source = store_folder(agent, MemoryArtifacts(), place) if agent.folder else None
    return agent.model_copy(update={"source": source})


def store_folder(agent: AgentSettings, store: ArtifactStore, place: str) -> str:
    """Hidden files are left out, since .env and .git hold keys, and .venv is of one machine."""
    folder, entries, size = Path(agent.folder or ""), list[Entry](), 0
    if not os.path.isdir(folder):  # noqa: PTH112
        raise InputError(f"{place}: agent.folder names {folder}, which is not a folder")
    for above, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        for path in (Path(above, name) for name in (*folders, *files) if name[0] != "."):
            if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
                raise InputError(f"{place}: {path} is a link out of agent.folder; copy it in")
            name = path.relative_to(folder).as_posix()
            with reading(path):
                if path.is_symlink():
                    target = os.path.relpath(path.resolve(), path.parent.resolve())
                    entries.append(Entry(path=name, kind="link", target=target))
                elif path.is_file():
                    info = path.stat()
                    if (size := size + info.st_size) > MAX_MB << 20 or len(entries) >= MAX_FILES:
                        raise InputError(
                            f"{place}: agent.folder holds over {MAX_MB} MB or {MAX_FILES:,} files. "
                            "Keep its packages in sandbox.python, sandbox.readable or the image"
                        )
                    facts = {"size": info.st_size, "executable": bool(info.st_mode & 0o100)}
                    content = store.put(path.read_bytes())
                    entries.append(Entry.model_validate({"path": name, "content": content} | facts))
    return store.put_document(Tree(entries=tuple(sorted(entries, key=lambda entry: entry.path))))


def with_first_prompt(
    tasks: Sequence[TaskSource], agent: AgentSettings, place: str
) -> tuple[TaskSource, ...]:
    for task in tasks:
        if task.workflow and (part := unusable_part(task.workflow)):
            raise InputError(
                f"{place}: the workflow of task {task.id} has {part}, and an outside agent is "
                "given only a prompt. Remove the workflow, and put its text in agent.prompt"
            )
    first = agent.first_workflow
    return tuple(replace(task, workflow=task.workflow or first) for task in tasks)
