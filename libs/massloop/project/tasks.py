"""A folder that `tasks:` points at: one task, a folder of them, or the paper's layout."""

from pathlib import Path

from massloop.domain.settings import Settings
from massloop.errors import InputError
from massloop.project.folder import is_task_folder, read_task_folder, visible
from massloop.project.lists.files import is_list
from massloop.project.lists.plain import read_task_list
from massloop.project.paper import read_paper_layout
from massloop.project.sources import TaskSource, check_count
from massloop.project.text import reading


def read_tasks(source: Path, settings: Settings) -> list[TaskSource]:
    with reading(source):
        if is_task_folder(source):
            return [read_task_folder(source, settings)]
        if (source / "bare").is_dir() and not is_task_folder(source / "bare"):
            return read_paper_layout(source, settings)
        entries = visible(source)
        # A link that leads nowhere is kept, so that a task that has moved is missed aloud.
        folders = [path for path in entries if path.is_dir() or not path.exists()]
    check_count(len(folders), str(source))
    lists = [path for path in entries if is_list(path)]
    if not folders:
        fix = f", or point `tasks` at the file {lists[0].name}" if lists else ""
        raise InputError(f"{source} has no tasks; add a folder that holds an instruction.md{fix}")
    if stray := next(filter(_holds_tasks, lists), None):
        raise InputError(
            f"the tasks in {stray} would be ignored, as `tasks` names the folder. Point `tasks` at "
            "that file, or move it out"
        )
    return [read_task_folder(folder, settings) for folder in folders]


def _holds_tasks(path: Path) -> bool:
    try:
        return bool(read_task_list(path))
    except InputError:
        return False
