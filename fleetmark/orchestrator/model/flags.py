"""The registry of flags. A flag qualifies a measurement, and is stored in its `warnings` column."""

import enum

from fleetmark.orchestrator.model.status import TextEnum


class Effect(enum.Enum):
    """What a flag does to its device's verdict."""

    FAILS = enum.auto()
    WARNS = enum.auto()
    # The value counts only where there is no value without the flag, and then fails no device.
    DISPLACED = enum.auto()
    # The time may be the host's, so it fails no device and counts in no rank.
    TIMES_THE_HOST = enum.auto()
    # The value is too uncertain to fail a device as an outlier.
    UNCERTAIN = enum.auto()
    NONE = enum.auto()


class Flag(TextEnum):
    """Each flag's stored name, its effect, and its meaning.

    The meaning of a flag that fails or warns completes a sentence about the device: "It ...".
    """

    effect: Effect
    meaning: str

    def __new__(cls, name: str, effect: Effect = Effect.NONE, meaning: str = "") -> "Flag":
        flag = str.__new__(cls, name)
        flag._value_, flag.effect, flag.meaning = name, effect, meaning
        return flag

    ECC_ERRORS = "ecc_errors", Effect.FAILS, "has uncorrected ECC errors"
    REMAPPED_ROWS = "remapped_rows", Effect.FAILS, "has faulty memory"
    FELL_OFF = "fell_off", Effect.FAILS, "stopped responding under load"
    THROTTLED = "throttled", Effect.FAILS, "was throttled"

    BRIEF_THROTTLE = "brief_throttle", Effect.WARNS, "was briefly throttled by heat"
    CORRECTED_ECC = "corrected_ecc", Effect.WARNS, "had memory errors that ECC corrected"
    STRAY_OUTPUT = "stray_output", Effect.WARNS, "did not always give the same output"
    UNCHECKED = "unchecked", Effect.WARNS, "was not checked for wrong results"
    LIGHT_BURN = "light_burn", Effect.WARNS, "was not fully loaded"
    FAILED_REQUESTS = "failed_requests", Effect.WARNS, "failed some of a server's requests"
    FAILED_TRIES = "failed_tries", Effect.WARNS, "failed some of its tries"
    TOOL_WARNING = "tool_warning", Effect.WARNS, "got a warning"

    CONTENDED = "contended", Effect.DISPLACED, "another program used the device"
    HOST_BOUND = "host_bound", Effect.TIMES_THE_HOST, "the case is limited by the host's CPU"
    REMOTE_CPUS = "remote_cpus", Effect.TIMES_THE_HOST, "the case may have run on CPUs far from the GPU"
    CLIENT_BOUND = "client_bound", Effect.TIMES_THE_HOST, "the load generator may have limited the server"
    NOISY = "noisy", Effect.UNCERTAIN, "the measurement is noisy"

    # Whether it matters depends on the pool, so analysis/health judges it.
    POWER_LIMITED = "power_limited", Effect.NONE, "the power limit is under the card's default"
    DRIFT = "drift", Effect.NONE, "the last samples differ from the first"
    UNVERIFIED = "unverified", Effect.NONE, "nothing checked the output"
    VISITED = "visited", Effect.NONE, "another program used the GPU briefly during a burn-in"
    GROUP_FAULT = "group_fault", Effect.NONE, "a group failed, and no rank stands out as the cause"
    LIGHT_LOAD = "light_load", Effect.NONE, "some of the node's devices were idle during a resumed case"
    MIG = "mig", Effect.NONE, "the device is a MIG slice"
    MPS = "mps", Effect.NONE, "the GPU is shared through MPS"
    MEMORY_IN_USE = "memory_in_use", Effect.NONE, "memory is held by no process that the driver lists"
    TCP_TRANSPORT = "tcp_transport", Effect.NONE, "NCCL sent data over TCP sockets"
    OPEN_PORT = "open_port", Effect.NONE, "the server could be reached from other machines"
    BELOW_FLOOR = "below_floor", Effect.NONE, "one of the workload's metrics is under its floor"
    NO_CEILING = "no_ceiling", Effect.NONE, "the device's ceiling could not be measured"
    NO_LAYERS = "no_layers", Effect.NONE, "the per-layer profile failed"
    PUBLISHED = "published", Effect.NONE, "the figure is a published one, and was not measured"


# No repair fixes these, so they stay with the card. Passing the same test again clears any other flag.
LASTING = (Flag.STRAY_OUTPUT,)
# What to do about a fault, where that is not to send the card back. Each completes "Next step: ".
REMEDIES = {
    Flag.THROTTLED: "check its cooling and power cables, and reseat it. Replace it if that does not help.",
    Flag.ECC_ERRORS: "reset the GPU, and replace it if the errors come back.",
}

Flags = dict[Flag, str]  # the flags that were raised, each with the sentence that explains it


def with_effect(*effects: Effect) -> list[Flag]:
    """List the flags that have one of these effects."""
    return [flag for flag in Flag if flag.effect in effects]
