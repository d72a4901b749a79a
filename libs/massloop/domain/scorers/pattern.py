"""`match: {pattern: REGEX}`."""

import regex
from pydantic import Field, field_validator

from massloop.domain.documents import Document
from massloop.domain.schemas import PATTERN_SECONDS, checked_pattern
from massloop.domain.scorers.auto import auto


class Pattern(Document):
    pattern: str = Field(min_length=1)
    """Finds the result in a reply: its last match, or that match's first group."""

    def __call__(self, reply: str, answer: str) -> bool:
        """The answer is cut in the same way, if the pattern is in it. Then as `auto`."""
        try:
            result = self._result(reply)
            return result is not None and auto(result, self._result(answer) or answer)
        except TimeoutError:
            return False

    def _result(self, text: str) -> str | None:
        found = list(regex.finditer(self.pattern, text, timeout=PATTERN_SECONDS))
        if not found:
            return None
        return next((group for group in found[-1].groups() if group is not None), found[-1][0])

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        return checked_pattern(pattern)
