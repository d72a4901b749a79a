"""One task folder: ours, which extends Harbor's."""

import re
from pathlib import Path

from massloop.domain.contract import Contract
from massloop.domain.settings import Settings
from massloop.errors import InputError
from massloop.project.binding import bind
from massloop.project.contents import list_contents
from massloop.project.harbor import (
    compose_of,
    environment_of,
    refuse_servers,
    refuse_unmet,
    without_canary,
)
from massloop.project.nodes import read_yaml
from massloop.project.sources import TaskSource, checked_id, checked_text
from massloop.project.task_toml import TaskToml, read_task_toml
from massloop.project.terminal_bench import is_terminal_bench, read_terminal_bench
from massloop.project.text import nearest, quoted, read_text, reading
from massloop.project.workflows import read_workflow

_YAML = ("", "yaml", "yml", "json", "txt", "yaml.txt", "yaml.yaml")
# Each file, with the endings that show another name to be a slip for it and not a stray file.
_FILES = {
    "instruction.md": ("", "md", "txt", "markdown", "md.txt"),
    "workflow.yaml": _YAML,
    "contract.yaml": _YAML,
    "task.toml": ("toml", "tml", "yaml", "yml", "toml.txt"),
}
_FOLDERS = ("inputs", "tests", "guards", "known_bad")
_LITTER = ("__pycache__", "__MACOSX", "Thumbs.db", "desktop.ini")


def visible(folder: Path) -> list[Path]:
    """What a folder holds, less what editors and systems leave in it."""
    return sorted(p for p in folder.iterdir() if p.name[0] != "." and p.name not in _LITTER)


def is_task_folder(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("instruction.md", "task.toml", "task.yaml"))


def read_task_folder(folder: Path, settings: Settings) -> TaskSource:
    task = _read(folder, settings)
    with reading(folder):
        refuse_servers(task, settings, folder)
        refuse_unmet(task, settings.sandbox, folder)
    return task


def _read(folder: Path, settings: Settings) -> TaskSource:
    with reading(folder):
        if folder.is_file():
            raise InputError(f"{folder} is a file; give the task's folder")
        found = {path.name: path for path in visible(folder)}
        toml = read_task_toml(found["task.toml"]) if "task.toml" in found else TaskToml()
        if is_terminal_bench(folder):
            task = read_terminal_bench(folder, toml, settings)
            _check_scripts(folder, "run-tests.sh")
            return task
        for path in found.values():
            _refuse_slip(path)
        if "instruction.md" not in found:
            raise InputError(
                f"{folder} has no instruction.md. Add one; or, if this is not a task, move the "
                "folder away or start its name with a dot."
            )
        text = without_canary(read_text(found["instruction.md"]))
        compose = compose_of(folder)
        environment, roles = environment_of(folder, toml, compose, text)
        builds = compose.builds if compose else {}
        for build in builds.values():
            list_contents(build.context, settings.sandbox.workspace_mb)
            _refuse_sealed_in(build.context, found)
        found.pop("build", None)
        folders = _checked_folders(found | roles, toml, settings.sandbox.workspace_mb)
    workflow, contract = found.get("workflow.yaml"), found.get("contract.yaml")
    return TaskSource(
        id=checked_id(folder.name, str(folder)),
        instruction=checked_text(text, "instruction", str(found["instruction.md"])),
        split=toml.split,
        inputs=folders.get("inputs"),
        workflow=read_workflow(workflow, settings) if workflow else None,
        contract=bind(read_yaml(contract), Contract) if contract else None,
        protected=tuple(toml.protected),
        timeout_seconds=toml.agent_seconds,
        answer=toml.answer,
        match=toml.match,
        tests=folders.get("tests"),
        guards=folders.get("guards"),
        known_bad=folders.get("known_bad"),
        verifier_timeout_seconds=toml.verifier_seconds,
        environment=environment,
        verifier=toml.verifier,
        build=folders.get("build"),
        sidecar_builds=builds,
    )


def _refuse_slip(path: Path) -> None:
    if path.name in _FILES or path.name in _FOLDERS:
        return
    if path.name.lower() in ("task.yaml", "task.yml"):
        raise InputError(
            f"{path} would be ignored. For a Terminal-Bench 1 task, name it task.yaml and remove "
            "any instruction.md; otherwise write its keys as TOML, in task.toml"
        )
    stem, _, ending = path.name.lower().partition(".")
    if path.is_dir():
        names = {name: name for name in _FOLDERS if not ending}
    else:
        names = {name.partition(".")[0]: name for name in _FILES if ending in _FILES[name]}
        names |= {"test": "tests/test.sh"} if ending == "sh" else {}
    close = nearest(stem, names, cutoff=0.82)
    if close and abs(len(close) - len(stem)) <= 1 and not re.search(r"\d", stem):
        raise InputError(f"{path} would be ignored; rename it to {names[close]}, or move it away")


def _checked_folders(found: dict[str, Path], toml: TaskToml, max_mb: int) -> dict[str, Path]:
    folders = {name: found[name] for name in (*_FOLDERS, "build") if name in found}
    contents = {name: list_contents(path, max_mb) for name, path in folders.items()}
    for path, place in toml.protected.items():
        if path not in contents.get("inputs", ()):
            close = nearest(path, sorted(contents.get("inputs", ()))[:1_000])
            fix = f"Did you mean {close}?" if close else "Paths are relative to inputs/."
            raise InputError(f"{place}: protected {quoted(path)} is not among the inputs. {fix}")
    for name in ("tests", "guards"):
        if name in folders and not visible(folders[name]):
            del folders[name]
    for shown in filter(None, map(folders.get, ("inputs", "build"))):
        _refuse_sealed_in(shown, found)
    if "tests" in folders:
        _check_scripts(folders["tests"], "test.sh")
    if "guards" in folders:
        _check_scripts(folders["guards"], "*.sh")
        if "known_bad" not in folders:
            raise InputError(
                f"{folders['guards']} has no known_bad/ beside it. Add that folder, with files "
                "that the guards must reject when they are laid over the inputs."
            )
    return folders


def _refuse_sealed_in(shown: Path, found: dict[str, Path]) -> None:
    for sealed in filter(None, map(found.get, ("tests", "guards", "known_bad", "task.toml"))):
        if sealed.resolve().is_relative_to(shown.resolve()):
            raise InputError(f"{sealed} lies inside {shown}, where agents read; move it out")


def _check_scripts(folder: Path, pattern: str) -> None:
    scripts = sorted(folder.glob(pattern))
    if not scripts:
        name = pattern.replace("*", "<name>")
        raise InputError(
            f"{folder} has no {name}, so nothing would run; add it, or remove the folder"
        )
    for script in scripts:
        if not read_text(script).strip():
            raise InputError(f"{script} is empty, so it checks nothing; fill it in")
        first = script.read_bytes().partition(b"\n")[0]
        if first.endswith(b"\r") or first.startswith(b"\xef\xbb\xbf"):
            raise InputError(
                f"{script} has Windows line ends or a byte-order mark, which a shell misreads; "
                "save it as plain UTF-8 with LF line ends"
            )
