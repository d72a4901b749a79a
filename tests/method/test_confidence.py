from massloop.method.selection.confidence import Row, least_sure


def rows(choice, *confidences):
    return [Row(f"{choice}-{place}", each, choice) for place, each in enumerate(confidences)]


def test_each_answer_keeps_its_own_surest_rows():
    found = [*rows(1, 0.96, 0.99, 0.97, 0.98), *rows(2, 0.5, 0.6), *rows(3, 0.1)]
    assert least_sure(found, 0.5) == least_sure(found[::-1], 0.5) == ["1-0", "1-2", "2-0"]
    assert least_sure(found, 1) == []


def test_the_commonest_answer_cannot_crowd_out_the_rest():
    found = [*rows(1, *[0.9] * 96), *(rows(choice, 0.6)[0] for choice in range(2, 6))]
    assert len(found) - len(least_sure(found, 0.5)) == 20 + 4


def test_free_answers_are_dropped_only_for_less_agreement():
    assert least_sure(rows(0, 1, 1, 1, 0.5), 0.5) == ["0-3"]
    assert least_sure(rows(0, 0.5, 0.5, 0.5, 0.5), 0.5) == []
