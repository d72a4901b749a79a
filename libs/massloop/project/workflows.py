"""A first workflow, held to the run's limits."""

from pathlib import Path

from massloop.domain.settings import Settings
from massloop.domain.workflow import Workflow
from massloop.errors import InputError
from massloop.project.binding import bind
from massloop.project.nodes import Node, read_yaml


def read_workflow(path: Path, settings: Settings) -> Workflow:
    return bind_workflow(read_yaml(path), settings)


def bind_workflow(node: Node, settings: Settings) -> Workflow:
    workflow = bind(node, Workflow)
    if excess := workflow.exceeds(settings.search.max_agents, settings.episode.tools):
        raise InputError(
            f"{(node.get('agents') or node).place}: the workflow is past the run's limits: "
            f"{excess}. Change it, or the config's search.max_agents or episode.tools."
        )
    if problem := workflow.shared_branch(settings.episode.tools):
        raise InputError(f"{(node.get('agents') or node).place}: {problem}")
    return workflow
