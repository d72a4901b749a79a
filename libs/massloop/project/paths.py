"""The paths in a config, made absolute so that a run can go on from any folder."""

import os
from pathlib import Path

from massloop.domain.settings import ModelSettings, Settings
from massloop.errors import InputError


def absolute(path: str | Path, folder: Path) -> Path:
    """Links are kept: a virtual environment's python is one, and works only by its own name."""
    joined = folder.absolute() / os.path.expanduser(path)  # noqa: PTH111
    if ".." not in joined.parts:
        return joined
    last = max(index for index, part in enumerate(joined.parts) if part == "..") + 1
    return Path(os.path.realpath(Path(*joined.parts[:last])), *joined.parts[last:])


def with_absolute_paths(
    settings: Settings, folder: Path, unless_in: Settings | None = None
) -> Settings:
    """Weights that `unless_in` names already are left alone: they were placed once."""
    earlier = [unless_in.model, *dict(unless_in.roles).values()] if unless_in else []
    earlier += unless_in.measure.panel if unless_in else ()
    placed = {model.weights for model in earlier if model}

    def place(model: ModelSettings) -> ModelSettings:
        return model if model.weights in placed else _with_folder(model, folder)

    python = settings.sandbox.python
    sandbox = {
        "python": str(absolute(python, folder)) if python and "/" in python else python,
        "readable": tuple(str(absolute(path, folder)) for path in settings.sandbox.readable),
    }
    if score := settings.score:
        score = score.model_copy(update={"folder": str(absolute(score.folder, folder))})
    if (agent := settings.agent) and agent.folder:
        agent = agent.model_copy(update={"folder": str(absolute(agent.folder, folder))})
        settings = settings.model_copy(update={"agent": agent})
    episode = settings.episode
    if episode.embedder and os.path.isdir(own := absolute(episode.embedder, folder)):  # noqa: PTH112
        episode = episode.model_copy(update={"embedder": str(own)})
    placed_too = {"sandbox": settings.sandbox.model_copy(update=sandbox), "score": score}
    tools = tuple(
        entry.model_copy(update={"folder": str(absolute(entry.folder, folder))})
        for entry in settings.tools
    )
    changes = {**placed_too, "episode": episode, "tools": tools}
    return settings.with_models(place).model_copy(update=changes)


def _with_folder(model: ModelSettings, folder: Path) -> ModelSettings:
    path = absolute(model.weights, folder)
    if str(path) == model.weights:
        return model
    if os.path.isdir(path):  # noqa: PTH112
        # A server knows the model by the name as written, so there the folder goes in `base`.
        return model.model_copy(update={"base" if model.url or model.base else "name": str(path)})
    if model.weights.startswith(("./", "../", "~")) and (model.base or not model.url):
        raise InputError(f"the model folder {path} does not exist; correct it, or give a hub name")
    return model
