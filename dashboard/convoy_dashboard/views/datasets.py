from typing import Any

import numpy as np
from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_safe

from convoy_dashboard import samples
from convoy_dashboard.models import DataSet
from convoy_platform import environment
from convoy_platform.recipes.library import plain_spec, recipe_names

SAMPLES_SHOWN = 24
MOST_BARS = 40


class Viewing(forms.Form):
    recipe = forms.ChoiceField(
        choices=lambda: [("", "As stored"), *((name, name) for name in recipe_names())], required=False
    )
    preset = forms.ChoiceField(choices=[("", "Full size"), ("small", "Small preset")], required=False)
    seed = forms.IntegerField(min_value=0, max_value=10**9, required=False)

    def chosen(self) -> tuple[str, str, int]:
        self.is_valid()
        values = self.cleaned_data
        return values.get("recipe", ""), values.get("preset", ""), values.get("seed") or 0


@require_safe
def listing(request: HttpRequest) -> HttpResponse:
    context = {"datasets": DataSet.objects.defer("balance").order_by("name"), "roots": environment.data_roots()}
    return render(request, "datasets.html", context)


@require_safe
def page(request: HttpRequest, key: str) -> HttpResponse:
    dataset = get_object_or_404(DataSet, id=key)
    viewing, names = Viewing({"recipe": "vgg-a"} | request.GET.dict()), [name for name, _ in dataset.splits]
    recipe, preset, seed = viewing.chosen()
    _, split = samples.open_split(dataset.location, dataset.fingerprint, "train" if "train" in names else names[0])
    rows = np.random.default_rng(seed).choice(len(split), min(SAMPLES_SHOWN, len(split)), replace=False).tolist()
    by_size = sorted(dataset.balance, key=lambda entry: -entry[2 + names.index(split.name)])
    context = {
        "dataset": dataset,
        "viewing": viewing,
        "query": f"recipe={recipe}&preset={preset}&seed={seed}",
        "next_seed": seed + 1,
        "split": split.name,
        "samples": [(row, dataset.balance[split.index["label"][row]][1]) for row in rows],
        "extremes": [
            (word, entry[1], entry[2 + names.index(split.name)])
            for word, entry in (("Largest", by_size[0]), ("Smallest", by_size[-1]))
        ],
        "chart_data": {"charts": {"balance": _balance_chart(by_size, names)}},
    }
    return render(request, "dataset.html", context)


def _balance_chart(classes: list[list[Any]], splits: list[str]) -> dict[str, Any]:
    has_bars = len(classes) <= MOST_BARS
    shared = {"x": [*range(1, len(classes) + 1)], "bars": has_bars}
    traces = [
        shared | {"name": split, "colour": number, "y": [entry[2 + number] for entry in classes]}
        for number, split in enumerate(splits)
    ]
    ticks = [entry[1].partition(",")[0] for entry in classes] if has_bars else None
    return {
        "traces": traces,
        "ticks": ticks,
        "x_title": "" if has_bars else "classes, largest first",
        "y_title": "images",
    }


@require_safe
def image(request: HttpRequest, key: str, split: str, row: int) -> HttpResponse:
    known = get_object_or_404(DataSet.objects.defer("balance"), id=key)
    dataset, packed = samples.open_split(known.location, known.fingerprint, split)
    recipe, preset, seed = Viewing(request.GET).chosen()
    if not recipe:
        return samples.image_response(samples.read_sample(packed, row))
    spec = plain_spec(recipe, preset or None)
    return samples.image_response(samples.augmented(dataset, packed, row, spec, seed))
