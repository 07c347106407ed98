"""What a Ray Train worker runs. It imports nothing else of Convoy's, so that the run's own copy can be loaded."""

import io
import os
import signal
import sys
import tempfile
import threading
import zipfile
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psutil
import ray.train
import torch
from ray.train.torch import TorchConfig, get_device
from ray.train.torch.config import _TorchBackend
from ray.train.v2._internal.execution.context import get_train_context

_terminated = threading.Event()


class RankEnded(Exception):
    """Holds an outcome as JSON. Raising it makes Ray end the other ranks, which would wait for this one."""


def run_rank(order: dict[str, Any]) -> str:
    if user_home := os.environ.get("CONVOY_USER_HOME"):  # the embedded cluster's services have a home of their own
        os.environ["HOME"] = user_home
    # In the node's Ray folder, where that of a killed worker does not stay for ever.
    with tempfile.TemporaryDirectory(prefix="convoy-", dir=ray.get_runtime_context().get_temp_dir()) as code:
        zipfile.ZipFile(io.BytesIO(order["code"])).extractall(code)
        sys.path.insert(0, code)
        from convoy_workers.job import run_rank

        drain = get_train_context().preemption_context  # the public call would hold all ranks up, through an actor
        outcome, is_shared = run_rank(
            order["folder"],
            order["attempt"],
            str(get_device()),
            order["cores"],
            lambda: _terminated.is_set() or drain.preemption_info is not None,
        )
    if not is_shared:
        raise RankEnded(outcome)
    return outcome


@dataclass
class RankSetup(TorchConfig):  # type: ignore[misc]
    meeting_file: str | None = None
    """On one machine the ranks meet through a file. torch's TCP store would listen on every interface."""

    @property
    def backend_cls(self) -> type:
        return _Backend


class _Backend(_TorchBackend):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: RankSetup) -> None:
        worker_group.execute(_note_sigterm)
        if backend_config.meeting_file:
            worker_group.execute(_join_ranks, backend_config)
        else:
            worker_group.execute(_use_rays_network)
            super().on_start(worker_group, backend_config)


def _note_sigterm() -> None:
    signal.signal(signal.SIGTERM, lambda *_: _terminated.set())


def _use_rays_network() -> None:
    """Gloo would take the address of the host's name, which on Debian and Ubuntu no other node can reach."""
    for interface, addresses in psutil.net_if_addrs().items():
        if ray.util.get_node_ip_address() in (each.address for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)


def _join_ranks(config: RankSetup) -> None:
    context = ray.train.get_context()
    if context.get_world_size() > 1:
        torch.distributed.init_process_group(
            config.backend,
            init_method=f"file://{config.meeting_file}",
            rank=context.get_world_rank(),
            world_size=context.get_world_size(),
            timeout=timedelta(seconds=config.timeout_s),
        )
