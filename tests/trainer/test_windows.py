from hypothesis import given, settings
from hypothesis import strategies as st

from massloop_trainer.windows import TokenSequence, cut


def sequence_of(head, turns):
    """Each token is its own position."""
    spans, end = [], head
    for masked, supervised in turns:
        spans.append((end + masked, end + masked + supervised))
        end = spans[-1][1]
    return TokenSequence(list(range(end)), spans, head)


def supervised_in(part):
    return [token for a, b in part.supervised for token in part.token_ids[a:b]]


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    head=st.integers(1, 150),
    turns=st.lists(st.tuples(st.integers(1, 200), st.integers(1, 200)), min_size=1, max_size=6),
    size=st.integers(64, 400),
    overlap=st.integers(0, 63),
)
def test_windows_supervise_each_token_exactly_once(head, turns, size, overlap):
    sequence = sequence_of(head, turns)
    windows = list(cut(sequence, size, overlap))

    assert [t for window in windows for t in supervised_in(window)] == supervised_in(sequence)
    kept = min(head, size - size // 4)
    seen = set()
    for window in windows:
        tokens = window.token_ids
        assert len(tokens) <= size
        assert tokens[:kept] == list(range(kept))
        assert all(a > 0 and tokens[a - 1] == tokens[a] - 1 for a, _ in window.supervised)
        assert len(seen & set(tokens[kept:])) <= max(overlap, 1)
        seen |= set(tokens)


def test_a_conversation_that_fits_is_one_window():
    sequence = sequence_of(60, [(1, 1), (1, 1)])
    (window,) = cut(sequence, 64, 8)
    assert (window.token_ids, window.supervised) == (sequence.token_ids, sequence.supervised)


def test_a_later_window_repeats_the_head_and_masks_the_overlap():
    first, second = cut(sequence_of(10, [(2, 78)]), 64, 8)
    assert first.token_ids == list(range(64))
    assert second.token_ids == [*range(10), *range(56, 90)]
    assert supervised_in(second) == list(range(64, 90))


def test_a_turn_after_a_long_prompt_gets_a_full_window_of_context():
    (window,) = cut(sequence_of(10, [(500, 5)]), 64, 8)
    assert window.token_ids == [*range(10), *range(461, 515)]
