import re
from importlib.metadata import version

import pytest
import yaml

from tests.deployment.kubernetes import CHART, EXAMPLES, call, pod_templates, render

STRICT_REHEARSAL = ("apply", "--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict", "-f", "-")
EVERYTHING = {
    "image": {"tag": "20270104", "pullSecrets": ["mine"]},
    "existingSecret": "mine",
    "user": 20001234,
    "postgresql": {"external": {"host": "db", "passwordSecret": "db", "sslMode": "verify-full", "caSecret": "ca"}},
    "storage": {"kind": "s3", "s3": {"bucket": "lab", "endpoint": "https://store.example.org"}},
    "dataVolumes": {"raw": "downloads"},
    "pack": {"enabled": True, "source": "/data/raw/$(HOME); it's", "options": ["--quality", 90]},
    "env": {"CONVOY_CACHE_GB": 10000000, "WORDS": 'a "b": {c}\n$(HOME)'},
    "envFromSecrets": ["hooks"],
    "networkPolicy": {key: [{"podSelector": {}}] for key in ("dashboardFrom", "rayJobsFrom")},
    "ray": {
        "workerGroups": {
            "cpu": {"gpus": 0, "shardCache": "0Gi"},
            "gpu": {"otherResources": {"rdma/hca": 1}},
        }
    },
}


def containers_of(template):
    return template["spec"]["containers"] + template["spec"].get("initContainers", [])


def variables_of(template):
    return {each["name"]: each.get("value") for each in template["spec"]["containers"][0].get("env", ())}


@pytest.mark.parametrize("example", [*EXAMPLES, "everything"])
def test_it_installs_upgrades_and_uninstalls_and_its_pods_are_restricted(namespace, example):
    options, values = EXAMPLES.get(example, []), EVERYTHING if example == "everything" else None
    notes = namespace.helm("install", "convoy", CHART, *options, values=values)
    assert "convoy login" in notes and "convoy train" in notes
    objects = namespace.installed()
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": each["spec"]}
        for name, each in pod_templates(objects).items()
    ]
    everything = {"apiVersion": "v1", "kind": "List", "items": objects + pods}
    namespace.kubectl(*STRICT_REHEARSAL, given=everything)

    namespace.helm("upgrade", "convoy", CHART, *options, "--set", "image.tag=next", values=values)
    images = {
        each["image"] for template in pod_templates(namespace.installed()).values() for each in containers_of(template)
    }
    assert images <= {"convoy:next-cpu", "convoy:next-cuda", "postgres:17.6"}

    claims = {each["metadata"]["name"] for each in objects if each["kind"] == "PersistentVolumeClaim"}
    namespace.helm("uninstall", "convoy")
    left = namespace.get("pvc,rayclusters,deployments,statefulsets,jobs,services,networkpolicies,roles")["items"]
    assert {each["metadata"]["name"] for each in left} == claims
    assert not any(each["metadata"].get("deletionTimestamp") for each in left)


def test_the_checks_would_catch_a_misspelt_field_and_a_root_pod(namespace):
    namespace.helm("install", "convoy", CHART)
    (cluster,) = (each for each in namespace.installed() if each["kind"] == "RayCluster")
    spec = pod_templates([cluster])["gpu"]["spec"] | {"securityContext": {}}
    with pytest.raises(RuntimeError, match="restricted"):
        namespace.kubectl(
            "create", "-f", "-", given={"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec}
        )
    cluster["spec"]["rayVersoin"] = "1"
    with pytest.raises(RuntimeError, match="rayVersoin"):
        namespace.kubectl(*STRICT_REHEARSAL, given=cluster)


def test_an_upgrade_keeps_the_workers_that_the_autoscaler_has_added_and_a_new_install_the_volumes(namespace):
    namespace.helm("install", "convoy", CHART)
    scaled = '[{"op": "replace", "path": "/spec/workerGroupSpecs/0/replicas", "value": 3}]'
    namespace.kubectl("patch", "raycluster", "convoy", "--type=json", "-p", scaled)
    namespace.helm("upgrade", "convoy", CHART, "--force-conflicts", "--set", "image.tag=next")
    (group,) = namespace.get("raycluster", "convoy")["spec"]["workerGroupSpecs"]
    assert (group["replicas"], group["template"]["spec"]["containers"][0]["image"]) == (3, "convoy:next-cuda")

    claims = [each["metadata"]["uid"] for each in namespace.get("pvc")["items"]]
    namespace.helm("uninstall", "convoy")
    namespace.helm("install", "convoy", CHART)
    assert [each["metadata"]["uid"] for each in namespace.get("pvc")["items"]] == claims
    with pytest.raises(RuntimeError, match="only one node can mount"):
        namespace.helm("upgrade", "convoy", CHART, "--set", "storage.volume.existingClaim=convoy-postgresql")


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("storage.volume.accessMode=ReadWriteOnce", "no storage that all nodes share"),
        ("storage.kind=s3", "no storage that all nodes share"),
        ("storage.kind=none", "'volume', 's3'"),
        ("storage.s3.bucket=lab", "would be ignored"),
        ("storge.kind=s3", "'storge' not allowed"),
        ("dashboard.replica=3", "'replica' not allowed"),
        ("ray.workerGroups.gpu.gpu=8", "'gpu' not allowed"),
        ("ray.workerGroups.gpu.memory=64G", "does not match pattern"),
        ("ray.workerGroups.gpu.memory=6Gi", "half of its memory"),
        ("ray.workerGroups.gpu.minReplicas=9", "more minReplicas than maxReplicas"),
        ("image.repository=lab/convoy:v1", "does not match pattern"),
        ("postgresql.external.sslMode=verify-full", "caSecret is needed"),
        ("ingress.enabled=true", "ingress.host is needed"),
        ("postgresql.external.host=db", "passwordSecret is needed"),
        ("pack.enabled=true", "pack.source must be"),
        ("pack.enabled=true,pack.source=/data/other,dataVolumes.raw=mine", "pack.source must be"),
    ],
)
def test_bad_values_fail_at_render_time_with_the_cause(setting, cause):
    with pytest.raises(RuntimeError, match=re.escape(cause)):
        render("--set", setting)


def test_a_name_that_kuberay_would_shorten_is_refused():
    with pytest.raises(RuntimeError, match="40 characters"):
        render(release="a" * 34)


def test_no_manifest_holds_a_secret_so_two_renderings_are_the_same():
    objects = render()
    assert objects == render() and "Secret" not in {each["kind"] for each in objects}
    (role,) = (each for each in objects if each["kind"].endswith("Role"))
    assert role["rules"] == [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["create"]}]
    assert not {"Role", "Job"} & {each["kind"] for each in render("--set", "existingSecret=mine")}


def test_every_container_has_requests_every_server_probes_and_only_the_key_maker_a_token():
    for name, template in pod_templates(render(*EXAMPLES["one-node"])).items():
        assert all(each["resources"]["requests"].keys() >= {"cpu", "memory"} for each in containers_of(template))
        assert ("livenessProbe" in template["spec"]["containers"][0]) == (name not in ("keys", "pack", "selftest"))
        assert template["spec"]["automountServiceAccountToken"] == (name == "keys")


def test_ray_takes_the_spot_group_for_gpus_from_zero_and_the_head_for_no_worker():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    (cluster,) = (each for each in render(*EXAMPLES["spot-s3"]) if each["kind"] == "RayCluster")
    kinds = _derive_autoscaling_config_from_ray_cr(cluster | {"metadata": {"name": "a", "namespace": "b"}})[
        "available_node_types"
    ]
    assert (kinds["gpu"]["min_workers"], kinds["gpu"]["max_workers"]) == (0, 4)
    assert [(kinds[name]["resources"]["CPU"], kinds[name]["resources"]["GPU"]) for name in kinds] == [(0, 0), (88, 8)]

    worker = pod_templates([cluster])["gpu"]
    volumes, variables = (
        {each["name"]: each.get("emptyDir") for each in worker["spec"]["volumes"]},
        variables_of(worker),
    )
    assert volumes["shared-memory"] == {"medium": "Memory", "sizeLimit": "32Gi"}
    assert float(variables["CONVOY_SHARD_CACHE_GB"]) * 1e9 < int(volumes["cache"]["sizeLimit"][:-2]) * 2**20
    assert int(variables["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"]) < worker["spec"]["terminationGracePeriodSeconds"]
    assert variables_of(pod_templates([cluster])["head"])["CONVOY_NODE_GROUPS"] == "4x88cpu+8gpu"
    assert "NCCL_SOCKET_IFNAME" in variables and not variables.keys() & {"PGPASSWORD", "CONVOY_SECRET_KEY"}
    assert {"nvidia.com/gpu", "karpenter.sh/capacity-type"} <= {each["key"] for each in worker["spec"]["tolerations"]}


def test_a_group_of_ones_own_replaces_the_default_and_an_ingress_leaves_ray_alone():
    def cluster(**values):
        return next(each["spec"] for each in render(values=values) if each["kind"] == "RayCluster")

    assert [group["groupName"] for group in cluster(ray={"workerGroups": {"a100": {}}})["workerGroupSpecs"]] == ["a100"]
    assert cluster(ingress={"enabled": True, "host": "convoy.example.org"}, dashboard={"replicas": 5}) == cluster()


def test_from_outside_only_the_dashboard_and_the_metrics_can_be_reached():
    objects = render()
    policies = [each["spec"] for each in objects if each["kind"] == "NetworkPolicy"]
    ours = {"app.kubernetes.io/name": "convoy", "app.kubernetes.io/instance": "convoy"}
    for name, template in pod_templates(objects).items():
        labels = template["metadata"]["labels"].items()
        rules = [
            rule
            for each in policies
            if each["podSelector"]["matchLabels"].items() <= labels
            for rule in each["ingress"]
        ]
        others = [rule for rule in rules if rule != {"from": [{"podSelector": {"matchLabels": ours}}]}]
        assert len(others) == len(rules) - 1
        assert {port["port"] for rule in others for port in rule["ports"]} == {
            "metrics",
            *[8400] * (name == "dashboard"),
        }


def test_values_reach_the_containers_as_text():
    pack = pod_templates(render(values=EVERYTHING))["pack"]
    assert pack["spec"]["containers"][0]["args"] == ["/data/raw/$$(HOME); it's", "--quality", "90"]
    assert (variables_of(pack)["CONVOY_CACHE_GB"], variables_of(pack)["WORDS"]) == ("10000000", 'a "b": {c}\n$$(HOME)')
    assert pack["spec"]["containers"][0]["image"] == "convoy:20270104-cpu"


def test_the_chart_lints_and_names_the_versions_of_the_image():
    call("helm", "lint", "--strict", CHART, "--set", "monitoring.podMonitor.enabled=true")
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["appVersion"] == version("convoy-imagenet")
    assert f"\nray=={chart['annotations']['rayVersion']}\n" in (CHART.parents[1] / "infra/pins/common.txt").read_text()
