import pytest


@pytest.mark.parametrize("words", [("all", "--set", "seed=1"), ("model", "--slots", "2")])
def test_a_flag_that_would_be_ignored_is_refused(cli, words):
    assert f"{words[1]} does not apply to" in cli("serve", *words, status=2).stderr
