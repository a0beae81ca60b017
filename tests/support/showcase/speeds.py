"""What each made-up card does on each built-in case. No figure here was measured."""

from typing import NamedTuple

from fleetmark.orchestrator.model.measurement import Measurement


class Card(NamedTuple):
    pool: str
    name: str
    gib: int
    watts: int
    clock_mhz: int
    pcie_gen: int
    tflops: dict[str, float]  # by dtype
    memory_gbps: float


T4 = Card("T4", "Tesla T4", 16, 70, 1590, 3, {"f32": 4.1, "f16": 26}, 240)
V100 = Card("V100", "Tesla V100-SXM2-16GB", 16, 300, 1530, 3, {"f32": 14, "f16": 92}, 790)
A100 = Card(
    "A100",
    "NVIDIA A100-SXM4-80GB",
    80,
    400,
    1410,
    4,
    {"f32": 18.9, "tf32": 128, "f16": 258, "bf16": 262},
    1650,
)


class Work(NamedTuple):
    """One call of a case, and the share of a card's matrix rate or bandwidth that it reaches."""

    share: float
    flops: float | None = None
    bytes: float | None = None
    items: float | None = None
    item_name: str | None = None


# By workload, and by its phase or network where it has several.
WORK = {
    ("resnet50", "train"): Work(0.24, flops=3.1e12, items=128, item_name="images"),
    ("resnet50", "inference"): Work(0.3, flops=1.05e12, items=128, item_name="images"),
    ("transformer", "train"): Work(0.55, flops=9.9e12, items=4096, item_name="tokens"),
    ("transformer", "prefill"): Work(0.66, flops=5.8e12, items=8192, item_name="tokens"),
    ("transformer", "decode"): Work(0.6, bytes=3.9e9, items=32, item_name="tokens"),
    ("spconv_net", "forward"): Work(0.08, flops=1.4e11, items=1, item_name="scans"),
    ("spconv_net", "backward"): Work(0.1, flops=2.8e11, items=1, item_name="scans"),
    ("cnn_layers", "mobilenet_v2"): Work(0.03, flops=7.7e10, items=128, item_name="images"),
    ("cnn_layers", "encoder_decoder"): Work(0.25, flops=1.6e12, items=128, item_name="images"),
    ("local", None): Work(0.8, bytes=1.2e9),
    ("adjust_contrast", None): Work(0.65, bytes=5.5e8, items=6.9e7, item_name="items"),
    ("requantize", None): Work(0.85, bytes=3.4e8, items=6.7e7, item_name="items"),
    ("memory_test", None): Work(0.2, bytes=7e10, items=7e10, item_name="B"),
}
LAUNCH_SECONDS = {"queued": 4e-6, "synchronized": 11e-6, "graph": 1.5e-6}
NODE_BUS_GBPS, CLUSTER_BUS_GBPS = 215, 88
COLLECTIVE_LATENCY_SECONDS = 25e-6


def healthy_call(card, case):
    """The time of one call and the work that it does, or None if the card can't run the case."""
    params = case.params
    if case.workload == "gemm":
        if params["dtype"] not in card.tflops:
            return None
        flops = 2 * params["n"] ** 3
        return Measurement(
            value=flops / card.tflops[params["dtype"]] / 1e12, flops=flops, dtype=params["dtype"]
        )
    if case.workload == "memcpy":
        size = params["mib"] * 2**20
        if params["direction"] == "device":
            return Measurement(value=2 * size / card.memory_gbps / 1e9, bytes=2 * size)
        return Measurement(value=size / (12.6e9 * 2 ** (card.pcie_gen - 3)), bytes=size)
    if case.workload == "launch_latency":
        return Measurement(value=LAUNCH_SECONDS[params["mode"]], item_count=1, item_name="launches")
    if case.group:
        size = params["kib"] * 1024
        bandwidth = NODE_BUS_GBPS if case.group in ("node", "gpu_pairs") else CLUSTER_BUS_GBPS
        return Measurement(
            value=COLLECTIVE_LATENCY_SECONDS + size * bus_factor(case) / bandwidth / 1e9, bytes=size
        )
    work = WORK[case.workload, params.get("phase") or params.get("network")]
    items = {"item_count": work.items, "item_name": work.item_name}
    if work.flops:
        # A larger card is harder to fill.
        share = work.share * (A100.tflops["f16"] / card.tflops["f16"]) ** 0.15
        return Measurement(
            value=work.flops / share / card.tflops["f16"] / 1e12, flops=work.flops, dtype="f16", **items
        )
    return Measurement(value=work.bytes / work.share / card.memory_gbps / 1e9, bytes=work.bytes, **items)


def bus_factor(case):
    """The bus bandwidth over the algorithm bandwidth, as nccl-tests defines them."""
    ranks = case.rank_info.size
    return {"all_reduce": 2 * (ranks - 1) / ranks, "send_recv": 1}.get(case.workload, (ranks - 1) / ranks)
