"""A study beside the same runs started one by one with `convoy train` and `convoy eval`, each in a new home.

python -m benchmarks.study DEST [STUDY] [--set KEY=VALUE]... [--rounds 1]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import CONVOY, report
from convoy_platform.recipes.layers import read_assignments
from convoy_platform.studies.planning import make_plan, study_spec


@contextmanager
def timing(times):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:

        def convoy(*arguments):
            command = [sys.executable, "-m", "convoy_platform", *arguments, "--json"]
            return json.loads(
                subprocess.check_output(command, env=os.environ | {"CONVOY_HOME": home}, stderr=subprocess.DEVNULL)
            )

        began = time.monotonic()
        yield convoy, Path(home)
        times.append(time.monotonic() - began)
        time.sleep(10)  # until its Ray has ended


def one_by_one(spec, plan, convoy, home):
    runs = []
    for step in plan.steps:
        job = step.job(spec, [runs[need] for need in step.needs])
        if step.training:
            (home / "spec.yaml").write_text(job.model_dump_json())
            runs.append(convoy("train", str(home / "spec.yaml"))["run"])
        else:
            options = ["--protocol", job.protocol, "--scales", ",".join(map(str, step.protocols[0].scales))]
            runs.append(convoy("eval", *job.models, "--data", spec.data, *options)["run"])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("study", nargs="?", default="zfnet-first-layer")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--rounds", type=int, default=1)
    given = parser.parse_args()
    spec = study_spec(
        {"study": given.study, "data": given.data, "preset": "small", "settings": read_assignments(given.set)}
    )
    plan, times = make_plan(spec), {CONVOY: [], "One by one": []}
    for _ in range(given.rounds):
        with timing(times[CONVOY]) as (convoy, _):
            convoy(
                "study",
                "run",
                given.study,
                "--data",
                given.data,
                "--preset",
                "small",
                *(f"--set={each}" for each in given.set),
            )
        with timing(times["One by one"]) as (convoy, home):
            one_by_one(spec, plan, convoy, home)
    report(given.study, {name: statistics.median(each) for name, each in times.items()}, "s", higher_is_better=False)


if __name__ == "__main__":
    main()
