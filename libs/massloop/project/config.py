"""massloop.yaml, and the project that it describes."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import Field

from massloop.adapters.tools.pool import describe_here
from massloop.domain.contract import Contract
from massloop.domain.documents import AS_KEYS, AS_TEXT, BY_SHAPE
from massloop.domain.presets import PRESETS
from massloop.domain.settings import OPENAI_KEY, ModelSettings, Settings
from massloop.errors import InputError
from massloop.project.agent import (
    with_agent_defaults,
    with_agent_spelt_out,
    with_first_prompt,
    with_source,
)
from massloop.project.binding import bind
from massloop.project.exposure import refuse_agent_exposure, refuse_exposure
from massloop.project.folder import read_task_folder
from massloop.project.lists.mapping import Filled, TaskMapping
from massloop.project.lists.plain import read_task_list
from massloop.project.lists.text_tasks import read_text_tasks
from massloop.project.nodes import Node, laid_over, node_of, read_yaml
from massloop.project.overrides import with_overrides
from massloop.project.paths import absolute, with_absolute_paths
from massloop.project.prices import with_prices
from massloop.project.score import read_score, with_score
from massloop.project.sources import ListReport, Project, ScoreSource, TaskSource
from massloop.project.tasks import read_tasks
from massloop.project.terms import Terms, read_terms
from massloop.project.text_defaults import with_room_to_reason, with_text_defaults
from massloop.project.tools import Describer, offered, require_known, with_own_tools
from massloop.project.workflows import read_workflow

CONFIG_NAME = "massloop.yaml"
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Config(Settings):
    """A project is described by `massloop.yaml`. Only `model.name` is required.

    ```yaml
    model: {name: Qwen/Qwen3.6-27B, url: "http://127.0.0.1:8000/v1"}
    tasks: tasks/
    training: {enabled: false}
    budget: {hours: 8}
    ```

    A command takes the file or its folder, and paths are relative to the file. `massloop check`
    reports a mistake, such as an unknown or repeated key, with its line and its fix.

    `--set KEY=VALUE` takes a dotted key and a YAML value. It wins over the file, which wins over
    the preset. A mapping changes only the keys that it names, and `{}` resets a section.
    `resume --set` can change `generations`, `budget`, `limits`, `executors`, `training.device`,
    `training.sharding`,
    `sandbox.kind`, `sandbox.python`, `score.timeout_seconds`,
    and a model's `url`, `api_key_env` and `prices`, and takes
    paths from the working folder. Results depend on the other keys, so only `fork` changes them.

    Each value is read by the type of its key, in workflows and contracts too:

    | Written | Read as |
    | --- | --- |
    | `name: 007`, `name: no`, `name: 2024-03-01` | That text |
    | `learning_rate: 1e-4`, `tokens: 2e6`, `tokens: 2_000_000` | A number |
    | `enabled: no`, `enabled: off` | `false` |
    | `generations: true`, `hours: 1:30`, `tokens: 2,000`, `tokens: 2.000` | An error |
    | A section with nothing under it | Its defaults |
    | A key with no value | `null` if the key allows it, else an error |

    Inside a JSON Schema only `true`, `false`, `null` and decimal numbers have types, so
    `enum: [yes, no, 007]` holds three strings. Anchors, aliases and `<<` work. Tags do not, so
    quote a command that starts with `!`.
    """

    tasks: Annotated[Annotated[Filled, AS_TEXT] | Annotated[TaskMapping, AS_KEYS], BY_SHAPE] = (
        "tasks/"
    )
    """The path of a folder or a list of tasks, or a mapping that makes text tasks of any list."""
    workflow: str | None = Field(None, min_length=1)
    """A file with the first workflow, for tasks that have none."""
    contract: str | None = Field(None, min_length=1)
    """A file with the contract, for tasks that have none."""


def load_project(
    config: Path, overrides: Sequence[str] = (), describe: Describer = describe_here
) -> Project:
    """Reads and checks a whole project. `config` is the file, or the folder that holds it."""
    file = _ConfigFile(config, overrides, describe)
    tasks, listing = file.tasks()
    return file.unexposed(replace(file.project(tasks), terms=file.terms(), listing=listing))


def load_single_task(
    task_dir: Path,
    config: Path | None = None,
    workflow: Path | None = None,
    overrides: Sequence[str] = (),
    describe: Describer = describe_here,
) -> Project:
    """A project of one task folder, of any split. `workflow` wins over the task's own.

    Without `config` it takes the nearest massloop.yaml at or above the task, else the defaults.
    """
    folder = absolute(task_dir, Path())
    above = (parent / CONFIG_NAME for parent in (folder, *folder.parents))
    found = config or next(filter(os.path.lexists, above), None)
    file = _ConfigFile(found, overrides, describe)
    task = read_task_folder(folder, file.settings)
    if workflow:
        task = replace(task, workflow=read_workflow(workflow, file.settings))
    project = replace(file.project([task]), terms=file.terms() if found else None)
    return file.unexposed(project, folder)


def load_settings(config: Path, overrides: Sequence[str] = ()) -> Settings:
    """The settings alone. The tasks, the tools, the workflow and the contract are not opened."""
    return _ConfigFile(config, overrides).settings


def override_settings(settings: Settings, overrides: Sequence[str]) -> Settings:
    """`settings` with `--set` flags applied. A new path is relative to the working folder."""
    # Without the default variable, which would seem to have been named.
    fields = json.loads(
        settings.to_json(),
        object_pairs_hook=lambda pairs: dict(p for p in pairs if p != ("api_key_env", OPENAI_KEY)),
    )
    # It is not stored at its default, where a preset would fill it in.
    fields["draw_holdout"] = settings.draw_holdout
    fields.pop("tools", None)
    node = with_overrides(node_of(fields, "the run's settings"), overrides)
    for key in {"tools", *Config.model_fields.keys() - Settings.model_fields.keys()}:
        if given := node.get(key):
            raise InputError(f"{given.place}: a run keeps its {key}; start a new run to change it")
    changed = bind(_with_preset(with_agent_spelt_out(node)), Settings).with_models(_with_named_key)
    changed = changed.model_copy(update={"tools": settings.tools})
    require_known(changed.episode.tools, offered(settings), "episode.tools")
    if changed.agent != settings.agent:
        raise InputError("a run keeps its agent; start a new run to change it")
    return with_absolute_paths(with_prices(changed, settings), Path(), unless_in=settings)


def _with_named_key(model: ModelSettings) -> ModelSettings:
    """Of a model as a person wrote it."""
    given = model.model_fields_set
    named = "api_key_env" in given and "send_api_key" not in given and not model.names_key
    return model.model_copy(update={"send_api_key": True}) if named else model


class _ConfigFile:
    def __init__(
        self, path: Path | None, overrides: Sequence[str], describe: Describer | None = None
    ) -> None:
        if path is None:
            self._folder = Path()
            node = node_of({"model": {"name": DEFAULT_MODEL}}, "the default config")
        else:
            path = path / CONFIG_NAME if os.path.isdir(path) else path  # noqa: PTH112
            self._folder = path.parent
            node = _read_config(path)
        node = with_agent_defaults(with_overrides(with_agent_spelt_out(node), overrides))
        self._node = with_room_to_reason(_with_preset(node))
        if (tasks := self._node.get("tasks")) and isinstance(tasks.value, dict):
            self._node = with_text_defaults(self._node)
        self._config = bind(self._node, Config)
        settings = Settings(**{key: getattr(self._config, key) for key in Settings.model_fields})
        try:
            settings = with_prices(settings.with_models(_with_named_key))
            self.settings = with_absolute_paths(settings, self._folder)
        except InputError as error:
            raise InputError(f"{self._node.place}: {error}") from None
        if describe:
            self.settings = with_own_tools(self.settings, self._node, describe)
        self._agent_place = (self._node.get("agent") or self._node).place

    def path_at(self, key: str) -> Path:
        path = absolute(getattr(self._config, key), self._folder)
        if not os.path.exists(path):  # noqa: PTH110
            raise InputError(
                f"{(self._node.get(key) or self._node).place}: {path} does not exist. "
                f"Create it, or set `{key}` to a path relative to the config file."
            )
        return path

    @cached_property
    def score(self) -> ScoreSource | None:
        place = (self._node.get("score") or self._node).place
        return read_score(self.settings.score, place) if self.settings.score else None

    def tasks(self) -> tuple[list[TaskSource], ListReport | None]:
        if isinstance(mapping := self._config.tasks, TaskMapping):
            place = (self._node.get("tasks") or self._node).place
            return read_text_tasks(mapping, self._folder, self.settings.seed, place, self.score)
        source = self.path_at("tasks")
        found = (read_tasks(source, self.settings), None) if source.is_dir() else None
        tasks, listing = found or read_task_list(source)
        if not any(task.split == "train" for task in tasks):
            raise InputError(
                f"{source} has no train task, and a run needs one; change a task's split"
            )
        return tasks, listing

    def terms(self) -> Terms | None:
        # Overlooking one that is merely misspelt would start a run that nobody has to approve.
        names = ("mandate.yaml", "mandate.yml")
        found = [path for path in sorted(self._folder.iterdir()) if path.name.lower() in names]
        if len(found) > 1:
            raise InputError(f"{found[0]} and {found[1]} are both mandates; keep one")
        if not found:
            return None
        terms = read_terms(found[0])
        for key in ("tools", "side_effects"):
            listed = getattr(terms.file, key) or ()
            require_known(listed, offered(self.settings), f"{found[0]}: {key}")
        return terms

    def unexposed(self, project: Project, *task_folders: Path) -> Project:
        tasks = self._config.tasks
        names = tasks.sources.values() if isinstance(tasks, TaskMapping) else [tasks]
        sources = (*(absolute(name, self._folder) for name in names), *task_folders)
        readable = (self._node.get("sandbox") or self._node).get("readable")
        if agent := project.settings.agent:
            refuse_agent_exposure(project, sources, self._agent_place)
            stored = {"agent": with_source(agent, self._agent_place)}
            project = replace(project, settings=project.settings.model_copy(update=stored))
        return refuse_exposure(project, sources, (readable or self._node).place)

    def project(self, tasks: Sequence[TaskSource]) -> Project:
        workflow = contract = None
        if self._config.workflow:
            workflow = read_workflow(self.path_at("workflow"), self.settings)
        if self._config.contract:
            contract = bind(read_yaml(self.path_at("contract")), Contract)
        filled = (
            replace(task, workflow=task.workflow or workflow, contract=task.contract or contract)
            for task in tasks
        )
        found = tuple(sorted(filled, key=lambda task: task.id))
        for task in found:
            for tool in task.contract.tools if task.contract else ():
                if tool not in self.settings.episode.tools:
                    raise InputError(
                        f"the contract of task {task.id} wants a call of {tool}, which agents do "
                        "not have. Change it, or the config's tools or episode.tools"
                    )
        if self.settings.agent:
            found = with_first_prompt(found, self.settings.agent, self._agent_place)
        return Project(self.settings, with_score(found) if self.score else found, score=self.score)


def _read_config(path: Path) -> Node:
    node = read_yaml(path)
    if not isinstance(node.value, dict):
        raise InputError(f"{node.place}: a config holds keys, such as `model:`; see massloop init")
    return Node(node.value, str(path))


def _with_preset(node: Node) -> Node:
    preset = node.get("preset")
    if preset and isinstance(preset.value, str) and preset.value in PRESETS:
        return laid_over(node_of(PRESETS[preset.value], preset.place), node)
    return node
