"""Words each kind of finding. A new kind gets one function here."""

from dataclasses import dataclass
from functools import singledispatch

from fleetmark.orchestrator.analysis.acceptance import causes
from fleetmark.orchestrator.analysis.acceptance import findings as kinds
from fleetmark.orchestrator.analysis.acceptance.findings import Doubt, Verdict
from fleetmark.orchestrator.analysis.health.faults import HealthFault
from fleetmark.orchestrator.model.errors import suggest
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.report import formatting
from fleetmark.orchestrator.report.wording import health_sentences
from fleetmark.orchestrator.report.wording.status_phrases import outcome

# What an odd reading is called, and its unit.
READINGS = {
    "temperature_c": ("a higher temperature", "°C"),
    "power_limit_w": ("a lower power limit", "W"),
    "sm_clock_mhz": ("a lower clock", "MHz"),
    "pcie_width": ("a narrower PCIe link", "lanes"),
    "pcie_gen": ("an older PCIe generation", ""),
    "power_w": ("a lower power draw", "W"),
}
# Each completes the sentence of `only_a_warning`.
DOUBTS = {
    Doubt.SMALL_POOL: "the pool is too small to be sure",
    Doubt.CHANCE: "with so many measurements, one this slow can occur by chance",
    Doubt.LARGE_GROUP: "many devices are as slow, which cooling or the site's settings may explain",
    Doubt.WIDE_SPREAD: "the pool's devices vary widely",
    Doubt.ONE_NIGHT: "the gap is small, and only its newest run of this one case shows it",
    Doubt.OTHER_SOFTWARE: "its peers were measured with other software",
    Doubt.OTHER_LOAD: "its peers were measured with another load on their hosts",
}
# The columns that criteria and `diff` name, as a sentence calls them.
PROPERTY_NAMES = {
    "driver_version": "driver version",
    "cuda_driver_version": "CUDA driver version",
    "torch_version": "torch version",
    "spconv_version": "spconv version",
    "python_version": "Python version",
    "vbios": "VBIOS",
    "host_cpu": "host CPU",
    "power_limit": "power limit",
    "power_limit_w": "power limit in watts",
    "pcie_gen": "PCIe generation",
    "pcie_width": "PCIe link width",
}
UNCONFIRMED = "More measurements are needed to confirm this."


@dataclass(frozen=True)
class FindingText:
    """A finding's sentence, and its short forms for the columns of a reject list."""

    sentence: str
    measured: str | None = None
    required: str | None = None
    cause: str | None = None
    figure: str | None = None  # a slow device's result in a few words, for a row in a list of devices


@singledispatch
def word(finding: kinds.Finding) -> FindingText:
    """Put a finding into words, with the function that is registered for its kind."""
    raise TypeError(f"{type(finding).__name__} has no wording in {__name__}.")


def node_names(finding: kinds.Finding) -> str:
    """Name a finding's node, or both ends of its link."""
    return " and ".join(finding.nodes)


def only_a_warning(reason: str) -> str:
    """Say why a finding does not fail its device."""
    return f"This is only a warning, because {reason}."


def limit_sentence(limit: str, is_min: bool) -> str:
    """Give the value that a device needed to pass."""
    return f"The {'minimum' if is_min else 'maximum'} allowed is {limit}."


def distinct_digits(number: float, limit: float) -> tuple[str, str]:
    """Write a figure and its limit, with more digits if three would make them look equal."""
    texts = formatting.digits(number), formatting.digits(limit)
    return (f"{number:,.5g}", f"{limit:,.5g}") if texts[0] == texts[1] else texts


def _limit(figure: str, is_min: bool) -> str:
    return f"at least {figure}" if is_min else f"at most {figure}"


# General kinds


@word.register
def _beyond_limit(finding: kinds.BeyondLimit) -> FindingText:
    measured = f"{distinct_digits(finding.value, finding.limit)[0]} {finding.unit}".rstrip()
    required = _limit(f"{finding.limit:g} {finding.unit}".rstrip(), finding.is_min)
    figure = f"a {finding.name} of {measured}" if finding.name else measured
    source = "the criteria require" if finding.is_contract else "Fleetmark requires"
    sentence = f"{finding.case} gave {figure}; {source} {required}."
    if finding.doubts:
        sentence += (
            f" This can't fail the device, because {' and '.join(flag.meaning for flag in finding.doubts)}."
        )
    return FindingText(sentence, measured, required)


@word.register
def _mismatch(finding: kinds.Mismatch) -> FindingText:
    name = PROPERTY_NAMES.get(finding.name, finding.name)
    state = "not known" if finding.actual is None else f"{finding.actual}, not {finding.wanted}"
    return FindingText(f"Its {name} is {state}.", finding.actual, finding.wanted)


@word.register
def _flag_raised(finding: kinds.FlagRaised) -> FindingText:
    message = finding.message or ""
    if finding.flag.meaning in message:
        sentence = f"In {finding.case}: {message}"
    else:
        sentence = f"In {finding.case}, it {finding.flag.meaning}. {message}".rstrip()
    return FindingText(sentence, finding.flag.value, "no health fault", finding.flag.value)


@word.register
def _health_fault(finding: HealthFault) -> FindingText:
    measured = health_sentences.figure(finding.value, finding.unit)
    required = health_sentences.required(finding)
    return FindingText(health_sentences.sentence(finding), measured, required, finding.signal)


# Failures and gaps


@word.register
def _case_failed(finding: kinds.CaseFailed) -> FindingText:
    sentence = f"{finding.case} {outcome(finding.status)}. {finding.message or ''}".rstrip()
    return FindingText(sentence, finding.status, Status.OK)


@word.register
def _node_group_failed(finding: kinds.NodeGroupFailed) -> FindingText:
    sentence = f"On the GPUs of its node together, {_case_failed(finding).sentence}"
    return FindingText(sentence, finding.status, Status.OK, "the node")


@word.register
def _pool_group_failed(finding: kinds.PoolGroupFailed) -> FindingText:
    sentence = (
        f"On {finding.seen_on}, {_case_failed(finding).sentence} Any node of the group may be the cause."
    )
    return FindingText(sentence, finding.status, Status.OK)


@word.register
def _implausible_value(finding: kinds.ImplausibleValue) -> FindingText:
    return FindingText(f"{finding.case} gave {finding.value:g} {finding.unit}, which no working device can.")


@word.register
def _no_measurement(finding: kinds.NoMeasurement) -> FindingText:
    return FindingText("It has no measurement.")


@word.register
def _gpus_never_came(finding: kinds.GpusNeverCame) -> FindingText:
    return FindingText(f"{finding.count} of the expected GPUs did not join the cluster.")


@word.register
def _only_contended(finding: kinds.OnlyContended) -> FindingText:
    return FindingText(f"{finding.case} was measured only while another program used the device.")


@word.register
def _little_memory_tested(finding: kinds.LittleMemoryTested) -> FindingText:
    return FindingText(f"{finding.case} could test only {finding.share:.0%} of its memory.")


# Criteria


@word.register
def _too_few_devices(finding: kinds.TooFewDevices) -> FindingText:
    sentence = (
        f"Only {finding.present:,} of the {finding.required:,} required devices are present and working."
    )
    return FindingText(sentence, str(finding.present), str(finding.required))


@word.register
def _no_such_pool(finding: kinds.NoSuchPool) -> FindingText:
    return FindingText(f"{finding.line} matches no pool. {suggest(finding.pool or '', finding.known_pools)}")


@word.register
def _lacks_contract_figure(finding: kinds.LacksContractFigure) -> FindingText:
    return FindingText(f"It has no result for {finding.missing_case}, which the criteria cover.")


# Digests


@word.register
def _no_majority_digest(finding: kinds.NoMajorityDigest) -> FindingText:
    return FindingText(
        f"The outputs of {finding.case} differ between devices, and no majority shows which is right. "
        "Check that the workload is deterministic."
    )


@word.register
def _odd_digest(finding: kinds.OddDigest) -> FindingText:
    sentence = (
        f"Its output of {finding.case} differs from that of "
        f"{finding.majority:,} devices with the same model and software."
    )
    if not finding.twins:
        return FindingText(sentence, finding.digest, finding.usual, "silent data corruption")
    sentence += (
        f" {formatting.count(finding.twins, 'other device')} gave the same output as this one, "
        "so look for a difference in their set-up."
    )
    return FindingText(sentence, finding.digest, finding.usual)


# Speed


@word.register
def _slow_device(finding: kinds.SlowDevice) -> FindingText:
    value, median, bar = (
        formatting.value(number, finding.unit) for number in (finding.value, finding.median, finding.bar)
    )
    required = _limit(bar, is_min=finding.higher_is_better)
    worse = "worse" if finding.worse is None else f"{finding.worse:.1%} worse"
    peers = "faster devices" if finding.is_of_fast_population else "median"
    sentences = [f"{finding.case} is {worse} than the pool's {peers}: {value} against {median}."]
    if finding.doubt:
        doubt = finding.doubt
        sentences.append(only_a_warning(doubt.meaning if isinstance(doubt, Flag) else DOUBTS[doubt]))
    else:
        sentences.append(limit_sentence(bar, finding.higher_is_better))
    if finding.missed_retest:
        sentences.append(f"Its re-test {outcome(finding.missed_retest)}.")
    cause = cause_text(finding.causes)
    if cause:
        sentences.append(f"Likely cause: {cause}.")
    figure = with_own_causes(value if finding.worse is None else worse, finding.causes)
    return FindingText(" ".join(sentences), value, required, cause, figure)


def with_own_causes(figure: str, likely: tuple[causes.Cause, ...]) -> str:
    """Add to a device's figure the causes that are its own, and not its host's."""
    own = tuple(cause for cause in likely if isinstance(cause, causes.OddReading | causes.OddDriver))
    return f"{figure}, with {cause_text(own)}" if own else figure


def cause_text(likely: tuple[causes.Cause, ...]) -> str | None:
    """Word the likely causes of a slow figure, if there are any."""
    return "; ".join(map(_cause, likely)) or None


def _cause(cause: causes.Cause) -> str:
    match cause:
        case causes.OddReading(column, value, typical):
            name, unit = READINGS[column]
            reading = f"{value:g} {unit}".rstrip()
            return f"{name}, {reading} against {typical:g}"
        case causes.OddDriver(version, usual):
            return f"driver {version} against {usual}"
        case causes.WholeHostSlow(devices):
            every = "both" if devices == 2 else f"all {devices}"
            return f"the host, as {every} of its measured devices are slow"
        case causes.LinksWithinNode():
            return "the links within its node"


@word.register
def _slow_host(finding: kinds.SlowHost) -> FindingText:
    sentence = f"Its host is {finding.worse:.0%} slower than the pool's other hosts, in the median case."
    return FindingText(sentence, cause="the host")


@word.register
def _sagged(finding: kinds.Sagged) -> FindingText:
    measured = f"{finding.ratio:.1%} of its initial speed"
    pool = "" if finding.pool_ratio is None else f"; its pool keeps {finding.pool_ratio:.1%}"
    required = None if finding.min_ratio is None else f"at least {finding.min_ratio:.1%}"
    cause = None if finding.first_throttle_s is None else f"throttling from {finding.first_throttle_s:,.0f} s"
    return FindingText(f"During {finding.case} it slowed to {measured}{pool}.", measured, required, cause)


@word.register
def _dipped(finding: kinds.Dipped) -> FindingText:
    measured = f"{finding.ratio:.0%} of its initial speed"
    usual = f"its pool typically stays above {finding.pool_ratio:.0%}"
    return FindingText(f"For part of {finding.case} it fell to {measured}; {usual}.", measured)


# Pairs of nodes


@word.register
def _slow_node(finding: kinds.SlowNode) -> FindingText:
    clause, measured, required = _pair_figures(finding)
    partners = formatting.count(finding.partners, "healthy partner")
    evidence = f"{clause}, with {finding.slow_partners} of {partners}."
    if finding.verdict == Verdict.FAIL:
        sentence = f"Its node, {node_names(finding)}, is at fault, rather than a single link: {evidence}"
        return FindingText(sentence + _ports_note(finding), measured, required, "the node")
    sentence = f"Its node, {node_names(finding)}, or a link may be at fault: {evidence} {UNCONFIRMED}"
    return FindingText(sentence + _host_bound_note(finding) + _ports_note(finding), measured, required)


@word.register
def _slow_link(finding: kinds.SlowLink) -> FindingText:
    clause, measured, required = _pair_figures(finding)
    if finding.is_proven:
        sentence = (
            f"The link between {node_names(finding)} is at fault, rather than either node: {clause}. "
            "Both are fast with other partners."
        )
        return FindingText(sentence + _ports_note(finding), measured, required, "the link")
    sentence = (
        f"Between {node_names(finding)}, {clause}. That is too little evidence to blame the link or a node."
    )
    return FindingText(sentence + _host_bound_note(finding) + _ports_note(finding), measured, required)


def _ports_note(finding: kinds.PairFinding) -> str:
    """Cite the ports that may explain a slow node or link."""
    return "".join(
        f" A port fault on {node_names(fault)} may explain it. {health_sentences.reading(fault)}."
        for fault in finding.port_faults
        if isinstance(fault, HealthFault)
    )


def _pair_figures(finding: kinds.PairFinding) -> tuple[str, str, str]:
    """Return a clause on what the slow pairs gave, then the measured and the required figure."""
    if finding.fault:
        return f"{finding.case} {outcome(finding.fault)}", finding.fault, Status.OK
    measured, typical, proof = (
        formatting.pair_speed(seconds, finding.bus_gigabytes)
        for seconds in (finding.seconds, finding.typical, finding.proof)
    )
    figure = f"{measured} of bus bandwidth" if finding.bus_gigabytes else measured
    clause = f"{finding.case} gave {figure} against a typical {typical}"
    return clause, measured, _limit(proof, is_min=bool(finding.bus_gigabytes))


def _host_bound_note(finding: kinds.PairFinding) -> str:
    if finding.is_host_bound:
        return f" {only_a_warning(Flag.HOST_BOUND.meaning)}"
    return ""


@word.register
def _no_good_partner(finding: kinds.NoGoodPartner) -> FindingText:
    return FindingText(f"{finding.case} has no usable result for its node with a healthy partner node.")


@word.register
def _wrong_result_in_pair(finding: kinds.WrongResultInPair) -> FindingText:
    sentence = (
        f"{finding.case} gave a wrong result between {node_names(finding)}. "
        "Either node, or the link, may be the cause."
    )
    return FindingText(sentence, Status.WRONG_RESULT, Status.OK)


@word.register
def _pair_failed_once(finding: kinds.PairFailedOnce) -> FindingText:
    return FindingText(f"{finding.case} failed once between {node_names(finding)}, and then worked.")


@word.register
def _uneven_network(finding: kinds.UnevenNetwork) -> FindingText:
    quick = formatting.pair_speed(finding.quick_seconds, finding.bus_gigabytes)
    slow = formatting.pair_speed(finding.slow_seconds, finding.bus_gigabytes)
    return FindingText(
        f"In {finding.case}, pairs of healthy nodes run at two speeds, about {quick} and {slow}, "
        "as they would within and between racks. Nodes are judged against the slower one."
    )


# Pairs of GPUs within a node


@word.register
def _slow_gpu(finding: kinds.SlowGpu) -> FindingText:
    clause, measured, required = _pair_figures(finding)
    sentence = f"{clause}, with {finding.slow_partners} of the {finding.partners} other GPUs of its node."
    cause = "its NVLinks or PCIe link"
    if finding.is_whole_node:
        cause = "the links within its node"
    elif finding.shares_with:
        cause = f"the PCIe switch that it shares with {formatting.listed(finding.shares_with)}"
    proof = "" if finding.verdict == Verdict.FAIL else f" {UNCONFIRMED}"
    return FindingText(f"{sentence} Likely cause: {cause}.{proof}", measured, required, cause)


@word.register
def _slow_gpu_link(finding: kinds.SlowGpuLink) -> FindingText:
    clause, measured, required = _pair_figures(finding)
    sentence = f"Between {' and '.join(finding.gpus)} of {node_names(finding)}, {clause}."
    if finding.fault == Status.WRONG_RESULT:
        return FindingText(f"{sentence} Either GPU, or their link, may be the cause.", measured, required)
    if finding.is_proven:
        return FindingText(f"{sentence} Their link is at fault.", measured, required, "the link")
    return FindingText(f"{sentence} {UNCONFIRMED}", measured, required)
