"""What one device costs, as one line of a file says."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Price:
    """What one device of a model costs."""

    name: str  # as the file has it; it is matched to pools later
    per_hour: float  # for a purchase, without electricity; infinite for a model listed without a price
    source: str  # the file and line
    is_purchase: bool = False
    per_kwh: float | None = None
    currency: str = ""  # empty if the file names none
    details: tuple[str, ...] = ()  # what else the line says of the card's form factor and memory
    is_from_catalogue: bool = False
    lacks_machine: bool = False  # the catalogue prices the accelerator apart, and its machine was not found
    doubt: str = ""  # what the line leaves open that changes its price, and what to add
