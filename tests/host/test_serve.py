import pytest

from tests.support.project import Cli


@pytest.mark.parametrize("words", [("all", "--set", "seed=1"), ("model", "--slots", "2")])
def test_a_flag_that_would_be_ignored_is_refused(tmp_path, words):
    assert f"{words[1]} does not apply to" in Cli(tmp_path)("serve", *words, status=2).stderr
