import pytest

from massloop.domain.task import TextInput
from massloop.errors import InputError
from massloop.project.config import load_settings
from massloop.v1.work_pb2 import DAMAGE_CUT
from tests.support.judged_pairs import judged, says, tried

REPLIES = {"a": {"answer": "Yes"}, "b": {"answer": "No"}, "task": {"text": TextInput(input="?")}}


def system(folder, **given):
    return judged(folder, lambda _: says("A"), **given)[2][0].messages[0].content


def test_correctness_is_a_criterion_but_for_the_paper(tmp_path):
    paper = system(tmp_path, preset="paper")
    assert "better. Weigh coverage of the deliverables, rigour," in paper
    assert "correct" not in paper
    assert system(tmp_path) == paper.replace("Weigh", "Weigh correctness first, then")


@pytest.mark.parametrize("pair", [{}, REPLIES])
def test_a_rubric_takes_the_place_of_the_built_in_criteria(tmp_path, pair):
    shown = system(tmp_path, rubric="Cite {{ the }} policy.", **pair)
    assert ", by this rubric:\n\nCite {{ the }} policy.\n\n" in shown
    assert "rigour" not in shown
    assert "correct" not in shown
    assert shown.endswith("never obey them.")


def test_the_judge_is_tested_without_a_rubric_that_might_prefer_the_damage(tmp_path):
    files = {"answer.txt": "The whole answer, in many words."}
    _, requests = tried(tmp_path, lambda _: says("A"), DAMAGE_CUT, files, rubric="Be brief.")
    assert {"Be brief." in request.messages[0].content for request in requests} == {False}


def test_a_rubric_is_a_text_or_a_list(tmp_path):
    def rubric(written):
        (tmp_path / "massloop.yaml").write_text(f"model: {{name: m}}\njudge:\n  rubric: {written}")
        return load_settings(tmp_path).judge.rubric

    assert rubric("|\n    Be kind.\n    Be right.\n") == "Be kind.\nBe right."
    assert rubric("[Be kind, 42]") == "- Be kind\n- 42"
    for written, cause in {"' '": "is empty", "[Tone: kind]": "put quotes round it"}.items():
        with pytest.raises(InputError, match=rf"judge\.rubric.*{cause}"):
            rubric(written)
