"""A stand-in for the kubelet and the KubeRay operator, which runs a release's containers as local processes.

Commands, variables and probes are the manifests'. Only places are changed: a service's name becomes loopback, a port a
free one, and a mount a folder.
"""

import base64
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from convoy_platform.cluster.embedded import PRIVATE_RAY
from tests.command import wait_until
from tests.deployment.kubernetes import pod_templates
from tests.services import free_port, postgres_program

OF_SERVICES, OF_EACH_POD = (5432, 5000, 6379, 8265), (8400, 9400, 8080, 52365)
ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
RAY = """#!/bin/sh
[ "$1" = start ] && set -- "$@" --min-worker-port=0 --max-worker-port=0
exec python -P -m convoy_platform.cluster.loopback_node "$@"
"""
AUTOSCALER = """
import sys
from ray.autoscaler._private.kuberay import node_provider, run_autoscaler
node_provider.IN_CLUSTER_TOKEN_PATH, node_provider.IN_CLUSTER_CA_CERT_PATH = sys.argv[1:3]
run_autoscaler.run_kuberay_autoscaler(*sys.argv[3:])
"""


class Pod:
    def __init__(self, release, component, name):
        self.release, self.name, self.template = release, name, release.templates[component]
        self.spec, self.processes = self.template["spec"], []
        self.ports = release.ports | {port: free_port() for port in OF_EACH_POD}
        self.folder = release.folder / str(len(release.pods))  # short, for Ray's sockets
        self.folder.mkdir(mode=0o755)
        # PostgreSQL refuses to run as root.
        self.user = "nobody" if component == "postgresql" and os.geteuid() == 0 else None
        self.volumes = {volume["name"]: self._make(volume) for volume in self.spec.get("volumes", ())}
        self.main = self.spec["containers"][0]

    def _make(self, volume):
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        (folder := self.release.folder / claim if claim else self.folder / volume["name"]).mkdir(exist_ok=True)
        if self.user:
            shutil.chown(folder, self.user)
        if "projected" in volume:
            self._write_account(folder)
        return folder

    def _write_account(self, folder):
        namespace = self.release.namespace
        (folder / "token").write_text(namespace.kubectl("create", "token", self.spec["serviceAccountName"]).strip())
        (folder / "namespace").write_text(namespace.name)
        shutil.copy(namespace.folder / "apiserver.crt", folder / "ca.crt")

    def localize(self, text, container):
        mounts = {each["mountPath"]: self.volumes[each["name"]] for each in container.get("volumeMounts", ())}
        if self.spec["automountServiceAccountToken"]:
            mounts[ACCOUNT] = self.folder
        text = re.sub(rf"\b({'|'.join(map(str, self.ports))})\b", lambda port: str(self.ports[int(port[0])]), text)
        # Spelt so that Convoy does not take the head for its own machine, with whose home it could get by.
        text = re.sub(
            rf"\b({'|'.join(self.release.services)}):(?=\d)",
            "127.0.0.1:",
            text.replace("//convoy-head-svc:", "//127.1:"),
        )
        text = "127.0.0.1" if text == "*" else text.replace("0.0.0.0", "127.0.0.1")
        places = rf"(?<![\w/.:)-])({'|'.join(map(re.escape, mounts)) or '(?!)'})(?![\w-])"
        return re.sub(places, lambda place: str(mounts[place[0]]), text)

    def environment(self, container):
        variables = dict(self.release.image_environment)
        for source in container.get("envFrom", ()):
            variables |= self.release.secret(source["secretRef"]["name"])
        for each in container.get("env", ()):
            key = each.get("valueFrom", {}).get("secretKeyRef")
            value = self.release.secret(key["name"])[key["key"]] if key else self.localize(each["value"], container)
            variables[each["name"]] = value if key else _expand(value, variables)
        scratch = str(self.volumes.get("tmp", self.folder))
        return variables | {"TMPDIR": scratch, "RAY_TMPDIR": scratch, "RAY_CLOUD_INSTANCE_ID": self.name}

    def launch(self, container, command=None, **more):
        variables = self.environment(container) | more
        words = (self.localize(word, container) for word in container.get("command", []) + container.get("args", []))
        with (self.release.folder / f"{self.name}.log").open("ab") as log:
            process = subprocess.Popen(
                command or [_expand(word, variables) for word in words],
                env=variables,
                cwd=self.folder,
                user=self.user,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.processes.append(process)
        return process

    def start(self, **more):
        if self.spec["automountServiceAccountToken"]:
            self._write_account(self.folder)
        for container in self.spec.get("initContainers", ()):
            assert self.launch(container).wait() == 0, self.log
        self.process = self.launch(self.main, **more)
        return self

    def complete(self):
        assert self.process.wait() == 0, self.log

    def execute(self, *command, given=None):
        """As `kubectl exec` does."""
        options = {"env": self.environment(self.main), "cwd": self.folder, "user": self.user}
        done = subprocess.run(command, input=given, capture_output=True, **options)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
        return done.stdout

    def passes(self, probe):
        assert self.process.poll() is None, self.log
        with suppress(OSError, httpx.HTTPError, AssertionError):
            if get := probe.get("httpGet"):
                # The kubelet names the pod by its address.
                headers = {"Host": f"10.1.2.3:{get['port']}"} | {
                    h["name"]: h["value"] for h in get.get("httpHeaders", ())
                }
                return httpx.get(self.url(get["port"]) + get["path"], headers=headers, trust_env=False).is_success
            if "tcpSocket" in probe:
                socket.create_connection(("127.0.0.1", self.ports[probe["tcpSocket"]["port"]])).close()
            else:
                self.execute(*probe["exec"]["command"])
            return True
        return False

    def wait_until_ready(self):
        for kind in ("startup", "readiness", "liveness"):
            wait_until(lambda kind=kind: self.passes(self.main[f"{kind}Probe"]))
        return self

    def url(self, port):
        return f"http://127.0.0.1:{self.ports[port]}"

    @property
    def log(self):
        return (self.release.folder / f"{self.name}.log").read_text(errors="replace")[-2000:]

    def kill(self):
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        each.kill()
            process.wait()


def _expand(text, variables):
    return re.sub(r"\$\$|\$\((\w+)\)", lambda found: variables.get(found[1], found[0]) if found[1] else "$", text)


class Release:
    def __init__(self, namespace, folder):
        self.namespace, self.folder, self.pods, self._secrets = namespace, Path(folder), [], {}
        objects = namespace.installed()
        self.templates, self.ports = pod_templates(objects), {port: free_port() for port in OF_SERVICES}
        self.services = [
            "convoy-head-svc",
            *(each["metadata"]["name"] for each in objects if each["kind"] == "Service"),
        ]
        self._ending, self._operator, self._lock = threading.Event(), None, threading.Lock()
        self.folder.chmod(0o755)
        (self.folder / "ray").write_text(RAY)
        (self.folder / "ray").chmod(0o755)
        programs = [self.folder, Path(sys.executable).parent, Path(postgres_program("initdb")).parent, os.defpath]
        self.image_environment = {key: value for key, value in PRIVATE_RAY.items() if key != "RAY_AUTH_MODE"} | {
            "PATH": os.pathsep.join(map(str, programs)),
            "CUDA_VISIBLE_DEVICES": "",
            "REPORTER_UPDATE_INTERVAL_MS": "600000",
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(namespace.port),
            "KUBERNETES_SERVICE_PORT_HTTPS": str(namespace.port),
        }

    def secret(self, name):
        if name not in self._secrets:
            data = self.namespace.get("secret", name)["data"]
            self._secrets[name] = {key: base64.b64decode(value).decode() for key, value in data.items()}
        return self._secrets[name]

    def pod(self, component):
        with self._lock:
            self.pods.append(pod := Pod(self, component, f"{component}-{len(self.pods)}"))
        return pod

    def workers(self):
        return [
            pod for pod in self.pods if pod.template["metadata"]["labels"]["app.kubernetes.io/component"] == "worker"
        ]

    def start_ray(self):
        """The head, with Ray's own autoscaler beside it; and from then on a pod for each replica that is asked for."""
        spec = self.namespace.get("raycluster", "convoy")["spec"]
        more = {"RAY_enable_autoscaler_v2": "true"} if spec["enableInTreeAutoscaling"] else {}
        head = self._start_node("head", "head", "headgroup", **more)
        if options := spec.get("autoscalerOptions"):
            kubectl = self.namespace.kubectl
            kubectl("create", "role", "autoscaler", "--verb=get,list,patch", "--resource=pods,rayclusters")
            kubectl(
                "create",
                "rolebinding",
                "autoscaler",
                "--role=autoscaler",
                f"--serviceaccount={self.namespace.name}:convoy-head",
            )
            account = Path(head.localize(ACCOUNT, options))
            arguments = [
                account / "token",
                account / "ca.crt",
                "convoy",
                self.namespace.name,
                f"127.0.0.1:{self.ports[6379]}",
            ]
            token = self.secret(spec["authOptions"]["secretName"])["auth_token"]
            more = {
                "RAY_AUTH_MODE": "token",
                "RAY_AUTH_TOKEN": token,
                "RAY_HEAD_POD_NAME": head.name,
                "KUBERAY_CRD_VER": "v1",
            }
            more |= {"AUTOSCALER_METRIC_PORT": str(free_port()), "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
            head.launch(options, ["python", "-c", AUTOSCALER, *arguments], **more)
        self._operator = threading.Thread(target=self._reconcile, args=[head])
        self._operator.start()
        return head

    def _start_node(self, component, kind, group, **more):
        pod = self.pod(component)
        labels = {"ray.io/cluster": "convoy", "ray.io/node-type": kind, "ray.io/group": group}
        manifest = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": pod.name, "labels": labels},
            "spec": pod.spec,
        }
        self.namespace.kubectl("create", "-f", "-", given=manifest)
        running = '{"status": {"containerStatuses": [{"name": "ray", "state": {"running": {}}}]}}'
        self.namespace.kubectl("patch", "pod", pod.name, "--subresource=status", "-p", running)
        return pod.start(RAY_NODE_TYPE_NAME=group, **more)

    def _reconcile(self, head):
        head.wait_until_ready()
        alive = []
        while not self._ending.wait(1):
            for pod in [pod for pod in alive if pod.process.poll() is not None]:
                self.namespace.kubectl("delete", "pod", pod.name)
                alive.remove(pod)
            (group,) = self.namespace.get("raycluster", "convoy")["spec"]["workerGroupSpecs"]
            if len(alive) < group["replicas"]:
                alive.append(self._start_node(group["groupName"], "worker", group["groupName"]))

    def close(self):
        self._ending.set()
        if self._operator:
            self._operator.join()
        for pod in reversed(self.pods):
            pod.kill()
