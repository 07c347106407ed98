import typer

from convoy_platform.cli.output import Json, emit, table

app = typer.Typer()


@app.command()
def models(as_json: Json = False) -> None:
    """List the nets, with their sizes at 1,000 classes."""
    from convoy_workers.models.catalog import BUILDERS, count_parameters, outline
    from convoy_workers.models.config import ModelConfig

    sizes = {name: count_parameters(outline(ModelConfig(name=name), 1000)) for name in BUILDERS}
    text = table(("model", "parameters"), [(name, f"{size:,}") for name, size in sizes.items()])
    emit({"models": {name: {"parameters": size} for name, size in sizes.items()}}, as_json, text)


@app.command()
def recipes(as_json: Json = False) -> None:
    """List the recipes that `convoy train` takes."""
    from convoy_platform.recipes.library import recipe_names, shipped_recipe

    found = {name: shipped_recipe(name).about for name in recipe_names()}
    text = table(("recipe", "what it trains"), [(name, about.summary) for name, about in found.items()])
    emit({"recipes": {name: about.model_dump() for name, about in found.items()}}, as_json, text)
