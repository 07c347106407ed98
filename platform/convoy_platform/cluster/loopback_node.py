"""`ray start`, for one of several nodes on this machine. Kept to loopback, Ray's own command starts only a head."""

from ray._private import ray_constants, services
from ray.scripts import scripts

if __name__ == "__main__":
    ray_constants.ENABLE_RAY_CLUSTER = True  # in this process only: the node's services read the environment
    services.node_ip_address_from_perspective = lambda *_: "127.0.0.1"
    scripts.get_ray_client_dependency_error = lambda: "unwanted"  # no option turns off that server and its fixed port
    scripts.main()
