"""A recipe as the files of an export."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import yaml

from massloop.adapters.artifacts.memory import MemoryArtifacts
from massloop.adapters.artifacts.merged import merged_under
from massloop.adapters.artifacts.store import CHUNK_BYTES, ArtifactStore
from massloop.adapters.artifacts.trees import Tree
from massloop.adapters.tools.credentials import ENV_FILE
from massloop.adapters.tools.pool import Installed, changed_file, local_entry
from massloop.audit.statement import files_in
from massloop.domain.workflow import Workflow
from massloop.errors import InputError, MassloopError
from massloop.inference.recipe import Recipe
from massloop.project.agent import store_folder
from massloop.project.tools import code_of

RECIPE_FILE = "predictor.json"
WORKFLOW_FILE = "workflow.yaml"
TOOLS_FOLDER = "tools"
AGENT_FOLDER, PROMPT_FILE = "agent", "prompt.txt"
OWN_ADAPTER, PARENT_ADAPTER, BASE = "adapter", "parent-adapter", "base"


def write_recipe(recipe: Recipe, folder: Path) -> None:
    """The workflow is only named, so that the file that a user reads is the one that runs."""
    fields = recipe.model_dump(mode="json", exclude={"workflow"})
    fields["workflow"] = WORKFLOW_FILE if recipe.workflow else None
    (folder / RECIPE_FILE).write_text(json.dumps(fields, indent=1) + "\n")


def copy_tools(recipe: Recipe, folder: Path, installed: Installed) -> list[str]:
    """Their code and listed files, but no .env. Gives those whose code is not here, as it ran."""
    uncopied = []
    for number, entry in enumerate(recipe.settings.tools, 1):
        try:
            local = local_entry(entry, installed)
            files = None if changed_file(local) else code_of(local, "", with_files=True)
        except MassloopError:
            files = None
        if files is None and entry.source:
            uncopied.append(f"`{entry.origin}` into `{TOOLS_FOLDER}/{number}/`")
        for name, data in (files or {}).items():
            path = folder / TOOLS_FOLDER / str(number) / name
            if path.name != ENV_FILE:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
    return uncopied


def _with_tools_placed(recipe: Recipe, folder: Path) -> Recipe:
    """A project's own folder also has the files that nobody listed, and its .env."""
    entries = []
    for number, entry in enumerate(recipe.settings.tools, 1):
        copy = folder / TOOLS_FOLDER / str(number)
        if Path(entry.folder).is_dir() and not (changed_file(entry) and copy.is_dir()):
            entries.append(entry)
        else:
            place = copy if copy.is_dir() else folder
            entries.append(entry.model_copy(update={"folder": str(place)}))
    settings = recipe.settings.model_copy(update={"tools": tuple(entries)})
    return recipe.model_copy(update={"settings": settings})


def read_export(folder: Path) -> tuple[Recipe, ArtifactStore]:
    """With the store that holds its weights."""
    path = folder / RECIPE_FILE
    if not path.is_file():
        raise InputError(
            f"{folder} has no {RECIPE_FILE}. Name a folder that massloop export wrote, from a run "
            "on a list of examples"
        )
    try:
        fields = json.loads(path.read_bytes())
        has_workflow = isinstance(fields, dict) and fields.pop("workflow", None)
        recipe = Recipe.from_stored(json.dumps(fields), str(path))
        if has_workflow:
            path = folder / WORKFLOW_FILE
            # Not the config's reader, whose limit on size a workflow's exemplars may pass.
            team = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
            recipe = recipe.model_copy(update={"workflow": _compact(Workflow.model_validate(team))})
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{path} cannot be read: {cause}. Mend it, or export again") from None
    folder = folder.resolve()
    recipe, store = _with_tools_placed(recipe, folder), _Weights(folder, recipe.adapter)
    if (agent := recipe.settings.agent) and agent.source:
        agent = agent.model_copy(update={"folder": str(folder / AGENT_FOLDER)})
        agent = agent.model_copy(update={"source": store_folder(agent, store, str(folder))})
        settings = recipe.settings.model_copy(update={"agent": agent})
        recipe = recipe.model_copy(update={"settings": settings})
    return recipe, store


def _compact(workflow: Workflow) -> Workflow:
    """Agents that have equal exemplars share them, so that no call compares thousands."""
    pools = [agent.exemplars for agent in workflow.agents]
    agents = tuple(
        agent.model_copy(update={"exemplars": pools[pools.index(agent.exemplars)]})
        for agent in workflow.agents
    )
    return workflow.model_copy(update={"agents": agents})


class _Weights(ArtifactStore):
    """An export's adapter and merged base, read where they lie."""

    def __init__(self, folder: Path, adapter: str | None) -> None:
        self._documents = MemoryArtifacts()
        self._files: dict[str | None, Path] = {}
        self._folders: dict[str, Path] = {}
        if adapter is None:
            return
        place = folder / (PARENT_ADAPTER if (folder / PARENT_ADAPTER).is_dir() else OWN_ADAPTER)
        entries = tuple(files_in(place).values())
        if self.put_document(Tree(entries=entries)) != adapter:
            raise InputError(f"{place} is missing, or is not the adapter that was exported")
        self._files = {entry.content: place / entry.path for entry in entries}
        self._folders[adapter] = place
        if merged := merged_under(self, adapter):
            self._folders[merged] = folder / BASE

    def put_file(self, file: BinaryIO) -> str:
        return self._documents.put_file(file)

    def folder_of(self, digest: str) -> Path | None:
        return self._folders.get(digest)

    def _read(self, digest: str) -> Iterator[bytes]:
        if digest not in self._files:
            yield self._documents.get(digest)
            return
        with self._files[digest].open("rb") as file:
            yield from iter(lambda: file.read(CHUNK_BYTES), b"")
