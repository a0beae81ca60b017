"""Finds the GPU models that a name can stand for, as a driver, Ray, a cloud or a person writes it."""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from fleetmark.orchestrator.model.gpus.table import GpuModel, gpu_models

# These say nothing of which card it is.
FILLER_WORDS = {
    *("nvidia", "tesla", "geforce", "rtx", "gpu", "tensor", "core", "hbm2", "hbm2e", "hbm3e"),
    *("generation", "blackwell", "edition", "ac", "baremetal"),
}
# The form factor that each word stands for. Of the H100s with 80 GB, only the SXM one has HBM3.
FORM_WORDS = {
    **dict.fromkeys(("hgx", "dgx", "hbm3", "mega"), "sxm"),
    **dict.fromkeys(("ws", "wk"), "workstation"),
    "pci": "pcie",
}
# A name with one of these words is of a part of a card.
SLICE_WORDS = {"mig", "grid", "vgpu"}
# A name with one of these words is of another product than the name without it.
VARIANT_WORDS = {*SLICE_WORDS, "ti", "super", "laptop", "mobile", "ada", "d", "pro"}
VGPU_PROFILE = re.compile(r"\d+[abcq]")  # as in A10-24Q
# A driver reports at least this share of the memory that a card is sold with. ECC takes up to an eighth.
MIN_MEMORY_SHARE = 0.85
# Sizes that cards are sold by. NVML reports up to 7% less: ECC and firmware take their share.
SOLD_GB = (
    *(1, 2, 3, 4, 5, 6, 8, 10, 11, 12, 16, 20, 24, 32, 40, 48, 64, 72, 80, 94, 96),
    *(128, 141, 144, 180, 186, 192, 270, 279, 288),
)
TRAIT = re.compile(r"sxm|pcie|nvl|\d+gb")
# As in `8x H100`, `8 H100`, `H100 (8 GPUs)`, `H100 (8x)`, `H100 x8`, `H100:8` and `H100-sxm5x8`.
CARD_COUNT = re.compile(
    r"(?<![\w./])(\d{1,2}(?:\.\d+)?)(?:\s*[x×*](?=\s*(?!v?cpu)[a-z]|\s*\d{4}|\s*\)|$)|[ -]?(?:gpus?|way)\b)"
    r"|^([1248]|16) (?=[a-z]+ ?\d|nvidia|tesla)|(?::|\s[x×]\s?)(\d{1,2})$"
    r"|(?:(?<=\d[0gs])|(?<=sxm\d)|(?<=gb|[lt]4)|(?<=sxm|nvl|ada)|(?<=pcie))x([1-9]|10)\b",
    re.IGNORECASE,
)
LABEL_SEPARATOR = "/"  # between a run's label and its pool's name


class Variant(NamedTuple):
    """A model with one size of memory: what a price is for."""

    model: GpuModel
    memory_gb: tuple[int, ...]  # one size, which sellers may round in several ways


class GpuName(NamedTuple):
    """What a name says of a card."""

    variants: frozenset[Variant]  # empty for a name that is not in the table
    owner: frozenset[str]  # the words before the model, such as a cloud's name or a run's label


@cache
def models_named(name: str, memory_bytes: int | None = None) -> tuple[GpuModel, ...]:
    """Return the models that a name can stand for: one for `H100 SXM`, and three for `H100`.

    Words before the model, such as a cloud's name, are passed over. There is no model for a slice of a card,
    or if a later word is unknown, as it may mark another product. `memory_bytes` is the device's own.
    """
    label, _, unlabelled = name.partition(LABEL_SEPARATOR)
    if label and unlabelled and (of_unlabelled := models_named(unlabelled, memory_bytes)):
        return of_unlabelled
    words = _words(name)
    if SLICE_WORDS.intersection(words):
        return ()
    fitting = [model for model in gpu_models() if _fits(words, model)]
    # An H100 NVL is a PCIe card too, but `H100 PCIe` is the name of another product.
    fitting = [model for model in fitting if model.form.lower() in words] or fitting
    by_driver = _with_driver_name(name)
    # The words decide where they rule the driver's model out, as the size does in `NVIDIA H20 141GB`.
    models = [model for model in by_driver if model in fitting] or fitting or by_driver
    models = models or _with_driver_name(f"NVIDIA {name}") or _with_driver_name(f"Tesla {name}")
    if memory_bytes:
        models = [model for model in models if memory_bytes >= MIN_MEMORY_SHARE * min(model.memory_gb) * 1e9]
    return tuple(models)


def parse_name(name: str, details: Iterable[str] = (), memory_bytes: int | None = None) -> GpuName:
    """Work out which variants a name stands for.

    `details` are other texts about the card, such as an instance type. A form factor or a size of memory in
    them narrows the variants, unless that would leave none. `memory_bytes` is a device's own.
    """
    models = models_named(name, memory_bytes)
    if not models:
        return GpuName(frozenset(), frozenset())
    words = _words(name)
    family = _words(models[0].family)
    start = max((at for at in range(len(words)) if words[at : at + len(family)] == family), default=0)
    variants = [variant for model in models for variant in _variants(model)]
    for trait in filter(TRAIT.fullmatch, [*words, *(word for text in details for word in _words(text))]):
        narrowed = [variant for variant in variants if _has_trait(variant, trait)]
        if not narrowed and trait == "pcie":
            narrowed = [variant for variant in variants if variant.model.form == "NVL"]
        variants = narrowed or variants
    if memory_bytes:
        size = memory_bytes / 2**30
        variants = [variant for variant in variants if _is_same_size(size, variant.memory_gb[0])] or variants
    return GpuName(
        frozenset(variants), frozenset(word for word in words[:start] if not TRAIT.fullmatch(word))
    )


def sold_gb(gib: float) -> int:
    """Return the size that a card with this much memory is sold as."""
    return next((size for size in SOLD_GB if 0.92 * size <= gib <= size + 0.1), round(gib))


def card_count(name: str) -> float | None:
    """Return how many cards a name such as `8x H100` is of, if it says so."""
    match = CARD_COUNT.search(name.replace("_", " "))
    return float(next(filter(None, match.groups()))) if match else None


def marks_another_product(name: str, other: str) -> bool:
    """Say whether `other` has a word such as Ti or MIG that `name` lacks."""
    return bool(_variant_marks(_words(other)) - _variant_marks(_words(name)))


def _variants(model: GpuModel) -> list[Variant]:
    """Split a model by its memory. A V100 has 16 or 32 GB, but a B200's 180 and 192 GB are one card."""
    if _is_same_size(min(model.memory_gb), max(model.memory_gb)):
        return [Variant(model, model.memory_gb)]
    return [Variant(model, (size,)) for size in model.memory_gb]


def _is_same_size(one: float, other: float) -> bool:
    return min(one, other) >= MIN_MEMORY_SHARE * max(one, other)


def _has_trait(variant: Variant, trait: str) -> bool:
    if trait.endswith("gb"):
        # The sizes of an H100 and an H100 NVL are less than that share apart, so allow half as much.
        size = int(trait.removesuffix("gb"))
        return any(abs(size / sold - 1) <= (1 - MIN_MEMORY_SHARE) / 2 for sold in variant.memory_gb)
    return variant.model.form.lower() == trait


def _with_driver_name(name: str) -> list[GpuModel]:
    """Find the model that NVML calls so. A pool's name is that, and perhaps the memory."""
    spellings = {name.lower(), re.sub(r" \d+gb$", "", name.lower())}
    return [model for model in gpu_models() if spellings.intersection(map(str.lower, model.driver_names))]


def _words(name: str) -> list[str]:
    """Split a name into its telling words, in lower case: `8xA100-80G` has `a100` and `80gb`."""
    text = CARD_COUNT.sub(" ", name.lower().replace("_", " "))
    # A seller in brackets is read as one before the model.
    text = re.sub(r"^(.*)\((.*)\)\s*$", r"\2 \1", text)
    text = re.sub(r"\bpci-e\b", "pcie", text)
    text = re.sub(r"\brtx|(?<=\d)(?=(?:ti|ada|ws)\b|sxm|pcie|nvl)|(?<=pro)(?=\d)", " ", text)
    text = re.sub(r"\bpro 6000 ?s\b", "pro 6000 server", text)
    text = re.sub(r"\bsxm\d\b", "sxm", text)
    text = re.sub(r"\b(\d+)\s*(gib|gb|g)\b", r"\1gb", text)
    return [FORM_WORDS.get(word, word) for word in re.findall(r"[^\W_]+", text) if word not in FILLER_WORDS]


def _fits(words: list[str], model: GpuModel) -> bool:
    """Say whether the words have the model's family, and nothing else that is not true of the model."""
    family = _words(model.family)
    start = next((at for at in range(len(words)) if words[at : at + len(family)] == family), None)
    if start is None:
        return False
    before, after = words[:start], words[start + len(family) :]
    traits = {model.form.lower(), *(f"{size}gb" for size in model.memory_gb)}
    if model.form in ("NVL", "Server", "Workstation"):
        traits.add("pcie")
    traits_before = [word for word in before if TRAIT.fullmatch(word)]
    return traits.issuperset([*traits_before, *after]) and not VARIANT_WORDS.intersection(before)


def _variant_marks(words: list[str]) -> set[str]:
    marks = VARIANT_WORDS.intersection(words)
    if any(VGPU_PROFILE.fullmatch(word) for word in words):
        marks.add("grid")
    return marks


def is_superchip(name: str) -> bool:
    """Say whether a GPU shares memory with its host, over a link that is not PCIe."""
    return any(model.form == "superchip" for model in models_named(name))


def has_uniform_nvlinks(name: str) -> bool:
    """Say whether all of a model's NVLinks are wired, alike to every other GPU, as from Ampere on."""
    models = models_named(name)
    return bool(models) and all(model.nvlinks for model in models)
