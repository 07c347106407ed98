"""SeaweedFS as a throwaway S3 store on loopback."""

import json
import os
import socket
from contextlib import suppress
from pathlib import Path


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def seaweed_command(folder: Path, port: int) -> list[str]:
    """It takes the keys in the environment, and makes a bucket when that is first written to."""
    keys = {"accessKey": os.environ["AWS_ACCESS_KEY_ID"], "secretKey": os.environ["AWS_SECRET_ACCESS_KEY"]}
    identity = {"name": "convoy", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    folder.mkdir(exist_ok=True)
    (folder / "keys.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")} | {"s3.port": port}
    (folder / "ports").write_text(" ".join(map(str, ports.values())))
    return [
        *("weed", "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/keys.json"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0", "-master.telemetry=false"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=100"),
        *(f"-{name}={number}" for name, number in ports.items()),
    ]


def remove_seaweed_sockets(folder: Path) -> None:
    """It puts them in /tmp, whatever it is told."""
    with suppress(FileNotFoundError):
        for port in (folder / "ports").read_text().split():
            for file in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                file.unlink()
