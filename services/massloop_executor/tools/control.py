"""`finish` and `delegate`, which the agent loop carries out itself."""

from collections.abc import Iterable

from massloop.domain.conversation import Tool
from massloop.domain.documents import JsonObject
from massloop.domain.settings import EpisodeSettings
from massloop_executor.tools.port import STRING, schema_of

FINISH = "finish"
DELEGATE = "delegate"


def text_report(settings: EpisodeSettings) -> JsonObject:
    return {"type": "string", "maxLength": settings.max_message_chars}


def any_report(settings: EpisodeSettings) -> JsonObject:
    return {"anyOf": [text_report(settings), {"type": "object"}]}


def choice_report(settings: EpisodeSettings, choices: Iterable[str]) -> JsonObject:
    fields: JsonObject = {"reasons": text_report(settings), "choice": {"enum": [*choices]}}
    return {"type": "object", "properties": fields, "required": [*fields]}


def finish_tool(report: JsonObject, description: str = "End with a report.") -> Tool:
    return schema_of(FINISH, description, report=report)


def delegate_tool(settings: EpisodeSettings, agents: Iterable[str] | None = None) -> Tool:
    names: JsonObject = {"maxLength": 64} if agents is None else {"enum": [*agents]}
    assignment: JsonObject = {**STRING, "minLength": 1, "maxLength": settings.max_message_chars}
    return schema_of(
        DELEGATE, "Give an agent work.", agent={**STRING, **names}, assignment=assignment
    )
