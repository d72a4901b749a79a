"""Follows the Kubernetes section of docs/deploying.md on the test cluster."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from tests.support.control_plane import wait_until
from tests.support.release import ROOT

PATIENCE = 600


class Guide:
    """Runs the page's commands on a machine that can reach the cluster and nothing else."""

    def __init__(self, node, folder):
        text = (ROOT / "docs/deploying.md").read_text().replace("\\\n", "")
        text = text.split("\n## Kubernetes\n")[1].split("\n## ")[0]
        script = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
        self.lines = [line for line in script.splitlines() if line]
        self.node, self.folder, self.server = node, folder, None
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(folder),
            **node.plane.environment,
        }
        folder.mkdir()
        for name in ("charts", "deploy"):
            (folder / name).symlink_to(ROOT / name)

    def take(self, start):
        (line,) = (line for line in self.lines if line.startswith(start))
        self.lines.remove(line)
        return line

    @contextmanager
    def running(self, line):
        command = ["sh", "-c", line.replace("127.0.0.1:7410", str(self.server))]
        output = self.folder / f"output-{os.urandom(4).hex()}"
        with output.open("w") as file:
            process = subprocess.Popen(
                self.node.outside(command),
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )
        process.output = output.read_text
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def run(self, line):
        with self.running(line) as process:
            return self.finish(process)

    def finish(self, process):
        self.until(lambda: process.poll() is not None, process)
        assert process.returncode == 0, process.output() + self.node.logs()
        return process.output()

    def until(self, condition, process):
        """Fails at once if the process ends first, or a pod keeps crashing."""

        def report():
            return process.output() + self.node.logs()

        def holds():
            ended, found = process.poll() is not None, condition()
            starts = [c.starts for pod in list(self.node.pods.values()) for c in pod.containers]
            assert max(starts, default=0) < 4, report()
            assert found or not ended, report()
            return found

        return wait_until(holds, report, PATIENCE)

    def json(self, command):
        lines = self.run(f"massloop {command} --json --server 127.0.0.1:7410")
        return [*map(json.loads, lines.splitlines())] if "events" in command else json.loads(lines)


def stand_ins(node, programs):
    """For the programs that cannot be installed here, and for a pod's own loopback."""

    def kafka(command, _):
        if command[0].endswith("kafka-storage.sh"):
            return ["true"]
        broker = Path(find_spec("noida_db").origin).with_name("noida-db")
        start = f"{broker} start --only kafka --kafka-port 9092 --data-dir /data/kafka"
        return ["sh", "-c", f"exec {start} --host $(hostname -i)"]

    def seaweed(command, _):
        own = node.network.new_address()
        return [word.replace("127.0.0.1", own) for word in command]

    def model_server(command, variables):
        variables["PATH"] = f"{programs}:{variables['PATH']}"
        return command

    return {"apache/kafka": kafka, "chrislusf/seaweedfs": seaweed, "massloop-vllm": model_server}
