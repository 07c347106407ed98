from pathlib import Path


def ilsvrc_wnids() -> list[str]:
    _credit, *wnids = Path(__file__).with_name("ilsvrc_wnids.txt").read_text().splitlines()
    return wnids


def ilsvrc_classes() -> tuple[list[str], list[str]]:
    """The wnids, and words for each."""
    from torchvision.models import VGG16_Weights  # takes a second or two

    return ilsvrc_wnids(), VGG16_Weights.IMAGENET1K_V1.meta["categories"]


def with_ilsvrc_words(words: dict[str, str]) -> dict[str, str]:
    """A class that is known only by an ILSVRC wnid gets that class's usual name."""
    bare = {name for name, text in words.items() if name == text}.intersection(ilsvrc_wnids())
    usual = dict(zip(*ilsvrc_classes(), strict=True)) if bare else {}
    return words | {name: usual[name] for name in bare}
