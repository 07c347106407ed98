"""Where each step of a study is drawn."""

from collections.abc import Mapping, Sequence
from typing import Any

Json = dict[str, Any]

NODE_WIDTH, NODE_HEIGHT = 204, 46
COLUMN, LINE = NODE_WIDTH + 36, NODE_HEIGHT + 8


def lay_out(steps: Sequence[Json], progress: Mapping[str, Json | None]) -> Json:
    """`steps` are in the order of the plan's outline. A step shares its line with the first that follows from it."""
    nodes: dict[int, Json] = {}
    line, depth = -1, float("inf")
    for step in steps:
        line, depth = line + (step["depth"] <= depth), step["depth"]
        column = max((nodes[need]["column"] + 1 for need in step["needs"] if need in nodes), default=0)
        so_far = progress.get(step["run"])
        done = 100 * so_far["done"] // so_far["total"] if so_far and so_far["total"] else None
        nodes[step["number"]] = step | {"column": column, "x": column * COLUMN, "y": line * LINE, "percent_done": done}
    return {
        "nodes": [*nodes.values()],
        "edges": [_edge(nodes[need], node) for node in nodes.values() for need in node["needs"]],
        "width": max(node["x"] for node in nodes.values()) + NODE_WIDTH,
        "height": line * LINE + NODE_HEIGHT,
        "node_width": NODE_WIDTH,
        "node_height": NODE_HEIGHT,
    }


def _edge(source: Json, target: Json) -> str:
    turn, middle = target["x"] - (COLUMN - NODE_WIDTH) // 2, NODE_HEIGHT // 2
    return f"M{source['x'] + NODE_WIDTH} {source['y'] + middle}H{turn}V{target['y'] + middle}H{target['x']}"
