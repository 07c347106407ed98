from pydantic import Field

from convoy_workers.evaluation.protocols import Method, Scales
from convoy_workers.settings import Precision, Settings


class EvalConfig(Settings):
    models: tuple[str, ...] = Field(min_length=1, max_length=32)
    """Run ids, RUN@best, RUN@STEP or weights files. Several are scored as an ensemble."""
    data: str
    split: str = "val"
    protocol: Method = "center"
    scales: Scales | None = None
    """By default, the one that goes with the model's training scale."""
    precision: Precision = "auto"
