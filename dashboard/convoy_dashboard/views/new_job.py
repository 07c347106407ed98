import secrets
from typing import Any

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from convoy_dashboard import jobs
from convoy_dashboard.access import user_of, viewers_too
from convoy_dashboard.confinement import confine
from convoy_dashboard.estimate import estimate
from convoy_dashboard.filters import as_typed
from convoy_dashboard.index.runs import find
from convoy_dashboard.job_forms import FORMS
from convoy_dashboard.job_forms.base import JobForm
from convoy_dashboard.job_forms.scoring import EvalForm
from convoy_dashboard.job_forms.studies import SEARCH_FIELDS
from convoy_dashboard.job_forms.training import AdaptForm, RecipeForm, TrainForm
from convoy_dashboard.models import DataSet, Run
from convoy_dashboard.search import usable_models
from convoy_platform import environment
from convoy_platform.recipes.library import recipe_names, shipped_recipe
from convoy_platform.specs import SCORING_KINDS, StudySpec, SweepSpec, TrainSpec, flatten
from convoy_platform.studies.dry_run import dry_run
from convoy_platform.studies.searching import count_trials, trial_spec
from convoy_workers.errors import ConvoyError
from convoy_workers.evaluation.protocols import METHODS

SOURCES_SUGGESTED = 100
TABS = {
    "train": "Train",
    "eval": "Evaluate",
    "adapt": "Adapt a net",
    "localize": "Localise",
    "detect": "Detect",
    "transfer": "Transfer",
    "study": "Study",
    "sweep": "Sweep",
    "pack": "Pack a data set",
}


def page(request: HttpRequest, kind: str = "train") -> HttpResponse:
    form, status = _form_of(request, kind), 200
    if request.method == "POST":
        try:
            return redirect("run", jobs.submit(form.spec(), user_of(request), request.POST.get("request_key", "")).id)
        except (ConvoyError, OSError) as error:
            form.refuse(error)
            status = 400
    context = {
        "kind": kind,
        "tabs": TABS,
        "request_key": request.POST.get("request_key") or secrets.token_hex(16),
        "was_refused": status != 200,
        **_offers(form, kind),
        **_summary(_form_of(request, kind) if status != 200 else form),
        "form": form,
    }
    return render(request, "new_job.html", context, status=status)


@viewers_too
@require_POST
def preview(request: HttpRequest, kind: str) -> HttpResponse:
    form = _form_of(request, kind)
    return render(request, "parts/job_summary.html", {"form": form, "kind": kind, **_summary(form)})


def _form_of(request: HttpRequest, kind: str) -> JobForm:
    if kind not in FORMS:
        raise Http404("There is no such kind of job.")
    if request.method == "POST":
        return FORMS[kind](request.POST.dict())
    typed = request.GET.dict()
    if runs := request.GET.getlist("run"):
        typed |= {"models": ", ".join(runs), "data": find(runs[0].partition("@")[0]).data}
        typed |= {"protocol": "paper"} if kind == "eval" else {}
    if source := typed.get("clone"):
        spec = flatten(find(source).summary["spec"])
        return FORMS[kind]({key: as_typed(value) for key, value in spec.items()} | typed)
    if "data" not in typed and kind != "pack":
        places = [each.location for each in _data_for(kind)]
        latest = Run.objects.filter(data__in=places).order_by("-created").values_list("data", flat=True).first()
        typed["data"] = latest or next(iter(places), "")
    form = FORMS[kind](typed)
    if (
        isinstance(form, TrainForm)
        and "init.warm_start" not in typed
        and (start := shipped_recipe(form.recipe).about.starts_from)
    ):
        sources = Run.objects.filter(recipe=start, preset=form.preset or "", data=typed["data"], status="finished")
        form.settings["init.warm_start"].value = (
            sources.order_by("changes", "-created").values_list("id", flat=True).first() or ""
        )
    return form


def _data_for(kind: str) -> list[DataSet]:
    datasets = DataSet.objects.defer("balance").order_by("name")
    if kind in ("train", "sweep", "eval", "localize"):
        datasets = datasets.filter(labelling="class")
    return [each for each in datasets if kind in SCORING_KINDS or each.can_train]


def _offers(form: JobForm, kind: str) -> dict[str, Any]:
    if kind == "pack":
        roots = environment.data_roots()
        names = [name for root in roots for name in root.names()[:SOURCES_SUGGESTED] if not name.startswith(".")]
        return {"roots": roots, "suggestions": [(name, "") for name in names]}
    datasets = _data_for(kind)
    _offer(form, "data", {each.location: f"{each.name} ({each.classes:,} classes)" for each in datasets})
    if isinstance(form, RecipeForm):
        form.settings["init.warm_start"].help = "A run to copy layers from. Empty: random weights."
    if isinstance(form, EvalForm):
        _offer(form, "protocol", {name: name for name in (*METHODS, "dense+multi-crop", "paper")})
        form.settings["protocol"].help = "Which views of each image are scored. With paper, those of the model's paper."
        form.settings["models"].help = "Runs, RUN@best, RUN@STEP or hf:REPO. Separate an ensemble's with commas."
    recipes = {name: shipped_recipe(name).about for name in recipe_names()}
    has_data = bool(datasets or form.settings["data"].value)  # a link may name a set that is not listed yet
    return {"has_data": has_data, "suggestions": usable_models(), "recipes": recipes}


def _offer(form: JobForm, key: str, choices: dict[str, str]) -> None:
    setting = form.settings[key]
    setting.choices = [*(({} if setting.value in choices else {setting.value: setting.value}) | choices).items()]


def _summary(form: JobForm) -> dict[str, Any]:
    summary: dict[str, Any] = {"about": shipped_recipe(form.recipe).about if isinstance(form, RecipeForm) else None}
    try:
        spec = confine(form.spec())
        if isinstance(form, AdaptForm):
            return summary
        if isinstance(spec, SweepSpec):
            first = {each.key: each.values[0] if each.values else each.low for each in spec.search.dimensions}
            trial_spec(spec, first)  # refuses a mistyped key
            summary["trials"] = count_trials(spec.search)
        if isinstance(spec, TrainSpec):
            summary["estimate"] = estimate(spec)
        if isinstance(spec, StudySpec):
            summary["plan"] = dry_run(spec, looks_for_runs=False)
    except ConvoyError as error:
        lines = str(error).splitlines()
        return summary | {"problems": [line for line in lines if not line.endswith(("is required.", "--data."))]}
    # With its paths made absolute, the command names the same files from any working directory.
    typed = {key: setting.value for key, setting in form.settings.items() if key in SEARCH_FIELDS}
    typed |= {key: as_typed(value) for key, value in flatten(spec.model_dump()).items()}
    return summary | {"command": FORMS[spec.kind](typed).command}
