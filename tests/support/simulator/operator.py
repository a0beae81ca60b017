"""A simulated operator, who reads `check`, drains and repairs the hosts that it lists, and re-tests them."""

from collections import Counter

from fleetmark.orchestrator.model.errors import InputError
from tests.support.simulator.advice import Advice, retests
from tests.support.simulator.scoring import SPANS_HOSTS

ROUNDS = 4  # of re-tests after one sweep: enough for no repair, a repair, and a new card's other sweep
LAST_ROUNDS = 6  # at the end of the month
NO_REPAIR_SHARE = 0.35  # of the visits to a host, which begin with a re-test alone


class Operator:
    """Decides from `check` alone. Only a repair looks at the truth, as a technician would find it."""

    def __init__(self, world, cluster, scores, say):
        self._world, self._cluster, self._scores, self._say = world, cluster, scores, say
        self.reference = None
        self._tried = set()  # the advice followed since its host was last repaired or cleared
        self._was_warm = self._was_busy = False

    def run(self, command):
        """Type a command. Returns the run, or None if the command was refused."""
        self._say(f"$ {command}")
        try:
            recorded = self._cluster.run(command)
        except InputError as error:
            self._say(f"Refused: {error}")
            self._scores.ran(None)
            return None
        self._scores.ran(recorded)
        return recorded

    def attend(self):
        """Read `check` after a sweep, and see to the hosts that it lists. Returns the last advice."""
        if self._was_warm != bool(self._world.warm_room):  # a re-test may now end differently
            self._was_warm, self._tried = not self._was_warm, set()
        if self._was_busy and not self._world.is_busy:  # a case that spans hosts can now find its partners
            self._tried = {key for key in self._tried if not SPANS_HOSTS.search(key[3] or "")}
        self._was_busy = self._world.is_busy
        advice, visited = self._check(), set()
        for _ in range(ROUNDS):
            rows, unrepaired = self._see_to_network(advice), []
            for host in self._world.hosts.values():
                if host.name in advice.hosts:
                    self._world.drain(host)
                    if host not in visited and self._tries_no_repair(host, advice):
                        self._say(f"Re-tests {host.name} without a repair.")
                        unrepaired.append(host)
                    else:
                        self._repair(host)
                    visited.add(host)
                if host.is_drained:
                    rows += self._untried(advice.blocking_on(host.name))
            if not rows:
                break
            before, advice = advice, self._retest(rows)
            for host in unrepaired:
                self._scores.retested_without_repair(host, before, advice)
        self._scores.left_for_the_day(advice)
        return advice

    def sign_off(self, advice):
        """Follow all that remains of the latest advice, with real repairs."""
        self._tried = set()
        for _ in range(LAST_ROUNDS):
            failing = {row.get("host") for row in advice.blocking if row["verdict"] == "fail"}
            for host in self._world.hosts.values():
                if host.name in advice.hosts or host.name in failing:
                    self._repair(host)
            if not (rows := self._see_to_network(advice) + self._untried(advice.blocking)):
                break
            advice = self._retest(rows)
        self._scores.left_for_the_day(advice)
        self._scores.signed_off(advice)

    def _see_to_network(self, advice):
        """Have the uplinks and the hosts at a failed link looked at. Returns the rows to re-test then."""
        links = self._untried([row for row in advice.blocking if " and " in row.get("host", "")])
        for name in sorted({name for row in links for name in row["host"].split(" and ")}):
            self._repair(self._world.hosts[name])
        if advice.of_network and (racks := self._world.mend_uplinks()):
            self._say(f"Mends the uplink of {', '.join(racks)}.")
            return list(advice.of_network)
        return links

    def _tries_no_repair(self, host, advice):
        chance = self._world.chance("no repair", host.name, self._world.day)
        return chance.random() < NO_REPAIR_SHARE and retests(self._untried(advice.blocking_on(host.name)))

    def _untried(self, rows):
        """Keep the rows whose advice is new, since nobody repeats what did not help."""
        return [row for row in rows if _gist(row) not in self._tried]

    def _repair(self, host):
        if done := self._world.repair(host):
            self._say(f"Repairs {host.name}: {', '.join(done)}.")
            self._forget(host)
            self._scores.repaired(host)

    def _forget(self, host):
        self._tried = {key for key in self._tried if key[0] != host.name}

    def _retest(self, rows):
        self._tried.update(map(_gist, rows))
        for command in retests(rows):
            self.run(command)
        return self._check()

    def _check(self):
        advice = Advice(self._cluster.runs, self.reference)
        verdicts = Counter(row["verdict"] for row in advice.blocking)
        counts = "".join(f", {count} {verdict}" for verdict, count in sorted(verdicts.items()))
        self._say(f"check: exit {advice.exit_code}{counts}; hosts: {' '.join(advice.hosts) or 'none'}")
        self._scores.checked(advice)
        for host in self._world.hosts.values():
            if advice.clears(host.name):
                self._forget(host)
            if advice.releases(host.name):
                host.is_drained = False
        return advice


def _gist(row):
    """Reduce a row to its host and its advice. A new `--output` does not make a re-test a different one."""
    commands = (command.partition(" --output ")[0] for command in retests([row]))
    return row.get("host"), row.get("device_id"), row["verdict"], row.get("case"), *commands
