"""A real kube-apiserver on a real etcd. It has no kubelet and no controllers."""

import subprocess
from pathlib import Path
from typing import Any, Self

import requests

from certificates import Authority
from harness import ROOT, lasting_address, web
from rig import eventually

TOOLS = ROOT / "target" / "kubernetes"
ADMIN_TOKEN = "the-administrators-token"


class Cluster:
    def __init__(self, directory: Path, checks_accounts: bool = False) -> None:
        """With `checks_accounts`, a pod needs its service account, which nothing here creates."""
        directory.mkdir()
        self.directory = directory
        self.address = lasting_address()
        self.authority = Authority(directory)
        certificate, key = self.authority.issue("apiserver", "/CN=apiserver")
        signing = directory / "signing.key"
        tokens = directory / "tokens.csv"
        subprocess.run(["openssl", "genrsa", "-out", signing, "2048"], check=True, capture_output=True)
        tokens.write_text(f"{ADMIN_TOKEN},admin,1,system:masters\n")
        clients = f"http://{lasting_address()}"
        peers = f"http://{lasting_address()}"
        etcd = {"data-dir": directory / "etcd", "listen-client-urls": clients, "advertise-client-urls": clients}
        apiserver = {
            "etcd-servers": clients,
            "secure-port": self.address.split(":")[1],
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "tls-cert-file": certificate,
            "tls-private-key-file": key,
            "token-auth-file": tokens,
            "authorization-mode": "RBAC",
            "service-account-key-file": signing,
            "service-account-signing-key-file": signing,
            "service-account-issuer": "tests",
            "service-cluster-ip-range": "10.96.0.0/16",
            "disable-admission-plugins": "TaintNodesByCondition" + ("" if checks_accounts else ",ServiceAccount"),
        }
        self._processes = [
            self._start("etcd", {**etcd, "listen-peer-urls": peers}),
            self._start("kube-apiserver", apiserver),
        ]
        self._apiserver = apiserver
        try:
            eventually(self._is_ready, "kube-apiserver", 180)
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
            process.wait()

    def restart(self) -> None:
        """The API server forgets its history of changes, so no watch can resume."""
        self._processes[1].kill()
        self._processes[1].wait()
        self._processes[1] = self._start("kube-apiserver", self._apiserver)
        eventually(self._is_ready, "kube-apiserver", 180)

    def _start(self, program: str, flags: dict[str, Any]) -> subprocess.Popen[bytes]:
        with (self.directory / f"{program}.log").open("a") as log:
            words = [f"--{name}={value}" for name, value in flags.items()]
            return subprocess.Popen([TOOLS / program, *words], stdout=log, stderr=log)

    def _is_ready(self) -> bool:
        assert all(each.poll() is None for each in self._processes), f"see the logs in {self.directory}"
        try:
            return self.call("GET", "/readyz").ok and self.call("GET", "/api/v1/namespaces/default").ok
        except requests.ConnectionError:
            return False

    def call(self, verb: str, path: str, body: Any = None, **headers: str) -> requests.Response:
        headers["Authorization"] = f"Bearer {ADMIN_TOKEN}"
        trusted = str(self.authority.certificate)
        return web().request(
            verb, f"https://{self.address}{path}", json=body, headers=headers, verify=trusted, timeout=60
        )

    def kubectl(self, *words: str | Path, text: str = "") -> str:
        access = [f"--server=https://{self.address}", f"--token={ADMIN_TOKEN}", "--kubeconfig=/dev/null"]
        access += [f"--certificate-authority={self.authority.certificate}", f"--cache-dir={self.directory}"]
        done = subprocess.run([TOOLS / "kubectl", *access, *words], input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()
