"""What the services store beside their events."""

from typing import Literal

from pydantic import Field, JsonValue

from massloop.domain.documents import Digest, Document


class CheckResult(Document):
    name: str
    passed: bool
    verified: bool = True
    """False when the worker merely claimed it."""
    detail: str = ""


class Recall(Document):
    target_agent: str
    failed_checks: tuple[str, ...]
    error_context: str
    narrowed_scope: str
    acceptance_criteria: tuple[str, ...]
    code_patch_hint: str
    max_retries: int
    retry: int


class Handoff(Document):
    agent: str
    conversation: str
    report: JsonValue = None
    """Numbers that JSON cannot hold are stored as the strings NaN, Infinity and -Infinity."""
    checks: tuple[CheckResult, ...] = ()
    recall: Recall | None = None

    @property
    def failed_checks(self) -> list[str]:
        return [check.name for check in self.checks if not check.passed]


class Episode(Document):
    format: Literal[1] = 1
    task_id: str
    workflow: Digest | None
    outcome: str
    """The `Outcome` of its event, in lower case: completed, max_turns and so on."""
    answer: JsonValue = None
    """The orchestrator's final report, or for a text task the final reply."""
    handoffs: tuple[Handoff, ...] = ()
    checks: tuple[CheckResult, ...] = ()
    """The task's own contract, on the final workspace."""
    workspace: Digest
    trajectory: Digest
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0
    refusal: str = Field("", exclude_if=lambda words: not words)
    """The server's words, if it refused a prompt or found it too long."""
    stderr: str = Field("", exclude_if=lambda words: not words)
    """An outside agent's standard error, shortened, and how it ended."""


class Grade(Document):
    """What went wrong in an episode of a training task, by its answer, tests or score function."""

    format: Literal[1] = 1
    task: Digest
    score: float | None = None
    answer: str = ""
    expected: str | None = None
    remarks: tuple[str, ...] = ()
    """What the tests printed, and the score function's feedback."""


class Example(Document):
    task_id: str
    input: str
    answer: str


class Examples(Document):
    """The training rows that have an answer."""

    format: Literal[1] = 1
    rows: tuple[Example, ...]


class Opinion(Document):
    """The judge's answer in one order."""

    swapped: bool
    """Whether it was shown the verdict's B first. Then A in `reasons` is the verdict's B."""
    winner: Literal["a", "b", "tie", "invalid"]
    """In the verdict's terms, whatever the order."""
    preference: float = 0.5
    reasons: str = ""
    """If it is invalid, the reply that could not be used."""
    opened: tuple[str, ...] = ()
    """The files that it asked to see."""


class Verdict(Document):
    format: Literal[1] = 1
    model: str
    opinions: tuple[Opinion, ...]
    margins: dict[str, float] = Field({}, exclude_if=lambda margins: not margins)
    """By way of judging: how far A is ahead."""
    scores: dict[str, float] = Field({}, exclude_if=lambda scores: not scores)
    """Where A was set against a task's other choices: the log-odds of the likeliest."""
    input: str = Field("", exclude_if=lambda input: not input)
    """In a test of the judge: the input that the model wrote, if it wrote one."""
    answers: tuple[str, ...] = Field((), exclude_if=lambda answers: not answers)
    """A's and B's, where one is no episode's."""
    length_lead: float = Field(0, exclude_if=lambda lead: not lead)
    """The log-odds that the judge's length bias gave A, which its verdict is corrected for."""

    @property
    def is_of_equals(self) -> bool:
        """Whether nothing told the two apart."""
        return not self.opinions and not any(self.margins.values())


class Proposal(Document):
    format: Literal[1] = 1
    model: str
    text: str
    """What the model wrote."""
    rationale: str = ""
    problem: str = ""
