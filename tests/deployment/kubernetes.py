"""Helm, and a real API server with nothing behind it."""

import json
import secrets
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.command import wait_until
from tests.services import free_port, program, serving

CHART = Path(__file__).parents[2] / "helm" / "convoy"
EXAMPLES = {"defaults": [], **{file.stem: ["-f", str(file)] for file in sorted(CHART.glob("examples/*.yaml"))}}


def call(name, *arguments, given=None):
    done = subprocess.run([program(name), *map(str, arguments)], input=given, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def objects_in(text):
    return [each for each in yaml.safe_load_all(text) if each]


def render(*options, values=None, release="convoy"):
    return objects_in(call("helm", "template", release, CHART, *options, "-f", "-", given=yaml.safe_dump(values or {})))


def pod_templates(objects):
    """By component, or by a Ray worker group's name."""
    templates = {}
    for each in objects:
        spec = each.get("spec", {})
        if each["kind"] == "RayCluster":
            templates["head"] = spec["headGroupSpec"]["template"]
            templates |= {group["groupName"]: group["template"] for group in spec["workerGroupSpecs"]}
        elif each["kind"] == "Pod" or "template" in spec:
            templates[each["metadata"]["labels"]["app.kubernetes.io/component"]] = spec.get("template", each)
    return templates


@dataclass(frozen=True)
class Namespace:
    name: str
    folder: Path
    port: int

    def kubectl(self, *arguments, given=None):
        options = ["--kubeconfig", self.folder / "config", "--cache-dir", self.folder / "cache", "-n", self.name]
        return call("kubectl", *options, *arguments, given=given and json.dumps(given))

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def helm(self, *arguments, values=None):
        options = ["--kubeconfig", self.folder / "config", "-n", self.name, *(["-f", "-"] if values else [])]
        return call("helm", *arguments, *options, given=values and yaml.safe_dump(values))

    def installed(self):
        return objects_in(self.helm("get", "manifest", "convoy") + self.helm("get", "hooks", "convoy"))

    def another(self):
        """A new one that admits only what the `restricted` level does."""
        other = Namespace(f"lab-{secrets.token_hex(3)}", self.folder, self.port)
        metadata = {"name": other.name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        self.kubectl("create", "-f", "-", given={"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        return other


@contextmanager
def api_server(folder, definitions):
    port, client_port, peer_port, token = free_port(), free_port(), free_port(), secrets.token_hex(16)
    store, peers = f"http://127.0.0.1:{client_port}", f"http://127.0.0.1:{peer_port}"
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    (folder / "key").write_bytes(ec.generate_private_key(ec.SECP256R1()).private_bytes(*form))
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": f"{folder}/apiserver.crt"}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "config").touch(mode=0o600)
    (folder / "config").write_text(yaml.safe_dump(config))
    etcd = [
        *(
            program("etcd"),
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
        ),
        *(
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        ),
    ]
    server = [
        *(program("kube-apiserver"), f"--etcd-servers={store}", f"--secure-port={port}", f"--cert-dir={folder}"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
        *(f"--token-auth-file={folder}/tokens", "--authorization-mode=RBAC", "--service-cluster-ip-range=10.0.0.0/16"),
        *(f"--service-account-{name}-file={folder}/key" for name in ("key", "signing-key")),
        "--service-account-issuer=https://127.0.0.1",
    ]
    default = Namespace("default", folder, port)

    def answers(*arguments):
        with suppress(RuntimeError):
            default.kubectl(*arguments)
            return True

    with serving(etcd, client_port), serving(server, port):
        wait_until(lambda: answers("get", "--raw", "/readyz"))
        default.kubectl("apply", "--server-side", "-f", definitions)
        wait_until(lambda: answers("get", "rayclusters"))
        yield default
