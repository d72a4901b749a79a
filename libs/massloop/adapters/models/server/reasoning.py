"""Taking reasoning out of a reply's text, for a server that has no parser for it."""

import json
import re

_MARKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
# Prompts ask for these too, as parts of an answer. Only JSON or a listed choice cannot have them.
_ALSO_PROSE = ("<thinking>", "<reasoning>")
_OPENER = re.compile(rf"\s*({'|'.join(map(re.escape, _MARKS))})")
# One that follows a space, or has a quote after it, is spoken of, and ends nothing.
_CLOSERS = {
    opener: re.compile(
        rf"""(?<! ){re.escape(closer)}(?![`'"])|{re.escape(closer)}(?=[\n{{]|```|\Z)"""
    )
    for opener, closer in _MARKS.items()
}
_HARMONY_ENDS = re.compile(r"(<\|end\|><\|start\|>assistant|<\|return\|>|<\|end\|>)\Z")


def split_reasoning(text: str, *, structured: bool) -> tuple[str, str]:
    """The reasoning and the answer. Reasoning that never ends leaves no answer."""
    thoughts, start = [], 0
    if not _OPENER.match(text) and (closed := _unopened(text)):
        thoughts, start = [text[: closed.start()]], closed.end()
    while (opened := _OPENER.match(text, start)) and (structured or opened[1] not in _ALSO_PROSE):
        closed = _CLOSERS[opened[1]].search(text, opened.end()) or re.compile(
            re.escape(_MARKS[opened[1]])
        ).search(text, opened.end())
        end, start = closed.span() if closed else (len(text), len(text))
        thoughts.append(_HARMONY_ENDS.sub("", text[opened.end() : end]))
    if not thoughts:
        return "", text
    return "\n".join(map(str.strip, thoughts)).strip(), _HARMONY_ENDS.sub("", text[start:]).lstrip()


def _unopened(text: str) -> re.Match[str] | None:
    """The end of reasoning that the prompt had begun, as many templates do."""
    for opener, closer in _CLOSERS.items():
        if opener not in _ALSO_PROSE and (closed := closer.search(text)):
            return None if opener in text[: closed.start()] or _is_json(text) else closed
    return None


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
