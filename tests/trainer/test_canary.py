import pytest

from massloop.adapters.models.port import Token
from massloop_trainer.canary import shift

YES = Token("yes", -0.5, {"yes": -0.5, "no": -1.0})


@pytest.mark.parametrize(
    ("child", "expected"),
    [
        ((YES, YES), 0),
        ((YES, Token("yes", -0.1, {"yes": -0.1, "no": -3.0})), 0.6),
        ((Token("no", -0.5, {"no": -0.5, "yes": -1.0}), Token("way", -9.0)), 0.5),
        ((Token("so", -0.5, {"so": -0.5, "no": -1.0}),), 0.333333),
    ],
    ids=["same", "surer", "another text", "an unlisted token"],
)
def test_shift_compares_the_places_that_follow_the_same_text(child, expected):
    assert shift((YES, YES), child) == expected
