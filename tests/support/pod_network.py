"""Addresses, Service names and Service proxies for the kubelet's stand-in, all on loopback."""

import contextlib
import ipaddress
import itertools
import os
import random
import select
import socket
import threading

HOSTS_BYTES = 32768


class Network:
    def __init__(self, folder):
        # A random block, since other tests on this machine may use the same ports.
        chance = random.SystemRandom()
        first = ipaddress.ip_address(f"127.{chance.randint(1, 254)}.{chance.randint(0, 250)}.1")
        self._addresses = (str(first + number) for number in itertools.count())
        self._lock = threading.RLock()
        self._services, self._cluster_ips, self._proxies, self._pods = {}, {}, {}, {}
        self._turn = itertools.count()
        self.folder = folder / "etc"
        self.folder.mkdir()
        # No name is ever asked of a real resolver: nothing listens at this one's address.
        (self.folder / "resolv.conf").write_text(f"nameserver {self.new_address()}\n")
        (self.folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        (self.folder / "host.conf").write_text("multi on\n")
        (self.folder / "hosts").touch()
        self._publish()

    def new_address(self):
        with self._lock:
            return next(self._addresses)

    def address(self, namespace, service):
        """Where a Service with a cluster IP answers, from the host too."""
        return self._cluster_ips[namespace, service]

    def on_pod(self, pod, running=True):
        """Call when a pod starts, ends, or becomes ready or unready."""
        with self._lock:
            self._pods[pod.address] = pod
            if not running:
                del self._pods[pod.address]
            self._publish()

    def on_service(self, service, gone):
        key, spec = (service["metadata"]["namespace"], service["metadata"]["name"]), service["spec"]
        if not spec.get("selector"):
            return
        with self._lock:
            self._services[key] = spec
            if gone:
                del self._services[key]
                self._close_proxy(key)
            elif spec.get("clusterIP") != "None" and key not in self._cluster_ips:
                self._cluster_ips[key] = self.new_address()
            self._publish()

    def close(self):
        for key in list(self._proxies):
            self._close_proxy(key)

    def _close_proxy(self, key):
        for listener in self._proxies.pop(key, []):
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()

    def _endpoints(self, key):
        with self._lock:
            spec = self._services.get(key)
            return [
                pod
                for pod in self._pods.values()
                if spec
                and pod.namespace == key[0]
                and spec["selector"].items() <= pod.manifest["metadata"].get("labels", {}).items()
                and (pod.ready or spec.get("publishNotReadyAddresses"))
            ]

    def _publish(self):
        lines = ["127.0.0.1 localhost"]
        lines += [f"{address} {pod.name}" for address, pod in self._pods.items()]
        for key in self._services:
            namespace, name = key
            suffixes = ("", f".{namespace}", f".{namespace}.svc", f".{namespace}.svc.cluster.local")
            names = " ".join(name + suffix for suffix in suffixes)
            if key in self._cluster_ips:
                lines.append(f"{self._cluster_ips[key]} {names}")
                # As with kube-proxy, a Service with no ready pod refuses connections.
                if not self._endpoints(key):
                    self._close_proxy(key)
                elif key not in self._proxies:
                    ports = self._services[key]["ports"]
                    self._proxies[key] = [self._listen(key, port) for port in ports]
            else:
                lines += [f"{pod.address} {names}" for pod in self._endpoints(key)]
        # In place and in one write, since containers have this very file mounted.
        with (self.folder / "hosts").open("r+b") as file:
            os.pwrite(file.fileno(), "\n".join(lines).encode().ljust(HOSTS_BYTES, b"\n"), 0)

    def _listen(self, key, port):
        listener = socket.create_server((self._cluster_ips[key], port["port"]))

        def accept():
            with contextlib.suppress(OSError):
                while True:
                    arguments = listener.accept()[0], key, port["targetPort"]
                    threading.Thread(target=self._relay, args=arguments, daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        return listener

    def _relay(self, client, key, target):
        with client, contextlib.suppress(OSError):
            if not (pods := self._endpoints(key)):
                return
            pod = pods[next(self._turn) % len(pods)]
            with socket.create_connection((pod.address, pod.port(target))) as server:
                other, poll = {client.fileno(): server, server.fileno(): client}, select.poll()
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    poll.register(end, select.POLLIN)
                while True:
                    for readable, _ in poll.poll():
                        if not (data := os.read(readable, 1 << 18)):
                            return
                        other[readable].sendall(data)
