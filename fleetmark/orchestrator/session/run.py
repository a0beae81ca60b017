"""Takes one run from the user's options to a finished run folder."""

import importlib
from concurrent.futures import ThreadPoolExecutor, wait

from fleetmark.orchestrator.inputs.sweeps.expand import Expansion
from fleetmark.orchestrator.model.errors import Interrupted
from fleetmark.orchestrator.model.manifest import Launch
from fleetmark.orchestrator.model.options import RunOptions
from fleetmark.orchestrator.report.console import say, warn
from fleetmark.orchestrator.session import cluster, plan
from fleetmark.orchestrator.session.plan import Plan
from fleetmark.orchestrator.session.signals import Signals
from fleetmark.orchestrator.store import location, reader, warning
from fleetmark.orchestrator.store.reader import StoredRun

# Only other people's packages, which Ray does not import: two threads must not load one package at once.
SLOW_IMPORTS = ("pandas", "scipy.special", "jinja2")


class Session:
    def __init__(
        self, options: RunOptions, expansion: Expansion | None = None, launch: Launch | None = None
    ) -> None:
        """Check all that can be checked without a cluster: the sweep, its files and the destination.

        For a submitted job, `expansion` is the sweep as another machine read it, and `launch` its command.
        """
        self._signals = Signals()
        self._launch = launch or plan.launch_of("run", options.address)
        self._run_id = location.new_run_id()
        if not options.resume:  # a resume needs the stored run first, which may name the sweep
            expansion = expansion or plan.read_sweep(options)
        self.folder = location.choose(options.output, self._run_id, options.resume)
        self._is_resume = location.has_run(self.folder)
        if self._is_resume and not options.resume:
            raise location.already_exists(self.folder)
        if self._is_resume:
            options = options.resuming(reader.read_manifest(self.folder))
        elif options.resume:
            say(f"There is no run to resume in {self.folder}, so one starts there.")
        self._options = options
        self._expansion = expansion or plan.read_sweep(options)

    def dry_run(self) -> Plan:
        """Return what `run` would measure."""
        with cluster.connect(self._options, self._signals) as connected:
            return self._plan(connected)

    def run(self) -> StoredRun:
        """Measure, and write the run folder. An interrupted run is saved too, and then raises Interrupted."""
        with warning.shown_by(warn), ThreadPoolExecutor(1) as background:
            # Starting Ray is seconds of waiting, in which the slow imports fit.
            imports = [background.submit(importlib.import_module, name) for name in SLOW_IMPORTS]
            with cluster.connect(self._options, self._signals) as connected:
                wait(imports)
                from fleetmark.orchestrator.report.html import page
                from fleetmark.orchestrator.session.measuring import measure

                planned = self._plan(connected)
                with connected.actors(planned, self._expansion) as actors:
                    run = measure(planned, self.folder, actors, self._signals)
        # Not in the background: Ray ends the process if another thread frees its objects while it stops.
        page.save(run)
        if self._signals.received:
            raise Interrupted(self._signals.received)
        return run

    def _plan(self, connected: cluster.Cluster) -> Plan:
        cases = connected.cases_of(self._expansion)
        if self._is_resume:
            from fleetmark.orchestrator.session import replacing  # slow to import

            stored = reader.read_run(self.folder)
            replacing.check_resume(stored)
            planned = plan.for_resume(stored, self._options, connected.fleet, cases)
        else:
            planned = plan.for_new_run(
                self._run_id, self._options, self._expansion.sweep, connected.fleet, cases, self._launch
            )
        plan.check_torch(planned)
        return planned
