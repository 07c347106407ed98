"""`ray start`, for one more node on this machine. Kept to loopback, Ray's own command refuses to start one."""

from ray._private import ray_constants, services
from ray.scripts.scripts import main

if __name__ == "__main__":
    ray_constants.ENABLE_RAY_CLUSTER = True  # in this process only: the node's services read the environment
    services.node_ip_address_from_perspective = lambda *_: "127.0.0.1"
    main()
