"""Tasks laid out as the MASS paper's: bare/, initial/ and splits.json."""

import re
from pathlib import Path

from massloop.domain.contract import Name, Text
from massloop.domain.documents import Document
from massloop.domain.settings import Settings
from massloop.domain.task import Split
from massloop.domain.workflow import ORCHESTRATOR, Workflow
from massloop.errors import InputError
from massloop.project.binding import bind
from massloop.project.folder import visible
from massloop.project.json_text import parse_json
from massloop.project.nodes import node_of
from massloop.project.sources import TaskSource, check_count, checked_id, checked_text
from massloop.project.text import quoted, read_text
from massloop.project.workflows import bind_workflow

_SPLITS: dict[str, Split] = {"designated_train": "train", "test": "test"}
_TEAM_START = re.compile(r'\[\s*\{\s*"(agent_id|role|instruction)"')
_ESCAPES = {"n": "\n", '"': '"', "\\": "\\"}


class _Member(Document):
    agent_id: Name
    role: Text
    instruction: Text


class _Team(Document):
    team: tuple[_Member, ...]


def read_paper_layout(folder: Path, settings: Settings) -> list[TaskSource]:
    bare = _files(folder / "bare", "query", ".txt")
    teams = _files(folder / "initial", "query", "_ourTeam.txt")
    check_count(len(bare), str(folder / "bare"))
    if not bare:
        raise InputError(f"{folder / 'bare'} has no tasks; add files named query<ID>.txt")
    splits = _splits(folder / "splits.json")
    for task_id in sorted((teams.keys() | splits.keys()) - bare.keys()):
        raise InputError(
            f"{teams.get(task_id, folder / 'splits.json')}: task {quoted(task_id)} has no file in "
            "bare/; add one, or remove the task here"
        )
    for task_id in sorted(bare.keys() - splits.keys()):
        raise InputError(
            f"{folder / 'splits.json'}: task {task_id} is in neither designated_train nor test; "
            f"list it, or remove {bare[task_id]}"
        )
    return [
        TaskSource(
            id=task_id,
            instruction=checked_text(_unescaped(read_text(path)), "instruction", str(path)),
            split=splits[task_id],
            workflow=_workflow(teams[task_id], settings) if task_id in teams else None,
        )
        for task_id, path in bare.items()
    ]


def _files(folder: Path, start: str, end: str) -> dict[str, Path]:
    files = {}
    for path in visible(folder) if folder.exists() else ():
        if path.name.startswith(start) and path.name.endswith(end):
            files[checked_id(path.name[len(start) : -len(end)], str(path))] = path
        elif path.name.lower().startswith(start) and path.suffix.lower() == ".txt":
            raise InputError(f"{path} would be ignored; name it {start}<ID>{end}, or move it away")
    return files


def _splits(path: Path) -> dict[str, Split]:
    example = '{"designated_train": [1, 2], "test": [3]}'
    if not path.exists():
        raise InputError(f"{path} is missing; write one, as in {example}")
    lists = parse_json(read_text(path), path)
    splits: dict[str, Split] = {}
    for key, split in _SPLITS.items():
        ids = lists.get(key, []) if isinstance(lists, dict) else None
        if not isinstance(ids, list):
            raise InputError(f"{path}: {key} must be a list of ids, as in {example}")
        for task_id in map(str, ids):
            if splits.setdefault(task_id, split) != split:
                raise InputError(f"{path}: task {task_id} is in both lists; keep it in one")
    return splits


def _unescaped(text: str) -> str:
    """The paper keeps a task on one line, with escapes. In other files, `\\n` may be code."""
    if "\\n" not in text.lstrip().partition("\n")[0]:
        return text
    return re.sub(r'\\([n"\\])', lambda match: _ESCAPES[match[1]], text)


def _workflow(path: Path, settings: Settings) -> Workflow:
    text = read_text(path)
    starts = [match.start() for match in _TEAM_START.finditer(text)]
    if not starts:
        raise InputError(
            f"{path} has no team; after the task, add a JSON list of objects with agent_id, role "
            "and instruction"
        )
    line = text.count("\n", 0, starts[-1]) + 1
    members = parse_json(text[starts[-1] :], path, line, prefix=True)
    agents = [
        {"id": member.agent_id, "role": member.role, "instruction": member.instruction}
        for member in bind(node_of({"team": members}, f"{path}:{line}"), _Team).team
        # The paper lists the orchestrator among the agents. Here every episode has one already.
        if member.agent_id.lower().removeprefix("agent_") != ORCHESTRATOR
    ]
    return bind_workflow(node_of({"agents": agents}, f"{path}:{line}"), settings)
