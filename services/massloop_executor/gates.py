"""Checking a contract, and the recall that follows a failure."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from pydantic import JsonValue

from massloop.domain.contract import Contract
from massloop.domain.documents import JsonObject, clip, encodable
from massloop.domain.records import CheckResult, Recall
from massloop.domain.schemas import violation
from massloop.domain.task import Task
from massloop.errors import MassloopError
from massloop_executor.files import FileError
from massloop_executor.rules import (
    Evidence,
    Rule,
    Test,
    degenerate_rule,
    reads_report,
    schema_rule,
    stated_rules,
    strict,
)
from massloop_executor.state import Failure
from massloop_executor.values import parse, storable
from massloop_executor.workspace import Workspace, describe

DETAIL_CHARS = 2_000

_FAILURES: dict[Failure, str] = {
    "loop": "it kept making the same calls with the same results",
    "malformed": "it kept replying without a usable tool call",
}


def handoff_rules(contract: Contract, report: JsonValue, default: JsonObject) -> list[Rule]:
    """`default` is the schema where the contract has none. It is listed only when broken."""
    schema = default if contract.report is None else contract.report
    listed = contract.report is not None or violation(default, report)
    first = [schema_rule(contract, schema)] if listed else []
    return [*first, *stated_rules(contract), degenerate_rule(contract)]


def task_rules(contract: Contract) -> list[Rule]:
    """The same rules for every episode of the task, so that their counts compare."""
    first = [] if contract.report is None else [schema_rule(contract, contract.report)]
    last = [degenerate_rule(contract)] if reads_report(contract) else []
    return [*first, *stated_rules(contract), *last]


def quotable(task: Task) -> str:
    """What `quotes_task` looks in."""
    return f"{task.instruction}\n{task.text.input}" if task.text else task.instruction


def failure_rule(failure: Failure) -> Rule:
    """The rule that a worker breaks by ending with no report."""
    return Rule(
        f"gate:{failure}", "the work ends in a call of finish", lambda _: _FAILURES[failure]
    )


def majority_rule(choices: Sequence[str]) -> Rule:
    names = " or ".join(choices)

    def test(seen: Evidence) -> str:
        return "" if choice_in(seen.report) in choices else f"the commonest answer is by {names}"

    return Rule("gate:majority", f"the report's choice is {names}", test)


def choice_in(report: JsonValue) -> JsonValue:
    return report.get("choice") if isinstance(report, dict) else None


def decoded(report: JsonValue, schema: JsonObject | None, has_fields: bool) -> JsonValue:
    """A report that came as a string of JSON, decoded if a string is not what is wanted."""
    if isinstance(report, str):
        with suppress(ValueError, TimeoutError):
            wanted = has_fields if schema is None else violation(strict(schema), report)
            if wanted and isinstance(value := parse(report), dict | list):
                return storable(value)
    return report


async def check(
    rules: Sequence[Rule], seen: Evidence, workspace: Workspace, seconds_left: Callable[[], float]
) -> tuple[CheckResult, ...]:
    results = []
    for rule in rules:
        if isinstance(rule.test, str):
            ended = await workspace.run(rule.test, seconds_left())
            problem = describe(ended, DETAIL_CHARS) if ended.status else ""
        elif rule.instant:
            problem = _problem(rule.test, seen)
        else:
            problem = await asyncio.to_thread(_problem, rule.test, seen)
        detail = encodable(clip(problem, DETAIL_CHARS))
        results.append(
            CheckResult(name=rule.name, passed=not problem, verified=rule.verified, detail=detail)
        )
    return tuple(results)


def _problem(test: Test, seen: Evidence) -> str:
    try:
        return test(seen)
    except MassloopError:
        raise
    except FileError as error:
        return str(error)
    except Exception as error:  # Whatever a check trips over, it has not passed.
        return f"the check could not be made: {type(error).__name__}: {error}"


def recall(
    agent: str, rules: Sequence[Rule], results: Sequence[CheckResult], retry: int, max_retries: int
) -> Recall:
    failed = [pair for pair in zip(rules, results, strict=True) if not pair[1].passed]
    names = tuple(rule.name for rule, _ in failed)
    errors = "\n".join(f"{result.name}: {result.detail}" for _, result in failed)
    return Recall(
        target_agent=agent,
        failed_checks=names,
        error_context=clip(errors, 2 * DETAIL_CHARS),
        narrowed_scope=f"Mend only {clip(', '.join(names), 500)}; keep the rest of the work.",
        acceptance_criteria=tuple(encodable(clip(rule.criterion, 500)) for rule, _ in failed[:20]),
        code_patch_hint=clip("\n".join(rule.hint for rule, _ in failed if rule.hint), DETAIL_CHARS),
        max_retries=max_retries,
        retry=retry,
    )
