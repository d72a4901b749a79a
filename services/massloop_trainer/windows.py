"""Turns a conversation into token sequences, and cuts those into the windows that are trained on.

Templates seldom mark what the assistant wrote. So each supervised turn is the prompt that it was
served, then the turn as the template writes it, which is also how later prompts show it. Turns
share a sequence for as long as each prompt goes on from the text before it. When a template
rewrites the past, as by dropping earlier reasoning, a new sequence begins.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from jinja2 import TemplateError

from massloop.adapters.models.reply_form import EMPTY_REASONING, Template
from massloop.adapters.models.template import (
    SAMPLE_CALL,
    SAMPLE_QUESTION,
    Tokenizer,
    control_tokens,
    encode,
)
from massloop.domain.conversation import Conversation, Message, Sample, Tool
from massloop.domain.documents import JsonObject
from massloop.errors import FatalError

Span = tuple[int, int]

_SAMPLE_EXCHANGE = (
    SAMPLE_QUESTION,
    Message(role="assistant", tool_calls=(SAMPLE_CALL,)),
    Message(role="tool", content="sample_result", tool_call_id=SAMPLE_CALL.id),
)


@dataclass(frozen=True)
class TokenSequence:
    token_ids: list[int]
    supervised: list[Span]
    """The ranges that carry loss: in order, none empty, and none inside the head."""
    head: int
    """How many tokens hold the system message and the first user message."""


def cut(
    sequence: TokenSequence, window_tokens: int, overlap_tokens: int
) -> Iterator[TokenSequence]:
    """Each window is the head, masked context, and tokens that no earlier window supervised."""
    # A head that filled the window would leave nothing to learn from.
    head = min(sequence.head, window_tokens - window_tokens // 4)
    room = window_tokens - head
    # One token at least, or the first target would be predicted from the head's last token.
    overlap = max(1, min(overlap_tokens, room // 2))
    pending = sequence.supervised
    end = 0
    while pending:
        first, last = pending[0]
        begin = max(head, end - overlap, min(first - overlap, last - room))
        taken = [(a, min(b, begin + room)) for a, b in pending if a < begin + room]
        end = taken[-1][1]
        pending = [(max(a, end), b) for a, b in pending if b > end]
        gap = begin - head
        yield TokenSequence(
            token_ids=sequence.token_ids[:head] + sequence.token_ids[begin:end],
            supervised=[(a - gap, b - gap) for a, b in taken],
            head=head,
        )


def sequences_of(
    tokenizer: Tokenizer,
    conversation: Conversation,
    *,
    use_sampled: bool,
    options: JsonObject | None = None,
) -> Iterator[TokenSequence]:
    """`options` are the variables that the server gives the template."""
    messages = [turn.message for turn in conversation.turns]
    writer = _Writer(tokenizer, conversation.tools, options or {})
    opening = next(n for n, message in enumerate(messages) if message.role == "user") + 1
    head = writer.encode(messages[:opening])
    sequence = None
    served: list[int] = []
    for number, turn in enumerate(conversation.turns):
        if not turn.supervised:
            continue
        prompt = writer.encode(messages[:number], generation_prompt=True)
        sample = turn.sample if use_sampled else None
        target = writer.target(
            turn.message, sample, after_a_tool=messages[number - 1].role == "tool"
        )
        between = _continuation(tokenizer, served, prompt) if sequence else None
        if sequence is None or between is None:
            if sequence:
                yield sequence
            sequence, between = TokenSequence([], [], head=shared_length(head, prompt)), prompt
        begin = len(sequence.token_ids) + len(between)
        sequence.token_ids.extend(between + target)
        sequence.supervised.append((begin, begin + len(target)))
        served = prompt + target
    if sequence:
        yield sequence


@dataclass(frozen=True)
class _Writer:
    tokenizer: Tokenizer
    tools: Sequence[Tool]
    options: JsonObject

    def encode(self, messages: Sequence[Message], generation_prompt: bool = False) -> list[int]:
        try:
            return encode(
                self.tokenizer,
                messages,
                self.tools,
                generation_prompt=generation_prompt,
                options=self.options,
            )
        except TemplateError as error:
            raise FatalError(
                f"the chat template of {self.tokenizer.name_or_path} refuses a conversation that "
                f"was chosen for training: {error}"
            ) from None

    def target(self, message: Message, sample: Sample | None, *, after_a_tool: bool) -> list[int]:
        """The sampled tokens if they spell the template's form of the turn, or else that form."""
        tokenizer, sampled = self.tokenizer, list(sample.token_ids or ()) if sample else []
        if (
            sample
            and sampled
            and (max(sampled) >= len(tokenizer) or not _spells(tokenizer, sampled, message))
        ):
            raise FatalError(
                f"the tokenizer of {tokenizer.name_or_path} does not read the tokens that "
                f"{sample.model} sampled. Set model.base to the weights that are served."
            )
        # What comes earlier does not change a last turn, and would take long to tokenize.
        before = _SAMPLE_EXCHANGE if after_a_tool else _SAMPLE_EXCHANGE[:1]
        written = self._written(before, message)
        if sampled:
            # Some templates have no place for reasoning, though the model must write it first.
            lost = _unspaced(message.reasoning) not in _unspaced(_text(tokenizer, written))
            # One that was cut off must not be taught as if it had ended.
            alike = self._alike(sampled, written) or self._alike(sampled, written[:-1])
            return sampled if alike or lost or not written else written
        # The prompt may have closed the reasoning, or end otherwise than its finished turn begins.
        written = written or self._written(before, message.model_copy(update={"reasoning": ""}))
        written = written or self._written(before[:1], message)
        if not written:
            raise FatalError(
                f"the chat template of {tokenizer.name_or_path} does not show an assistant's "
                "turn after the prompt for it, so no token can be supervised. Use a server "
                "that returns token ids, or a model with another template."
            )
        return written

    def _written(self, before: Sequence[Message], message: Message) -> list[int]:
        """Up to the token at which a server stops. Empty if the template does not show the turn."""
        tokenizer, prompt = self.tokenizer, self.encode(before, generation_prompt=True)
        whole = self.encode([*before, message])
        turn = _continuation(tokenizer, prompt, whole)
        if turn is None and not message.reasoning:
            # Gemma 4's prompt may end with empty reasoning, which its finished turn does not have.
            shared = shared_length(prompt, whole)
            tags = self._tags([prompt[shared], prompt[-1]]) if shared < len(prompt) - 1 else []
            turn = whole[shared:] if len(tags) == 2 else None
        turn = turn or []
        if not message.reasoning and not self._thinks:
            # Some templates of models that never reason give their last turn the tags all the same.
            empty = EMPTY_REASONING.match(_text(tokenizer, turn))
            tags = tokenizer.encode(empty[0], add_special_tokens=False) if empty else []
            turn = _continuation(tokenizer, tags, turn) or turn
        while turn and _text(tokenizer, turn[-1:]).isspace():
            turn.pop()  # The template writes what follows the end of a turn.
        if not turn or not _spells(tokenizer, turn, message):
            return []
        return turn + self._stops[bool(message.tool_calls)]

    @cached_property
    def _thinks(self) -> bool:
        return Template(self.tokenizer.chat_template).thinks(self.options)

    @cached_property
    def _stops(self) -> tuple[list[int], list[int]]:
        """After text, and after calls. GLM has no token that ends a turn, and writes the next's."""
        question, call, result = _SAMPLE_EXCHANGE
        answer = Message(role="assistant", content=question.content)
        ended = _text(self.tokenizer, self.encode([question, answer]))
        if not ended.rstrip().endswith(answer.content):
            return [], []
        after_text = self._tags(self.encode([question, answer, question]))[-1:]
        called = len(self.encode([question, call]))
        return after_text, self._tags(self.encode([question, call, result])[called:])[:1]

    def _alike(self, one: list[int], other: list[int]) -> bool:
        """A tag that is spelt out in pieces reads the same, and is not the same to a model."""
        same_text = _text(self.tokenizer, one) == _text(self.tokenizer, other)
        return same_text and self._tags(one) == self._tags(other)

    def _tags(self, token_ids: list[int]) -> list[int]:
        return [token for token in token_ids if token in self._controls]

    @cached_property
    def _controls(self) -> set[int]:
        return set(control_tokens(self.tokenizer).values())


def _unspaced(text: str) -> str:
    return "".join(text.split())


def _continuation(tokenizer: Tokenizer, start: list[int], whole: list[int]) -> list[int] | None:
    """The tokens to put after `start` for it to read as `whole`, if there are any such."""
    shared = shared_length(start, whole)
    if shared == len(start):
        return whole[shared:]
    # The same text can be other tokens. Decoding begins early, as it may drop a leading space.
    start, whole = start[max(shared - 1, 0) :], whole[max(shared - 1, 0) :]
    known = _text(tokenizer, start)
    end = bisect_left(range(len(whole)), len(known), key=lambda n: len(_text(tokenizer, whole[:n])))
    straddling = _text(tokenizer, whole[:end])[len(known) :]
    rest: list[int] = tokenizer.encode(straddling, add_special_tokens=False) + whole[end:]
    return rest if _text(tokenizer, start + rest) == _text(tokenizer, whole) else None


def _spells(tokenizer: Tokenizer, target: list[int], message: Message) -> bool:
    """Whether the tokens are this message's. Servers tidy what they parse, so a word must do."""
    text = _text(tokenizer, target)
    words = [call.name for call in message.tool_calls] or message.content.split()[:1]
    return all(word in text for word in words)


def shared_length(one: list[int], other: list[int]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _text(tokenizer: Tokenizer, token_ids: list[int]) -> str:
    text: str = tokenizer.decode(token_ids, clean_up_tokenization_spaces=False)
    return text
