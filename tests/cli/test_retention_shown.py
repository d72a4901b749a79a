from massloop.v1.results_pb2 import AdapterTrained
from massloop_cli.printing.runs import print_run
from tests.support.world import World


def test_a_generation_shows_its_retention_only_if_it_was_measured(capsys):
    counts = {"questions": 280, "base": 177, "right": 175, "lost": 9, "gained": 7}
    trained = AdapterTrained(adapter="sha256:a", rank=8, shift=0.5, retention=counts)
    world = World(answer=lambda work: work.HasField("training") and trained, generations=1)
    status = world.finish().status

    assert status.generations[1].retention.model_dump() == counts
    print_run(status)
    assert "175 of 280 plain questions right, and the base model 177" in capsys.readouterr().out
    assert World(generations=1).finish().status.generations[1].retention is None
