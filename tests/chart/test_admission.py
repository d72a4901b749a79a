"""The chart against a real API server, scheduler and controllers. No pod runs."""

import copy
import json

import pytest
import yaml

from tests.support.control_plane import CPU_NODE, GPU_NODE, wait_until
from tests.support.release import CHART, PROFILES, SERVICES, Release

pytestmark = pytest.mark.cluster

OPERATORS = {
    "ScaledObject": "keda.sh/v1alpha1",
    "PodMonitor": "monitoring.coreos.com/v1",
    "PrometheusRule": "monitoring.coreos.com/v1",
}
EXTRAS = {
    "backup": {"schedule": "0 3 * * *", "url": "s3://backups/lab", "secret": "s3-backup"},
    "model": {"mergedBases": [{"digest": "sha256:" + "ab" * 32, "replicas": 1}]},
}


@pytest.fixture(scope="module", autouse=True)
def operators(plane):
    """Their kinds, with no schema and nothing behind them."""
    for kind, version in OPERATORS.items():
        (group, name), plural = version.split("/"), f"{kind.lower()}s"
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        served = {"name": name, "served": True, "storage": True}
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{**served, "schema": {"openAPIV3Schema": schema}}],
        }
        path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        plane.request("POST", path, {"metadata": {"name": f"{plural}.{group}"}, "spec": spec})
    plane.kubectl("wait", "--for=condition=established", "crd", "--all")


@pytest.fixture(scope="module")
def production(plane):
    release = Release("production", EXTRAS, namespace=plane.namespace("lab"))
    plane.kubectl("apply", "-f", "-", input=release.text)
    return release


@pytest.mark.parametrize("profile", PROFILES)
def test_the_api_server_accepts_each_values_file_and_its_pods_are_restricted(plane, profile):
    namespace = plane.namespace()
    plane.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/warn=restricted")
    release = Release(profile, EXTRAS, name="a.long-" + "x" * 46, namespace=namespace)
    (config,) = (c for c in release.all("ConfigMap").values() if "job.yaml" in c["data"])
    text = f"{release.text}\n---\n{config['data']['job.yaml']}"
    strict = "apply", "--dry-run=server", "--warnings-as-errors", "-f", "-"
    plane.kubectl(*strict, input=text)

    for good, bad in (("readOnlyRoot", "readonlyRoot"), ("RuntimeDefault", "Unconfined")):
        assert plane.kubectl(*strict, input=text.replace(good, bad), check=False).returncode


def test_helm_finds_nothing_to_fault(plane):
    values = CHART.parents[1] / "deploy/helm/dev.yaml"
    plane.helm("lint", "--strict", CHART, "-f", values, "--set", "trust.a=ssh-ed25519 AAAA")


def test_pods_are_admitted_and_only_those_that_need_a_gpu_go_to_the_pool(plane, production):
    plane.apply("lab", production.job)
    plane.kubectl("-n", "lab", "create", "job", "backup", "--from=cronjob/massloop-backup")
    replicas = [one["spec"].get("replicas", 1) for one in production.all("Deployment").values()]

    def placed():
        pods = [pod for pod in plane.pods("lab") if "nodeName" in pod["spec"]]
        return len(pods) == sum(replicas) + 2 and pods

    nodes = {CPU_NODE: set(), GPU_NODE: set()}
    for pod in wait_until(placed, lambda: plane.kubectl("-n", "lab", "get", "events").stdout):
        nodes[pod["spec"]["nodeName"]].add(pod["metadata"]["labels"]["app.kubernetes.io/component"])
    assert nodes == {CPU_NODE: {*SERVICES, "console", "backup"}, GPU_NODE: {"model", "training"}}


def test_only_the_trainer_has_a_token_and_it_can_only_run_jobs(plane, production):
    def rights(account, namespace="lab"):
        user = f"--as=system:serviceaccount:lab:{account}"
        lines = plane.kubectl("auth", "can-i", "--list", "-n", namespace, user).stdout.splitlines()
        return {" ".join(line.split()) for line in lines[1:]}

    anyone = rights("default")
    assert rights("massloop-trainer") - anyone == {
        "jobs.batch [] [] [create get delete]",
        "pods [] [] [list watch]",
        "events [] [] [list]",
    }
    assert rights("massloop-trainer", "default") == anyone
    (binding,) = production.all("RoleBinding").values()
    assert [subject["name"] for subject in binding["subjects"]] == ["massloop-trainer"]
    pods = production.pods.items()
    assert [name for name, pod in pods if pod["spec"]["automountServiceAccountToken"]] == [
        "trainer"
    ]


def test_the_trainer_cannot_use_a_job_to_reach_other_credentials(plane, production):
    kubeconfig = plane.kubeconfig_for("lab", "massloop-trainer")

    def refusal(change):
        job = copy.deepcopy(production.job)
        job["metadata"]["name"] = "trial"
        template = job["spec"]["template"]
        change(template, template["spec"], template["spec"]["containers"][0])
        create = "--kubeconfig", kubeconfig, "create", "--dry-run=server", "-f", "-"
        return plane.kubectl(*create, input=json.dumps(job), check=False).stderr

    keys = {"name": "stolen", "secret": {"secretName": "massloop-keys-authority"}}
    sealed = {"name": "X", "valueFrom": {"secretKeyRef": {"name": "s3-sealed", "key": "k"}}}
    whole = [{"secretRef": {"name": "s3-sealed"}}]
    wait_until(lambda: refusal(lambda _, pod, c: pod["volumes"].append(keys)), "the policy")
    assert refusal(lambda *_: None) == ""
    assert "may mount only" in refusal(lambda _, pod, c: pod["volumes"].append(keys))
    assert "may read only" in refusal(lambda _, pod, c: c["env"].append(sealed))
    assert "may read only" in refusal(lambda _, pod, c: c.update(envFrom=whole))
    assert "account" in refusal(lambda _, pod, c: pod.update(serviceAccountName="default"))
    assert "labels" in refusal(lambda template, *_: template["metadata"].update(labels={}))


def test_an_upgrade_keeps_the_secrets_that_the_chart_made(plane, tmp_path):
    namespace = plane.namespace()
    values = {"trust": {"a": "ssh-ed25519 AAAA"}, "model": {"server": "vllm", "name": "m"}}
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    files = "-f", CHART.parents[1] / "deploy/helm/dev.yaml", "-f", tmp_path / "values.yaml"

    def upgrade():
        plane.helm("upgrade", "--install", "massloop", CHART, "-n", namespace, *files)
        found = plane.request("GET", f"/api/v1/namespaces/{namespace}/secrets")["items"]
        return {s["metadata"]["name"]: s["data"] for s in found if "release" not in s["data"]}

    first = upgrade()
    assert len(first) == 5
    assert upgrade() == first
