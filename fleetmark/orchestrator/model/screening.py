"""The outcome of screening the devices of Ray Train's workers."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Outcome:
    """The reasons why training must not start. If there are none, it may."""

    bad_nodes: dict[str, list[str]] = field(default_factory=dict)  # by Ray's id of the node
    unproven: list[str] = field(
        default_factory=list
    )  # about devices that were not measured, and have no known fault
