"""Hosts in network namespaces of their own, on one bridge."""

import contextlib
import subprocess

import psutil
import pytest

NETWORK = "10.213.0"


def ip(command, under=()):
    subprocess.run([*under, "ip", *command.split()], check=True)


@contextlib.contextmanager
def namespaces(count):
    """Each joined to this one by a bridge. Yields the prefix that runs a command in each, node0 and so on."""
    if {"lo"} != {name for name, stats in psutil.net_if_stats().items() if stats.isup}:
        pytest.skip(
            "this test changes the network, so it runs only in a namespace of its own, as under .ci/run"
        )
    with contextlib.ExitStack() as stack:
        ip("link add fleet type bridge")
        stack.callback(ip, "link delete fleet")
        ip(f"address add {NETWORK}.1/24 dev fleet")
        ip("link set fleet up")
        prefixes = []
        for number in range(count):
            command = ["unshare", "--net", "--uts", "sh", "-c", f"hostname node{number}; echo; exec cat"]
            holder = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
            holder.stdout.readline()
            ip(f"link add wire{number} type veth peer name eth0 netns {holder.pid}")
            stack.callback(ip, f"link delete wire{number}")
            ip(f"link set wire{number} master fleet up")
            prefixes.append(inside := ["nsenter", f"--target={holder.pid}", "--net", "--uts"])
            for step in (
                "link set lo up",
                f"address add {NETWORK}.{number + 2}/24 dev eth0",
                "link set eth0 up",
            ):
                ip(step, inside)
        yield prefixes


def tc(command, under):
    subprocess.run([*under, "tc", *command.split()], check=True)


def limit(prefix, mbit, slow_to=None):
    """The speed at which a host sends. `slow_to` is another host's number, and a lower speed to it alone."""
    subprocess.run([*prefix, "tc", "qdisc", "delete", "dev", "eth0", "root"], capture_output=True)
    tc("qdisc add dev eth0 root handle 1: htb default 1", prefix)
    for place, speed in enumerate([mbit, *([slow_to[1]] if slow_to else [])], 1):
        tc(
            f"class add dev eth0 parent 1: classid 1:{place} htb rate {speed}mbit burst 64k quantum 9000",
            prefix,
        )
    if slow_to:
        match = f"match ip dst {NETWORK}.{slow_to[0] + 2}"
        tc(f"filter add dev eth0 parent 1: protocol ip u32 {match} flowid 1:2", prefix)
