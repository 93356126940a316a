"""python -m harness.soak [--count N] [--bursts N] [--seed N] [--database NAME] [--broker NAME]"""

import argparse
import secrets
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING

from harness.deployment import Deployment
from harness.record import Event
from harness.servers import BROKERS, DATABASES, Broker, Database
from harness.soak.audit import Audit, Findings
from harness.soak.chaos import Chaos
from harness.soak.ledger import Ledger
from harness.soak.traffic import Traffic
from harness.waiting import wait_for

if TYPE_CHECKING:
    from harness.site.caller import Caller

CADENCE = {"DISCRETENESS": 1, "LEASE": 6}
CALLS_A_SECOND = 100
SHORTEST = 15
DRAINS_WITHIN = 180


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m harness.soak")
    parser.add_argument("--count", type=int, default=20_000, help="calls to arm (default 20,000)")
    parser.add_argument("--bursts", type=int, default=10, help="bursts to arm besides (default 10)")
    parser.add_argument("--burst", type=int, default=2000, help="calls in each (default 2,000)")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--database", choices=DATABASES, default="postgres")
    parser.add_argument("--broker", choices=BROKERS, default="redis")
    options = parser.parse_args()
    # Leave through the blocks below, or the servers and workers would outlive this process.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    servers = f"{options.database} and {options.broker}"
    bursts = [options.burst] * options.bursts
    total = options.count + sum(bursts)
    print(f"Soaking {total:,} calls on {servers} with seed {options.seed}.", flush=True)
    with (
        DATABASES[options.database]() as database,
        BROKERS[options.broker]() as broker,
        Deployment.on(database.url, broker, cadence=CADENCE, env={"SITE_SLICES": "1"}) as site,
    ):
        passed = False
        try:
            passed = soak(site, database, broker, options.count, bursts, options.seed)
        finally:
            if not passed:
                keep_evidence(site)
    return 0 if passed else 1


def soak(
    site: Deployment, database: Database, broker: Broker, count: int, bursts: list[int], seed: int
) -> bool:
    site.migrate()
    ledger, caller, stop = Ledger(), site.caller(), threading.Event()
    chaos = Chaos(site, database, broker, ledger, seed)
    began = time.monotonic()
    with ThreadPoolExecutor() as pool:
        faults = pool.submit(chaos.run, stop)
        try:
            Traffic(caller, ledger, seed).run(count, max(count / CALLS_A_SECOND, SHORTEST), bursts)
        finally:
            stop.set()
        faults.result()
    caller.reconnect()
    with suppress(TimeoutError):
        timeout = DRAINS_WITHIN + sum(bursts) / 1000
        wait_for(lambda: not unfinished(caller), "the calls", timeout=timeout, interval=1)
    starts = site.record.starts()
    findings = Audit(ledger, starts, site.record.ends(), caller.labels(state="dropped")).findings()
    others = {
        "rows left unfinished": unfinished(caller),
        "crashes": len(chaos.casualties()),
        "internal errors logged": len(site.internal_errors()),
    }
    for name, figure in (figures(ledger, findings, starts) | others).items():
        print(f"{name:<44}{figure:>7,}")
    print(f"{'seconds':<44}{time.monotonic() - began:>7.0f}")
    explain(site, ledger, findings.violations[:10])
    return not findings.violations and not any(others.values())


def unfinished(caller: Caller) -> int:
    states = caller.states()
    return sum(states.get(state, 0) for state in ("pending", "sent", "queued", "running"))


def figures(ledger: Ledger, findings: Findings, starts: list[Event]) -> dict[str, int]:
    kinds = Counter(fault.kind for fault in ledger.faults)
    shared = {start.label for start in starts if start.detail and start.detail["size"] > 1}
    return {
        "calls": len(ledger.entries),
        "  ran to their end": len(findings.ran),
        "  cancelled, replaced or not kept": len(findings.withdrawn),
        "  cancelled too late, then killed": len(findings.cut_short),
        "  did not run after an operation raised": len(findings.unknown),
        "  dropped, past their overdue": len(findings.dropped),
        "started in a slice": len({start.label for start in starts if start.sliced}),
        "started in a batch with others": len(shared),
        "rescheduled": sum(entry.moved_at is not None for entry in ledger.entries),
        "cancelled or replaced too late": sum(e.too_late_at is not None for e in ledger.entries),
        "with an operation that raised": sum(e.unknown is not None for e in ledger.entries),
        "faults": len(ledger.faults),
        **{f"  {kind}": kinds[kind] for kind in sorted(kinds)},
        "repeats": len(findings.repeats),
        "unexplained repeats": len(findings.unexplained_repeats),
        "lost": len(findings.lost),
        "early": len(findings.early),
        "past overdue": len(findings.past_overdue),
        "started more often than attempts": len(findings.too_often),
        "started after a True cancel": len(findings.started_after_cancel),
    }


def explain(site: Deployment, ledger: Ledger, labels: list[str]) -> None:
    for entry in ledger.entries:
        if entry.label in labels:
            events = site.record.starts(entry.label) + site.record.ends(entry.label)
            print(f"\n{entry}", *sorted(events, key=lambda event: event.time), sep="\n  ")
    if labels:
        print("\nFaults:", *ledger.faults, sep="\n  ")


def keep_evidence(site: Deployment) -> None:
    kept = tempfile.mkdtemp(prefix="cadence-soak-")
    sockets = shutil.ignore_patterns("*.socket")
    shutil.copytree(site.directory, kept, ignore=sockets, dirs_exist_ok=True)
    print(f"The record and the logs are in {kept}.")


if __name__ == "__main__":
    sys.exit(main())
