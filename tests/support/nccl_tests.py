"""Writes made-up output in the layouts of nccl-tests' releases."""

MIB = 1 << 20


def output(
    busbw=400.0,
    *,
    sizes=(1024, MIB, 256 * MIB),
    hosts=("node1",),
    gpus=8,
    model="NVIDIA H100 80GB HBM3",
    program="all_reduce_perf",
    op="sum",
    factor=None,
    wrong=None,
    out_of_bounds=None,
    check="0",
    old=False,
):
    """Write one test. `busbw` may be given by size, and `gpus` as a list of each host's indexes.

    `wrong` counts the wrong in-place values by size. An `old` layout has no program, root or #wrong.
    """
    wrong = wrong or {}
    ranks = [(host, index) for host in hosts for index in (range(gpus) if isinstance(gpus, int) else gpus)]
    factor = factor or 2 * (len(ranks) - 1) / len(ranks)
    lines = [f"# Collective test starting: {program}"] if program and not old else []
    lines += [f"# nThread 1 nGpus 1 minBytes {sizes[0]} maxBytes {sizes[-1]} step: 2(factor)", "#"]
    for rank, (host, index) in enumerate(ranks):
        group = "" if old else "Group  0 "
        lines.append(f"#  Rank {rank:2} {group}Pid 4711 on {host:>10} device {index:2} [0x{index}b] {model}")
    figures = f"time algbw busbw {'error' if old else '#wrong'}"
    lines.append(f"#   size count type redop {'' if old else 'root'} {figures} {figures}")
    lines.append("#    (B) (elements)  (us) (GB/s) (GB/s)  (us) (GB/s) (GB/s)")
    for size in sizes:
        seconds = max(size * factor / (busbw[size] if isinstance(busbw, dict) else busbw) / 1e9, 20e-6)
        algbw = size / seconds / 1e9
        cells = f"{seconds * 1e6:8.2f} {algbw:7.2f} {algbw * factor:7.2f}"
        start = f"{size:12} {size // 4:12}  float {op:>6} {'' if old else '    -1'}"
        lines.append(f"{start} {cells} {check:>6} {cells} {wrong.get(size, check):>6}")
    count = len(wrong) if out_of_bounds is None else out_of_bounds
    lines += [
        f"# Out of bounds values : {count} {'FAILED' if count else 'OK'}",
        "# Avg bus bandwidth : 1",
        "#",
    ]
    return "\n".join(lines) + "\n"
