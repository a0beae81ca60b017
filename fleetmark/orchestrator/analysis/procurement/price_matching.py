"""Finds the lines of a prices file that fit a pool best: by the table of GPU models, or else by words."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fleetmark.orchestrator.inputs.prices.price import Price
from fleetmark.orchestrator.model.gpus import names

BRAND_WORDS = {"nvidia", "tesla", "geforce"}


@dataclass(frozen=True)
class PricedPool:
    """What is known of a pool that needs a price."""

    name: str
    device_name: str | None = None  # the driver's, if all its devices have the same
    memory_bytes: int | None = None  # of one device

    @property
    def variants(self) -> frozenset[names.Variant]:
        """Return the cards that it may consist of. Its devices know that better than its name does."""
        return names.parse_name(self.device_name or self.name, memory_bytes=self.memory_bytes).variants

    @property
    def memory_gb(self) -> int | None:
        """Return the memory that one of its cards is sold with, if that is known."""
        if self.memory_bytes:
            return names.sold_gb(self.memory_bytes / 2**30)
        sizes = {variant.memory_gb[0] for variant in self.variants}
        return sizes.pop() if len(sizes) == 1 else None


class Fit(NamedTuple):
    """How well a line fits a pool. A greater one is better."""

    is_exact: bool  # the line has the pool's very name
    own_words: int  # how many of the line's words are the pool's own, such as a label, and not its model's
    covers: bool  # False if the line says more of the card than the pool does, and so only may be of it
    precision: int  # the fewer cards or the more words a line names, the greater
    is_for_anyone: bool = True  # False if it names a seller that no pool is named after


def closest_prices(
    pool: PricedPool, prices: Sequence[Price], pools: Sequence[PricedPool], labels: frozenset[str]
) -> list[list[Price]]:
    """Return the prices that fit the pool best, for each label of an offer. A catalogue is one offer.

    `labels` are all the pools' own words.
    """
    own, by_offer = own_words(pool), defaultdict(list)
    for price in prices:
        # An offer that is named after another run's label is that run's.
        sellers = labels.intersection(_words(price.offer))
        is_for_others = own and sellers and not sellers & own and not price.is_from_catalogue
        if not is_for_others and (fit := _fit(price, pool, labels)):
            by_offer["" if price.is_from_catalogue else price.offer].append((fit, price))
    beaten = set()  # by line, since a line that is for another card is so in all its columns
    for fits in by_offer.values():
        best = max(fit for fit, _ in fits)
        beaten |= {(price.source, price.name) for fit, price in fits if fit < best}
    closest = [
        [price for _, price in fits if (price.source, price.name) not in beaten] for fits in by_offer.values()
    ]
    return [_of_own_size(pool, candidates, pools) for candidates in closest if candidates]


def _of_own_size(pool: PricedPool, prices: list[Price], pools: Sequence[PricedPool]) -> list[Price]:
    """Where pools such as `A100` and `8x A100` each have a line, keep the pool's own."""
    sizes = {names.card_count(one.name) for one in pools if is_named_exactly(prices[0], one)}
    own = [price for price in prices if names.card_count(price.name) == names.card_count(pool.name)]
    return own if own and len(sizes) > 1 else prices


def are_of_different_cards(prices: Sequence[Price]) -> bool:
    """Say whether two of the lines name cards that can't be the same."""
    cards = {names.parse_name(price.name, price.details).variants for price in prices} - {frozenset()}
    return any(not one & other for one, other in itertools.combinations(cards, 2))


def are_described_differently(prices: Sequence[Price]) -> bool:
    """Say whether the lines differ in what they say of the card, as `A100 80GB` and `A100 SXM` do."""
    cards = {names.parse_name(one.name, one.details).variants or "".join(_words(one.name)) for one in prices}
    return len(cards) > 1


def own_words(pool: PricedPool) -> frozenset[str]:
    """Return the words of a pool's name that don't describe its card, such as a label or a cloud."""
    label, _, _ = pool.name.rpartition(names.LABEL_SEPARATOR)
    words, parsed = frozenset(_words(label)), names.parse_name(pool.name)
    if parsed.variants or not pool.variants:
        return words | parsed.owner
    return words | frozenset(_words(pool.name)) - set(_words(pool.device_name or ""))


def is_named_exactly(price: Price, pool: PricedPool) -> bool:
    return "".join(_words(price.name)) == "".join(_words(pool.name))


def _fit(price: Price, pool: PricedPool, labels: frozenset[str]) -> Fit | None:
    named, variants, own = names.parse_name(price.name, price.details), pool.variants, own_words(pool)
    if not (named.variants and variants):
        return _fit_by_words(price, pool, own)
    if not named.variants & variants:
        return None
    # A line that names another pool's seller is not this pool's.
    model_words = {word for variant in named.variants for word in _words(f"nvidia {variant.model.name}")}
    owner = named.owner | labels.intersection(_words(price.name)) - model_words
    is_other_seller = not owner <= own
    # A number that was not understood, as in `1/7 A100`, is no seller's name.
    if is_other_seller and (owner & labels or own or any(word.isdigit() for word in owner)):
        return None
    shared, has_same_name = len(owner & own), is_named_exactly(price, pool)
    if not variants <= named.variants:
        return Fit(False, shared, False, int(has_same_name), not is_other_seller)
    return Fit(has_same_name and not price.details, shared, True, -len(named.variants), not is_other_seller)


def _fit_by_words(price: Price, pool: PricedPool, own: frozenset[str]) -> Fit | None:
    """Rate a name by whole words: A10 is not an A100, and `MI300X 192GB` fits better than `MI300X`."""
    words, pool_words = _words(price.name), _words(pool.name)
    shared = len(own.intersection(words))
    if is_named_exactly(price, pool):
        return Fit(True, shared, True, len(words))
    is_label_alone = bool(words) and own.issuperset(words)
    is_another_product = names.marks_another_product(price.name, pool.name) or names.marks_another_product(
        pool.name, price.name
    )
    if is_another_product and not is_label_alone:
        return None
    if words and _are_among(words, pool_words):
        return Fit(False, shared, True, sum(word not in BRAND_WORDS for word in words))
    if pool_words and _are_among(pool_words, words):
        return Fit(False, shared, False, 0)
    return None


def _words(name: str) -> list[str]:
    """Split a name into lower-case words, with `80 G` and `80GB` both as `80gb`."""
    name = names.CARD_COUNT.sub(" ", name.lower())
    return re.findall(r"[^\W_]+", re.sub(r"\b(\d+)\s*gb?\b", r"\1gb", name))


def _are_among(words: list[str], others: list[str]) -> bool:
    """Say whether `others` has all the words. `RTX4090` is among `RTX 4090`, and `SXM` among `SXM4`."""
    spellings = {*others, *(first + second for first, second in itertools.pairwise(others))}
    spellings |= {word.rstrip("2345") for word in others if word.startswith("sxm")}
    return set(words) - {"nvidia"} <= spellings and words != ["nvidia"]
