"""The sandbox inside the executor's own pod: no root, no user namespaces, a read-only root."""

import json

import pytest

from tests.support.control_plane import wait_until
from tests.support.kubelet import kubelet
from tests.support.release import Release

pytestmark = pytest.mark.cluster

PROGRAM = """
import asyncio, json, os, pathlib, subprocess, sys
from massloop.domain.settings import SandboxSettings
from massloop.errors import FatalError
from massloop.adapters.sandbox.host import sandbox_kind
from massloop.adapters.sandbox.open import open_sandbox
from massloop.adapters.sandbox.port import Command

home = pathlib.Path(os.environ["MASSLOOP_HOME"])
(home / "workspace").mkdir(parents=True)
(home / "cached").write_text("planted")

def confined(script, **settings):
    sandbox = open_sandbox(SandboxSettings(**settings), [home])
    try:
        return asyncio.run(sandbox.run(Command(script, home / "workspace", 120))).output
    except FatalError as error:
        return str(error)

reads = json.loads(sys.argv[1])
print(json.dumps({
    "kind": sandbox_kind(SandboxSettings()),
    "user": os.getuid(),
    "root": os.access("/", os.W_OK),
    "works": confined("echo 'print(6 * 7)' > a; chmod +x a; cp a $TMPDIR; python $TMPDIR/a"),
    "outside": [subprocess.getoutput(script) for script in reads],
    "inside": [confined(script) for script in reads],
    "asked": [confined(reads[0], kind="none"), confined(reads[0], readable=["/etc/massloop"])],
}))
"""
READS = [
    "cat /etc/massloop/keys/executor.key",
    "cat /etc/massloop/kafka-ca/..data/ca.crt",
    "cat /var/lib/massloop/home/cached",
    "env",
    "cat /proc/[0-9]*/environ",
]
SECRETS = {
    "massloop-keys-executor": ["executor.key"],
    "events-cluster-ca-cert": ["ca.crt"],
    "massloop-writer": ["password"],
    "massloop-model": ["OPENAI_API_KEY"],
    "s3-artifacts": ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"],
}


def test_a_models_code_runs_in_the_pod_and_finds_none_of_its_credentials(plane):
    namespace = plane.namespace()
    release = Release("production", namespace=namespace)
    pod = release.pods["executor"]
    pod["metadata"]["name"], pod["spec"]["restartPolicy"] = "executor", "Never"
    (container,) = pod["spec"]["containers"]
    container.update(command=["python", "-c", PROGRAM], args=[json.dumps(READS)])
    secrets = [
        {"kind": "Secret", "metadata": {"name": name}, "stringData": dict.fromkeys(keys, "planted")}
        for name, keys in SECRETS.items()
    ]
    objects = [release.all("ServiceAccount")["executor"], *secrets, {"kind": "Pod", **pod}]
    with kubelet(plane, namespace=namespace) as node:
        plane.apply(namespace, *({"apiVersion": "v1", **one} for one in objects))
        wait_until(lambda: plane.pods(namespace, fields="status.phase=Succeeded"), node.logs)
        found = json.loads(node.logs("executor"))

    assert (found["kind"], found["user"], found["root"]) == ("landlock", 10001, False)
    assert found["works"] == "42\n"
    assert ["planted" in output for output in found["outside"]] == [True] * len(READS)
    assert ["planted" in output for output in found["inside"]] == [False] * len(READS)
    assert ["this server does not allow" in output for output in found["asked"]] == [True, True]
