"""Reads the result of the public `fleetmark.check`, which is all that the operator and the scoring see."""

import fleetmark
from tests.support.simulator import commands

BLOCKING = ("fail", "not_measured")  # the verdicts that keep the exit code from 0


class Advice:
    """What `check` says of a folder of runs."""

    def __init__(self, runs, reference=None):
        table = fleetmark.check(runs, reference=reference)
        self.exit_code, self.hosts = table.attrs["exit_code"], list(table.attrs["hosts"])
        self._passing_hosts = table.attrs.get("passing_hosts")
        # An empty cell may be None, NaN or "", and is left out.
        self._rows = [
            {name: value for name, value in row.items() if value and isinstance(value, str)}
            for row in table.to_dict("records")
        ]
        self.blocking = [row for row in self._rows if row["verdict"] in BLOCKING]
        # The rows about a link, or the network of a pool.
        self.of_network = [
            row for row in self._rows if "device_id" not in row and "group=" in row.get("case", "")
        ]

    def blocking_on(self, host_name):
        return [row for row in self.blocking if host_name in row.get("host", "").split(" and ")]

    def clears(self, host_name):
        """Say whether the host is neither listed nor has a GPU that failed or lacks a measurement."""
        return host_name not in self.hosts and not self.blocking_on(host_name)

    def releases(self, host_name):
        """Say whether the host can return to service."""
        return self.clears(host_name) if self._passing_hosts is None else host_name in self._passing_hosts

    def verdict_of(self, host, card):
        """Return the verdict on the card, or else on its empty slot, or None if neither has a row."""
        own = [row for row in self._rows if row.get("device_id") == card.device_id]
        slot = (host.name, card.pci_address)
        of_slot = (row for row in self._rows if (row.get("host"), row.get("pci_address")) == slot)
        return next((row["verdict"] for row in own or of_slot), None)


def retests(rows):
    """List the commands that these rows print, each once."""
    return list(dict.fromkeys(command for row in rows for command in commands.split(row.get("retest", ""))))
