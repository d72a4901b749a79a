"""A first workflow, held to the run's limits."""

from collections.abc import Iterator
from pathlib import Path

from massloop.domain.settings import Settings
from massloop.domain.workflow import CONTROLS, Workflow
from massloop.errors import InputError
from massloop.project.binding import bind
from massloop.project.nodes import Node, read_yaml
from massloop.project.tools import offered, require_known


def read_workflow(path: Path, settings: Settings) -> Workflow:
    return bind_workflow(read_yaml(path), settings)


def bind_workflow(node: Node, settings: Settings) -> Workflow:
    workflow = bind(node, Workflow)
    for tool in _exemplars_tools(node):
        require_known([str(tool.value)], [*offered(settings), *CONTROLS], f"{tool.place}: a call")
    if excess := workflow.exceeds(settings.search.max_agents, settings.episode.tools):
        raise InputError(
            f"{(node.get('agents') or node).place}: the workflow is past the run's limits: "
            f"{excess}. Change it, or the config's search.max_agents or episode.tools."
        )
    if problem := workflow.shared_branch(settings.episode.tools):
        raise InputError(f"{(node.get('agents') or node).place}: {problem}")
    return workflow


def _exemplars_tools(workflow: Node) -> Iterator[Node]:
    def items(node: Node, key: str) -> list[Node]:
        return found.value if (found := node.get(key)) and isinstance(found.value, list) else []

    own = (one for agent in items(workflow, "agents") for one in items(agent, "exemplars"))
    for exemplar in (*items(workflow, "orchestrator_exemplars"), *own):
        yield from filter(None, (call.get("tool") for call in items(exemplar, "calls")))
