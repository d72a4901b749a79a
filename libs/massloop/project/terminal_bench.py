"""A task in Terminal-Bench 1's layout: task.yaml, a Dockerfile and run-tests.sh."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import Field

from massloop.domain.documents import Document
from massloop.domain.settings import Settings
from massloop.errors import InputError
from massloop.project.binding import bind
from massloop.project.contents import list_contents
from massloop.project.harbor import without_canary
from massloop.project.nodes import Node, read_yaml
from massloop.project.sources import TaskSource, checked_id, checked_text
from massloop.project.task_toml import TaskToml

_RUNNER = "run-tests.sh"
_MEASURE = f"""\
export TEST_DIR="$TESTS_DIR"
"$(command -v bash || echo sh)" "$TESTS_DIR/{_RUNNER}" && reward=1 || reward=0
echo $reward > "$REWARD_DIR/reward.txt"
"""
_NEVER_BUILT = ("tests", _RUNNER, "solution.sh", "solution.yaml", "task.yaml", "task.toml")
_PLAIN_KEYS = ("build", "image", "container_name", "command", "environment", "volumes")
_ITS_OWN = "${T_BENCH_"
"""Its harness fills these in, for its logs and the tests' folder."""


class _TaskYaml(Document):
    instruction: str
    max_agent_timeout_sec: float = Field(360, gt=0)
    max_test_timeout_sec: float = Field(60, gt=0)
    parser_name: str = "pytest"


def is_terminal_bench(folder: Path) -> bool:
    return (folder / "task.yaml").exists() and not (folder / "instruction.md").exists()


def read_terminal_bench(folder: Path, toml: TaskToml, settings: Settings) -> TaskSource:
    """`toml` is from a task.toml beside it, for the split."""
    root = read_yaml(folder / "task.yaml")
    known = {key: node for key in _TaskYaml.model_fields if (node := root.get(key))}
    given = bind(Node(known, root.place), _TaskYaml)
    if given.parser_name != "pytest":
        raise _unsupported(folder, root.place, f"the parser {given.parser_name}")
    for name in ("Dockerfile", _RUNNER):
        if not (folder / name).is_file():
            raise InputError(f"{folder} has Terminal-Bench's task.yaml, and no {name}; add one")
    list_contents(folder, settings.sandbox.workspace_mb)
    variables = dict(_variables(folder)) | toml.environment.variables
    tests = folder / "tests"
    if (tests / "test.sh").exists():
        raise InputError(f"{tests / 'test.sh'} would be replaced by {_RUNNER}; rename it")
    return TaskSource(
        id=checked_id(folder.name, str(folder)),
        instruction=checked_text(without_canary(given.instruction), "instruction", root.place),
        split=toml.split,
        timeout_seconds=given.max_agent_timeout_sec,
        verifier_timeout_seconds=given.max_test_timeout_sec,
        environment=toml.environment.model_copy(update={"variables": variables}),
        verifier=toml.verifier,
        build=None if toml.environment.image else folder,
        never_built=_NEVER_BUILT,
        tests=tests if tests.is_dir() else None,
        test_scripts={"test.sh": _MEASURE.encode(), _RUNNER: (folder / _RUNNER).read_bytes()},
    )


def _variables(folder: Path) -> Iterator[tuple[str, str]]:
    """From its Compose file, which may ask for nothing else."""
    for path in folder.glob("docker-compose.y*ml"):
        services = (root := read_yaml(path)).get("services") or root
        if not isinstance(services.value, dict) or len(services.value) != 1:
            raise _unsupported(folder, services.place, "several containers")
        [service] = services.value.values()
        for key in service.value if isinstance(service.value, dict) else ():
            if key not in _PLAIN_KEYS:
                raise _unsupported(folder, service.place, f"Compose's `{key}`")
        if any(_ITS_OWN not in volume for volume in _entries(service.get("volumes"))):
            raise _unsupported(folder, service.place, "a volume")
        command = " ".join(_entries(service.get("command")))
        if command and not command.endswith(("sleep infinity", "tail -f /dev/null")):
            raise _unsupported(folder, service.place, "a running service")
        for entry in _entries(service.get("environment")):
            name, equals, value = entry.partition("=")
            if _ITS_OWN not in value:
                yield name, value if equals else f"${{{name}}}"


def _entries(node: Node | None) -> list[str]:
    value = node and node.value
    if isinstance(value, dict):
        return [key if one.value is None else f"{key}={one.value}" for key, one in value.items()]
    return (
        [str(one.value) for one in value] if isinstance(value, list) else [value] if value else []
    )


def _unsupported(folder: Path, place: str, need: str) -> InputError:
    return InputError(
        f"{place}: task {folder.name} needs {need}, which massloop does not provide; leave it out"
    )
