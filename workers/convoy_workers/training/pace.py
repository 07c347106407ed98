import time
from collections.abc import Iterator
from typing import TypeVar

T = TypeVar("T")


class Pace:
    """Throughput, and the share of time spent waiting for data, since the window began."""

    def __init__(self) -> None:
        self.start_window()

    def start_window(self) -> None:
        self._began, self._images, self._waited = time.perf_counter(), 0, 0.0

    def count(self, images: int) -> None:
        self._images += images

    def timing_waits(self, batches: Iterator[T]) -> Iterator[T]:
        asked = time.perf_counter()
        for batch in batches:
            self._waited += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def figures(self) -> dict[str, float]:
        elapsed = time.perf_counter() - self._began
        return {
            "images_per_second": self._images / elapsed,
            "data_wait_percent": 100 * self._waited / elapsed,
        }
