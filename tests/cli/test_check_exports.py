"""What `check` gives to other tools: Prometheus, JUnit and a list of hosts."""

import subprocess
from xml.etree import ElementTree

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.deliveries import delivery
from tests.support.programs import FLEETMARK, environment, fleetmark

HEALTHY = [1.0, 1.01, 0.99, 1.0, 1.02, 0.98, 1.0]
ODD_NAMES = [
    'a"b',
    "a\\n",
    "a\nb",
    "a\rb",
    "a\x1b[2Jb",
    "<&]]>",
    "-f",
    "x} 1\n# EOF",
    "größe",
    "a\x00b",
    "a b",
]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """node0 fails twice, node2 was busy, and node3 has a device that nothing can judge."""
    return delivery(
        tmp_path_factory.mktemp("mixed") / "run",
        [2.0, 2.0, None, 1.0, *HEALTHY * 2],
        hosts=["node0", "node0", *(f"node{n}" for n in range(2, 18))],
        pools=["X1"] * 3 + ["lone"] + ["X1"] * 14,
    )


@pytest.fixture(scope="module")
def oddly_named(tmp_path_factory):
    hosts = [*ODD_NAMES, "all", "n[1-9]", "a,b", "gpu-7.example.org"]
    healthy = HEALTHY * 10
    return delivery(
        tmp_path_factory.mktemp("odd") / "run",
        [2.0] * len(hosts) + healthy,
        hosts=hosts + [f"good{n}" for n in range(len(healthy))],
    )


def samples_of(text):
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    assert len({(sample.name, *sample.labels.items()) for sample in samples}) == len(samples)
    assert all(sample.timestamp is None for sample in samples)
    assert text.endswith("\n")
    return samples


def values(samples, name, **labels):
    return [s.value for s in samples if s.name == f"fleetmark_{name}" and labels.items() <= s.labels.items()]


def test_prometheus_has_each_verdict_and_the_numbers_of_a_reject(mixed):
    samples = samples_of(fleetmark("check", mixed, "--format", "prometheus", expect=1).stdout)
    verdicts = {
        s.labels["device_id"]: s.labels["verdict"] for s in samples if s.name.endswith("_verdict") and s.value
    }
    assert [verdicts[f"GPU-{n}"] for n in range(5)] == ["fail", "fail", "not_measured", "warn", "pass"]
    assert values(samples, "device_verdict", device_id="GPU-4", verdict="fail") == [0]
    assert values(samples, "device_measured_value", device_id="GPU-0", unit="s", serial="SN0") == [2]
    assert values(samples, "device_required_value", device_id="GPU-0") == [pytest.approx(1.05, abs=0.03)]
    assert values(samples, "devices", pool="X1", verdict="pass") == [14]
    assert values(samples, "check_failed") == [1]
    assert values(samples, "run_timestamp_seconds")[0] > 1e9


def test_findings_about_one_pool_make_no_repeated_series_or_test_case(mixed, tmp_path):
    (tmp_path / "terms.csv").write_text("pool,count\nX1,50\nX1,60")
    arguments = ("check", mixed, "--criteria", tmp_path / "terms.csv", "--rejects", "--format")
    samples = samples_of(fleetmark(*arguments, "prometheus", expect=1).stdout)
    assert values(samples, "fleet_findings", pool="X1", verdict="fail") == [2]
    assert values(samples, "devices", pool="X1", verdict="pass") == [14]
    cases = ElementTree.fromstring(fleetmark(*arguments, "junit", expect=1).stdout).iter("testcase")
    assert {case.get("name") for case in cases} == {"GPU-0", "GPU-1", "the whole pool", "the whole pool (2)"}


def test_names_stay_text_in_prometheus_whatever_the_locale(oddly_named):
    command = [*FLEETMARK, "check", oddly_named, "--format", "prometheus"]
    done = subprocess.run(
        command, env=environment(PYTHONIOENCODING="ascii"), capture_output=True, check=False
    )
    hosts = {s.labels["host"] for s in samples_of(done.stdout.decode()) if s.name.endswith("measured_value")}
    assert hosts >= {'a"b', "a\\n", "a\nb", r"a\rb", r"a\x1b[2Jb", "x} 1\n# EOF", "größe", r"a\x00b", "a b"}


def facts_of(case):
    lines = case.findtext("system-out").partition("\n\n")[0].split("\n")
    return dict(line.split("=", 1) for line in lines)


@pytest.mark.parametrize("options", [[], ["--fail-on", "warn"], ["--rejects"]])
def test_junit_has_only_what_jenkins_allows(mixed, options):
    counts = {"name", "tests", "failures", "errors"}
    attributes_and_children = {
        "testsuites": (counts, {"testsuite"}),
        "testsuite": (counts, {"testcase"}),
        "testcase": ({"classname", "name"}, {"failure", "error", "system-out"}),
        "failure": ({"type", "message"}, set()),
        "error": ({"type", "message"}, set()),
        "system-out": (set(), set()),
    }
    root = ElementTree.fromstring(fleetmark("check", mixed, "--format", "junit", *options, expect=1).stdout)
    assert root.tag == "testsuites" and root.find("testsuite/testcase/failure") is not None
    for element in root.iter():
        attributes, children = attributes_and_children[element.tag]
        assert set(element.attrib) == attributes and {child.tag for child in element} <= children


def test_names_stay_text_in_junit(oddly_named):
    text = fleetmark("check", oddly_named, "--format", "junit", expect=1).stdout
    assert text.isascii()
    hosts = {facts_of(case)["host"] for case in ElementTree.fromstring(text).iter("testcase")}
    assert hosts >= {'a"b', r"a\nb", "<&]]>", r"a\x1b[2Jb", "größe", r"a\x00b"}


@pytest.mark.parametrize(("fail_on", "failures", "of_warning"), [("fail", 2, []), ("warn", 3, ["failure"])])
def test_junit_has_a_case_for_each_device(mixed, fail_on, failures, of_warning):
    done = fleetmark("check", mixed, "--format", "junit", "--fail-on", fail_on, expect=1)
    root = ElementTree.fromstring(done.stdout)
    assert [int(root.get(name)) for name in ("tests", "failures", "errors")] == [18, failures, 1]
    assert {suite.get("name"): suite.get("tests") for suite in root} == {"X1": "17", "lone": "1"}
    outcomes = {case.get("name"): [child.tag for child in case[:-1]] for case in root.iter("testcase")}
    assert [outcomes[f"GPU-{n}"] for n in (0, 2, 3, 4)] == [["failure"], ["error"], of_warning, []]
    verdicts = {case.get("name"): facts_of(case)["verdict"] for case in root.iter("testcase")}
    assert [verdicts[f"GPU-{n}"] for n in (0, 2, 3, 4)] == ["fail", "not_measured", "warn", "pass"]


def test_hosts_lists_a_failing_host_once_and_does_not_drain_a_busy_one(mixed):
    done = fleetmark("check", mixed, "--hosts", expect=1)
    assert done.stdout == "node0\n"
    assert "not in the list of hosts: node2" in done.stderr
    assert (
        fleetmark("check", mixed, "--hosts", "--fail-on", "warn", expect=1).stdout == "node0\nnode2\nnode3\n"
    )


def test_hosts_leaves_out_and_names_what_a_command_could_misread(oddly_named):
    done = fleetmark("check", oddly_named, "--hosts", expect=1)
    assert done.stdout == "gpu-7.example.org\n"
    assert "leaves out 14 failing hosts" in done.stderr
    assert "'-f'" in done.stderr


def test_a_reject_with_no_host_is_named(tmp_path):
    lines = [f"d{n},X1,job,{seconds},s" for n, seconds in enumerate([2, *HEALTHY])]
    (tmp_path / "in.csv").write_text("\n".join(["device_id,pool,case,value,unit", *lines]))
    fleetmark("import", tmp_path / "in.csv", "--output", tmp_path / "run")
    done = fleetmark("check", tmp_path / "run", "--hosts", expect=1)
    assert not done.stdout
    assert "No single host is known for the findings about d0" in done.stderr


def test_a_warning_fails_only_when_asked(mixed, tmp_path):
    assert not fleetmark("check", mixed, "--pool", "lone", "--hosts", expect=0).stdout
    fleetmark("check", mixed, "--pool", "lone", "--fail-on", "warn", expect=1)
    fleetmark("check", delivery(tmp_path / "good", HEALTHY), "--fail-on", "warn", expect=0)


@pytest.mark.parametrize(
    "arguments",
    [
        ("check", "--hosts", "--format", "json"),
        ("check", "--hosts", "--rejects", "--fail-on", "warn"),
        ("check", "--fail-on", "pass"),
        ("compare", "--format", "junit"),
    ],
)
def test_options_that_do_not_go_together_are_refused(mixed, arguments):
    assert not fleetmark(*arguments, mixed, expect=2).stdout
