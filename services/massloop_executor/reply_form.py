"""What an agent's reply must be on a text task, and the gate that holds it to that."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from pydantic import JsonValue

from massloop.domain.contract import Contract
from massloop.domain.documents import JsonObject, clip
from massloop.domain.schemas import violation
from massloop.domain.scorers.forms import label
from massloop.domain.task import Task
from massloop.domain.workflow import Agent, Workflow
from massloop_executor.rules import Evidence, Rule, strict
from massloop_executor.values import as_text, parse, storable

CUT_OFF = Rule(
    "gate:cut_off", "the reply is short enough to end", lambda _: "it met episode.max_reply_tokens"
)
_EMPTY = Rule("gate:empty", "the reply is not empty", lambda _: "it is empty")


@dataclass(frozen=True)
class ReplyForm:
    choices: tuple[str, ...] = ()
    schema: JsonObject | None = None
    """Set if the reply is to be more than any text."""

    @property
    def object_schema(self) -> JsonObject | None:
        """Servers constrain a reply to a schema only if that is an object's."""
        return self.schema if self.schema and _is_of_object(self.schema) else None

    def tidied(self, reply: str) -> str:
        """The choice that a reply names, in whatever case or quotes; else the reply."""
        if reply in self.choices:
            return reply
        named = [each for each in self.choices if label(each) == label(reply)]
        return named[0] if len(named) == 1 else reply

    def report(self, reply: str) -> JsonValue:
        """What a contract reads: the reply, decoded if text is not what is wanted."""
        with suppress(ValueError, TimeoutError):
            if self.schema is not None and violation(strict(self.schema), reply):
                return storable(parse(reply))
        return reply

    def rules(self, reply: str) -> list[Rule]:
        if self.choices:
            return [choice_rule(self.choices)]
        return [] if reply else [_EMPTY]


def reply_form(
    task: Task, workflow: Workflow | None = None, agent: Agent | None = None
) -> ReplyForm:
    """With no agent, that of the task's answer."""
    answers = not (workflow and agent) or agent.id in workflow.answering()
    if answers and task.text and task.text.choices:
        return ReplyForm(choices=task.text.choices)
    contracts = [agent.contract] if agent else []
    contracts += [task.contract] if answers and task.contract else []
    for contract in contracts:
        listed = (contract.report or {}).get("enum")
        if isinstance(listed, list) and all(isinstance(each, str) for each in listed):
            return ReplyForm(choices=tuple(map(str, listed)))
        if contract.report is not None:
            return ReplyForm(schema=contract.report)
    hops = [hop for hop in workflow.hops if hop.source == agent.id] if workflow and agent else []
    predicates = [hop.when for hop in hops if hop.when is not None]
    predicates += [predicate for contract in contracts for predicate in _predicates(contract)]
    objects = [strict(predicate) for predicate in predicates if _is_of_object(predicate)]
    if not objects:
        typed = (_like(strict(predicate)) for predicate in predicates)
        return ReplyForm(schema=next((each for each in typed if violation(each, "text")), None))
    # Only the names: a return's own condition, as a constraint, would always be met.
    fields: JsonObject = {
        str(name): _like(part)
        for each in objects
        if isinstance(properties := each.get("properties"), dict)
        for name, part in properties.items()
    }
    named: JsonObject = {"properties": fields, "required": [*fields]} if fields else {}
    return ReplyForm(schema={"type": "object", **named})


def choice_rule(choices: tuple[str, ...]) -> Rule:
    def test(seen: Evidence) -> str:
        said = as_text(seen.report)
        return "" if said in choices else f"{clip(said, 100)!r} is not on the list"

    criterion = "the reply is one of the listed answers, and nothing else"
    return Rule("gate:choice", criterion, test, instant=True)


def _predicates(contract: Contract) -> Iterator[JsonObject]:
    for check in contract.checks:
        if check.report is not None:
            yield check.report
        if check.claim is not None:
            field, _, inner = check.claim.partition(".")
            yield {"properties": {field: {"type": "object" if inner else "boolean"}}}
    for bound in contract.bounds:
        yield {"properties": {bound.field: {"type": "number"}}}


def _like(predicate: JsonValue) -> JsonObject:
    """The schema of any value of the type that `predicate` asks about."""
    if not isinstance(predicate, dict):
        return {}
    if isinstance(predicate.get("const"), bool):
        return {"type": "boolean"}
    return {"type": predicate["type"]} if "type" in predicate else {}


def _is_of_object(schema: JsonObject) -> bool:
    return strict(schema).get("type") in ("object", ["object"])
