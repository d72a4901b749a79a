"""A workflow in brief, and how it differs from another."""

from pydantic import JsonValue

from massloop.domain.documents import JsonObject
from massloop.domain.workflow import Workflow

Place = tuple[str, str, str]
"""An agent, a field and a check's name, each empty where there is none."""


def outline(workflow: Workflow) -> JsonObject:
    """A workflow without its defaults, and without the exemplars, which are long."""
    return workflow.model_dump(
        mode="json",
        exclude_defaults=True,
        exclude={"orchestrator_exemplars": True, "agents": {"__all__": {"exemplars"}}},
    )


def differences(old: Workflow | None, new: Workflow) -> dict[Place, JsonValue]:
    before, after = _flat(old) if old else {}, _flat(new)
    changed = {key: after.get(key) for key in after | before if before.get(key) != after.get(key)}
    # An exemplar is too long to tell of.
    return {
        key: len(value) if key[1] == "exemplars" and isinstance(value, list) else value
        for key, value in changed.items()
    }


def _flat(workflow: Workflow) -> dict[Place, JsonValue]:
    flat: dict[Place, JsonValue] = {
        ("", "reading", ""): workflow.reading,
        ("", "hops", ""): outline(workflow).get("hops"),
    }
    for agent in workflow.agents:
        fields = agent.model_dump(mode="json", exclude_defaults=True, exclude={"id", "contract"})
        fields |= agent.contract.model_dump(mode="json", exclude_defaults=True, exclude={"checks"})
        flat |= {(agent.id, key, ""): value for key, value in fields.items()}
        for check in agent.contract.checks:
            dumped = check.model_dump(mode="json", exclude_defaults=True, exclude={"name"})
            flat[agent.id, "checks", check.name] = dumped
    return flat
