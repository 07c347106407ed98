"""Whether the nodes are alike."""

import socket
import time

from convoy_workers.doctor.findings import Finding, a_few
from convoy_workers.versions import installed_versions
from convoy_workers.world import World

CLOCK_READINGS = 9
CLOCK_GAP_SECONDS = 10
"""A third of the silence after which a supervisor on another machine counts as gone."""


def check_workers(world: World, asked_for: int) -> Finding:
    hosts, devices = world.gather(socket.gethostname()), world.gather(world.device_name)
    found = Finding(
        text=f"{world.size} worker(s) on {len(set(hosts))} node(s), each with {a_few(devices, ' or ')}.",
        figures={"workers": world.size, "nodes": len(set(hosts))},
    )
    if world.size < asked_for:
        return found.warning(f"There was no room for all {asked_for}. Check again once the other nodes are up.")
    return found


def check_versions(world: World) -> Finding:
    everyones = world.gather((socket.gethostname(), installed_versions()))
    first_host, first = everyones[0]
    unlike = [
        f"{name} is {theirs.get(name, 'missing')} on {host} and {first.get(name, 'missing')} on {first_host}"
        for host, theirs in everyones
        for name in first | theirs
        if theirs.get(name) != first.get(name)
    ]
    if unlike:
        return Finding(text=f"{a_few(unlike, '; ')}.").failure("Install the same packages, or image, on every node.")
    return Finding(text=f"All workers have the same libraries, with Python {first['python']}, torch {first['torch']}.")


def check_clocks(world: World) -> Finding:
    # Each exchange lets the ranks go together. The closest reading is that which scheduling has disturbed least.
    readings = [world.gather(time.time()) for _ in range(CLOCK_READINGS)]
    closest, hosts = min(readings, key=lambda times: max(times) - min(times)), world.gather(socket.gethostname())
    (earliest, behind), (latest, ahead) = (end(zip(closest, hosts, strict=True)) for end in (min, max))
    gap = latest - earliest
    if gap <= CLOCK_GAP_SECONDS:
        return Finding(text=f"The workers' clocks agree within {gap:.3f} s.", figures={"gap_seconds": gap})
    found = Finding(text=f"The clock of {ahead} is {gap:,.0f} s ahead of {behind}'s.", figures={"gap_seconds": gap})
    return found.failure("Run NTP on every node, or runs and supervisors that are alive may be taken for lost.")
