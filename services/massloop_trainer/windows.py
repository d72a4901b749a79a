"""Turns a conversation into token sequences, and cuts those into the windows that are trained on.

Templates seldom mark what the assistant wrote. So each supervised turn is taken as the model met
it: the prompt that it was served, then what it sampled. Turns share a sequence for as long as each
prompt goes on from the text before it. When a template rewrites the past, as by dropping earlier
reasoning, a new sequence begins.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

from massloop.adapters.models.template import Tokenizer, encode
from massloop.domain.conversation import Conversation, Message
from massloop.errors import FatalError

Span = tuple[int, int]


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
    tokenizer: Tokenizer, conversation: Conversation, *, use_sampled: bool
) -> Iterator[TokenSequence]:
    messages = [turn.message for turn in conversation.turns]

    def upto(end: int, *, generation_prompt: bool) -> list[int]:
        tools = conversation.tools
        return encode(tokenizer, messages[:end], tools, generation_prompt=generation_prompt)

    opening = next(n for n, message in enumerate(messages) if message.role == "user") + 1
    head = upto(opening, generation_prompt=False)
    sequence = None
    served: list[int] = []
    for number, turn in enumerate(conversation.turns):
        if not turn.supervised:
            continue
        prompt = upto(number, generation_prompt=True)
        if use_sampled and turn.sample and turn.sample.token_ids:
            target = list(turn.sample.token_ids)
            if max(target) >= len(tokenizer) or not _spells(tokenizer, target, turn.message):
                raise FatalError(
                    f"the tokenizer of {tokenizer.name_or_path} does not read the tokens that "
                    f"{turn.sample.model} sampled. Set model.base to the weights that are served."
                )
        else:
            rendered = upto(number + 1, generation_prompt=False)
            target = _continuation(tokenizer, prompt, rendered) or []
            while target and _text(tokenizer, target[-1:]).isspace():
                target.pop()  # The template writes what follows the end of a turn.
            if not target or not _spells(tokenizer, target, turn.message):
                raise FatalError(
                    f"the chat template of {tokenizer.name_or_path} does not show an assistant's "
                    "turn after the prompt for it, so no token can be supervised. Use a server "
                    "that returns token ids, or a model with another template."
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
