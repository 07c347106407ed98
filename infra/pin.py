"""Writes the image's pins: the versions in this environment, which are those that the tests ran with.

python infra/pin.py
"""

from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

HEADING = "# Written by infra/pin.py.\n"
TORCH = ("torch", "torchvision")
OF_CUDA = ("nvidia-", "cuda-", "triton")


def needed_by(root: str) -> dict[str, str]:
    versions, seen, waiting = {}, set(), [Requirement(root)]
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        versions[name] = distribution(name).version.partition("+")[0]
        for extra in {"", *requirement.extras}:
            if (name, extra) not in seen:
                seen.add((name, extra))
                further = map(Requirement, distribution(name).requires or ())
                waiting += [each for each in further if not each.marker or each.marker.evaluate({"extra": extra})]
    return versions


def main() -> None:
    files = dict.fromkeys(("common", "torch", "cuda"), HEADING)
    for name, version in sorted(needed_by("convoy-imagenet[cluster]").items()):
        is_cuda = name.startswith(OF_CUDA) and name != "nvidia-ml-py"
        if name != "convoy-imagenet":
            files["torch" if name in TORCH else "cuda" if is_cuda else "common"] += f"{name}=={version}\n"
    for part, text in files.items():
        (Path(__file__).parent / "pins" / f"{part}.txt").write_text(text)


if __name__ == "__main__":
    main()
