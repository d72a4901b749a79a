import pytest

from massloop.errors import InputError
from massloop_trainer.cluster.api import Cluster
from massloop_trainer.cluster.template import Template

JOB = """\
apiVersion: batch/v1
kind: Job
metadata:
  name: train  # a prefix
  namespace: loop
  labels:
spec:
  ttlSecondsAfterFinished: 5
  template:
    metadata: {labels: {team: a}}
    spec:
      containers:
        - {name: proxy, image: proxy}
        - name: trainer
          image: massloop
          env: [{name: MASSLOOP_LOG_FORMAT, value: json}]
"""


def template(folder, text, encoding="utf-8"):
    (folder / "job.yaml").write_text(text, encoding=encoding)
    return Template(folder / "job.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_operators_fields_stay_beside_the_trainers(tmp_path, encoding):
    job = template(tmp_path, JOB.replace("\n", "\r\n"), encoding).manifest("0a", "run", "g1/x")
    pod = job["spec"]["template"]
    assert (job["metadata"]["name"], job["spec"]["ttlSecondsAfterFinished"]) == ("train-0a", 5)
    assert pod["metadata"]["labels"] == {"team": "a", "massloop.io/training": "train-0a"}
    assert [container.get("args") for container in pod["spec"]["containers"]] == [
        None,
        ["train-0a"],
    ]


def test_a_pod_is_told_how_many_gpus_it_was_given(tmp_path):
    text = JOB + "          resources: {limits: {nvidia.com/gpu: 4, memory: 1Gi}}\n"
    container = template(tmp_path, text).manifest("0a", "", "")["spec"]["template"]["spec"]
    assert {"name": "MASSLOOP_TRAINING_GPUS", "value": "4"} in container["containers"][1]["env"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (JOB, "", "must be a batch/v1 Job"),
        ("kind: Job", "kind: [Job", "is not YAML, at line"),
        ("kind: Job", "kind: Pod", "must be a batch/v1 Job"),
        ("name: trainer", "name: main", "container named trainer"),
        ("  namespace: loop\n", "", "metadata.namespace"),
        ("namespace: loop", "namespace: ../x", "metadata.namespace of at most"),
        ("name: train ", f"name: {'a' * 47} ", "metadata.name of at most 46"),
        ("LOG_FORMAT", "KEYS", "sets MASSLOOP_KEYS"),
        ("LOG_FORMAT", "KAFKA_PASSWORD", "sets MASSLOOP_KAFKA_PASSWORD"),
        ("LOG_FORMAT", "TRAINING_PROCESSES", "give the number of processes"),
    ],
    ids=range(10),
)
def test_a_bad_template_is_refused_with_its_fault(tmp_path, old, new, words):
    with pytest.raises(InputError, match=words):
        template(tmp_path, JOB.replace(old, new))


@pytest.mark.parametrize("text", [None, "", "token: [planted", "[1]"])
def test_without_a_cluster_no_server_is_guessed(tmp_path, monkeypatch, text):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    if text is not None:
        (tmp_path / "config").write_text(text)
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    with pytest.raises(InputError, match="set KUBECONFIG") as caught:
        Cluster("loop")
    assert "planted" not in str(caught.value)
