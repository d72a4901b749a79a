"""A cell that holds a conversation, in OpenAI's form or ShareGPT's."""

from dataclasses import dataclass

from massloop.errors import InputError
from massloop.project.lists.rows import cell_text

CHAT_COLUMNS = ("messages", "conversations", "conversation")
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}


@dataclass(frozen=True)
class Chat:
    system: str
    input: str
    """The user's message, or all the turns before the last reply, each after its role."""
    reply: str


def read_chat(cell: object, place: str) -> Chat | None:
    """None if the cell is not a conversation."""
    if not isinstance(cell, list) or not cell:
        return None
    turns = []
    for turn in cell:
        if not isinstance(turn, dict) or not ("role" in turn or {"from", "value"} <= set(turn)):
            return None
        role = str(turn.get("role") or turn.get("from")).lower()
        turns.append((_ROLES.get(role, role), _text(turn, place)))
    system = "\n\n".join(text for role, text in turns if role == "system")
    turns = [turn for turn in turns if turn[0] != "system"]
    reply = turns.pop()[1] if turns and turns[-1][0] == "assistant" else ""
    if len(turns) == 1:
        return Chat(system, turns[0][1], reply)
    return Chat(system, "\n\n".join(f"{role.title()}: {text}" for role, text in turns), reply)


def _text(turn: dict[str, object], place: str) -> str:
    content = turn.get("content") or turn.get("value")
    parts = content if isinstance(content, list) else [content]
    if any(isinstance(part, dict) and part.get("text") is None for part in parts):
        raise InputError(f"{place}: a message has a part that is not text; remove the row")
    texts = [part["text"] if isinstance(part, dict) else part for part in parts]
    return "\n".join(filter(None, map(cell_text, [*texts, turn.get("tool_calls") or None]))).strip()
