"""What the side-by-side benchmarks share."""

import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

CONVOY = "Convoy"


def new_process():
    """Convoy tunes the allocator of the process that it runs in, and no peer may gain or lose by that."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torchvision"])
    return ProcessPoolExecutor(1, context)


def in_new_process(function, *arguments):
    with new_process() as process:
        return process.submit(function, *arguments).result()


def take_turns(contenders, rounds, warm_up_rounds=1):
    """Each contender's median. They keep a process each and alternate, so that a busy minute costs all alike."""
    with ExitStack() as stack:
        processes = {name: stack.enter_context(new_process()) for name in contenders}
        results = [
            [processes[name].submit(measure).result() for name, measure in contenders.items()]
            for _ in range(warm_up_rounds + rounds)
        ]
    return dict(zip(contenders, map(statistics.median, zip(*results[warm_up_rounds:], strict=True)), strict=True))


def report(title, figures, unit, higher_is_better=True):
    print(title)
    for name, figure in figures.items():
        ratio = (figures[CONVOY] / figure) ** (1 if higher_is_better else -1)
        advantage = "" if name.startswith(CONVOY) else f"; Convoy is {ratio:.2f}x"
        print(f"  {name}: {figure:,.{0 if figure > 300 else 2}f} {unit}{advantage}", flush=True)
