"""The rules for a task's id and text, whatever form the task came in."""

from pydantic import TypeAdapter, ValidationError

from massloop.domain.contract import Name
from massloop.domain.documents import encodable
from massloop.domain.task import MAX_TASKS
from massloop.errors import InputError
from massloop.project.text import quoted

MAX_INSTRUCTION_CHARS = 100_000

_NAME = TypeAdapter[str](Name)


def checked_id(task_id: str, place: str) -> str:
    try:
        return _NAME.validate_python(task_id)
    except ValidationError:
        raise InputError(
            f"{place}: {quoted(task_id)} cannot be a task's id. Use 1 to 64 letters, digits, "
            "_ . or -, starting with a letter or digit."
        ) from None


def checked_text(text: str, what: str, place: str) -> str:
    """An instruction or an answer, without the white space round it."""
    text = text.strip()
    if not text:
        raise InputError(f"{place}: the {what} is empty; fill it in")
    if len(text) > MAX_INSTRUCTION_CHARS:
        raise InputError(
            f"{place}: the {what} has {len(text):,} characters, and the limit is "
            f"{MAX_INSTRUCTION_CHARS:,}. Put long material in a task folder's inputs/."
        )
    if "\0" in text or encodable(text) != text:
        raise InputError(f"{place}: the {what} has a NUL or half of a surrogate pair; remove it")
    return text


def check_count(count: int, place: str) -> None:
    if count > MAX_TASKS:
        raise InputError(f"{place}: over {MAX_TASKS:,} tasks, the limit for one run; use fewer")
