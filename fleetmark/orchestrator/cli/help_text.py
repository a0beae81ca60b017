"""The end of each command's `--help`: its examples, and the columns of the files that it takes."""

PRICES = """The --prices file (CSV, .xlsx or YAML) has a column pool, and some of these:
  price_per_hour, spot_price, reserved_1y   rentals, by the hour
  purchase_price, years                     a purchase
  utilization, pue, host_watts, price_per_kwh   its use and its power
  gpus    how many GPUs the price is for
  offer   a label, such as the vendor's name"""

WEIGHTS = """The --weights file (CSV, .xlsx or YAML) has these columns:
  workload or case   a workload's name, or a glob of cases
  weight             how much it counts; what no line names does not count"""

CRITERIA = """The --criteria file (CSV, .xlsx or YAML) has any of these columns:
  pool, case        what the line applies to; both may be globs
  min, max, unit    bounds, such as 250 TFLOP/s, 90 ms or 90% of reference
  count             the least number of working devices
  power_limit, pcie_width, pcie_gen   the least of each: 700 W, x16, Gen4
  driver_version, cuda_driver_version, torch_version, vbios   a version"""

RESULTS = """A table (CSV, .xlsx or JSON) has a row per result, with these columns:
  required   device_id, pool, case, value, unit
  optional   host, time, workload, higher_is_better, clock, temperature,
             power, gpus (the value is the total of that many GPUs)
Use --column where a column has another name, and --set where it is missing."""

SWEEP = """A sweep file is YAML. Lists multiply, so this one has four cases:
  workloads:
    - {name: gemm, params: {n: [4096, 8192], dtype: [f16, f32]}}
`fleetmark workloads` lists the suites and the workloads."""

FILES = {
    "run": [SWEEP],
    "submit": [SWEEP],
    "rank": [PRICES, WEIGHTS],
    "cost": [PRICES],
    "check": [CRITERIA],
    "report": [PRICES, WEIGHTS, CRITERIA],
    "import": [RESULTS],
}

EXAMPLES = {
    "run": [
        "fleetmark run",
        "fleetmark run standard --address auto --output runs/monday",
        "fleetmark run --workload gemm:n=4096,8192,dtype=f16 --pool A100",
        "fleetmark run --resume --address auto --output runs/monday",
    ],
    "submit": ["fleetmark submit standard --address http://head:8265 --output runs/monday"],
    "devices": ["fleetmark devices", "fleetmark devices --address http://head:8265 --pool A100"],
    "selftest": ["fleetmark selftest", "fleetmark selftest --address auto --max-per-pool 1 --output proof"],
    "workloads": ["fleetmark workloads", "fleetmark workloads gemm", "fleetmark workloads my_model.py"],
    "compare": [
        "fleetmark compare runs/monday --baseline T4",
        "fleetmark compare runs/monday --case gemm --details",
        "fleetmark compare acme=runs/acme bolt=runs/bolt",
    ],
    "layers": ["fleetmark layers runs/monday --case resnet50"],
    "rank": [
        "fleetmark rank runs/monday --prices prices.csv",
        "fleetmark rank runs/monday --prices prices.csv --weights weights.csv",
    ],
    "cost": [
        "fleetmark cost runs/monday --prices prices.csv",
        "fleetmark cost runs/serving --prices prices.csv --limit ttft_p99_s=0.5",
    ],
    "check": [
        "fleetmark check runs/delivery --criteria contract.csv",
        "fleetmark check runs/delivery --rejects --format csv",
        "fleetmark check runs/monday --reference runs/delivery --hosts",
    ],
    "diff": ["fleetmark diff runs/old-driver runs/new-driver"],
    "history": ["fleetmark history runs/nightly", "fleetmark history runs/nightly --since 2026-03-01"],
    "report": [
        "fleetmark report runs/monday --prices prices.csv --output purchase.html",
        "fleetmark report runs/delivery --criteria contract.csv",
    ],
    "import": [
        "fleetmark import results.csv --output runs/vendor",
        "fleetmark import a100.csv --column device_id=uuid --set pool=A100",
        "fleetmark import all_reduce.log --from nccl-tests",
    ],
}

FIRST_STEPS = [
    "fleetmark run standard --output runs/monday",
    "fleetmark rank runs/monday --prices prices.csv",
    "fleetmark check runs/monday",
]


def epilog(command: str) -> str:
    """Return what a command's `--help` prints after its options."""
    return _as_written([*FILES.get(command, ()), _examples(EXAMPLES[command])])


def main_epilog() -> str:
    """Return what `fleetmark --help` prints after the list of commands."""
    return _as_written([_examples(FIRST_STEPS), "`fleetmark COMMAND --help` has each command's options."])


def _examples(commands: list[str]) -> str:
    return "\n  ".join(["Examples:" if len(commands) > 1 else "Example:", *commands])


def _as_written(paragraphs: list[str]) -> str:
    """Join paragraphs, each after the mark that stops click from wrapping it."""
    return "\n\n".join(f"\b\n{paragraph}" for paragraph in paragraphs)
