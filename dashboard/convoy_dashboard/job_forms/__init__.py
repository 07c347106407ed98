"""The New job forms."""

from collections.abc import Callable, Mapping

from convoy_dashboard.job_forms.base import JobForm
from convoy_dashboard.job_forms.packing import PackForm
from convoy_dashboard.job_forms.scoring import DetectForm, EvalForm, LocalizeForm, TransferForm
from convoy_dashboard.job_forms.studies import StudyForm, SweepForm
from convoy_dashboard.job_forms.training import AdaptForm, TrainForm

FORMS: dict[str, Callable[[Mapping[str, str]], JobForm]] = {
    "train": TrainForm,
    "eval": EvalForm,
    "adapt": AdaptForm,
    "localize": LocalizeForm,
    "detect": DetectForm,
    "transfer": TransferForm,
    "study": StudyForm,
    "sweep": SweepForm,
    "pack": PackForm,
}
