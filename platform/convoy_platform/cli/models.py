import typer

from convoy_platform.cli.output import Json, emit, note, table
from convoy_workers.errors import ConvoyError

app = typer.Typer()


@app.command()
def models(as_json: Json = False) -> None:
    """List the nets, with their sizes at 1,000 classes."""
    from convoy_platform.recipes.library import shipped_recipe
    from convoy_workers.models.catalog import BUILDERS, count_parameters, outline, own_nets
    from convoy_workers.models.config import ModelConfig
    from convoy_workers.models.measuring import auxiliary_parameters

    found = {}
    for name in (*BUILDERS, *own_nets()):
        config = shipped_recipe(name).spec.model if name in BUILDERS else ModelConfig(name=name)
        try:
            net = outline(config, 1000)
        except ConvoyError as error:
            note(f"Warning: {error}")
            continue
        auxiliary = auxiliary_parameters(net)
        found[name] = {
            "crop": config.crop,
            "parameters": count_parameters(net) - auxiliary,
            "auxiliary_parameters": auxiliary,
        }
    cells = [(name, *(f"{size:,}" if size else None for size in sizes.values())) for name, sizes in found.items()]
    emit({"models": found}, as_json, table(("model", "crop", "parameters", "in auxiliary heads"), cells))


@app.command()
def recipes(as_json: Json = False) -> None:
    """List the recipes that `convoy train` takes."""
    from convoy_platform.recipes.library import recipe_names, shipped_recipe

    found = {name: shipped_recipe(name).about for name in recipe_names()}
    text = table(("recipe", "what it trains"), [(name, about.summary) for name, about in found.items()])
    emit({"recipes": {name: about.model_dump() for name, about in found.items()}}, as_json, text)
