from benchmarks import abilities
from massloop_trainer.retention.prompts import prompts
from massloop_trainer.retention.questions import QUESTIONS, is_right


def test_rehearsal_the_probe_and_the_benchmark_share_no_question():
    rehearsed = prompts(10**6, seed=0)
    everything = [text.lower() for text in (*rehearsed, *QUESTIONS, *abilities.QUESTIONS)]
    assert len(set(everything)) == len(everything)
    assert min(len(QUESTIONS), len(abilities.QUESTIONS)) >= 200
    assert not [question for question, answer in QUESTIONS.items() if is_right(question, answer)]
