"""What is measured, and on which sides. Code is named by path: a side's imports stay its own."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Library:
    title: str
    side: str


SIDES = {
    "cadence": Library("Cadence", "cadence:Cadence"),
    "celery": Library("Celery", "eta:Eta"),
    "clocked": Library("django-celery-beat", "clocked:Clocked"),
    "redbeat": Library("celery-redbeat", "redbeat:Redbeat"),
    "procrastinate": Library("Procrastinate", "procrastinate:Procrastinate"),
    "pgqueuer": Library("PgQueuer", "pgqueuer:PgQueuer"),
}


@dataclass(frozen=True)
class Measure:
    """Each side's trial. A measure holds both sides of its ratios, so it can be re-run alone."""

    trials: dict[str, str]
    rounds: int = 3
    default: bool = True
    sqlite: bool = False
    timeout: float = 300
    #: The part of the page that shows it.
    section: str = "benchmarks"


BASELINE = {"celery": "arming:baseline"}
SCHEDULERS = ["cadence", "clocked", "redbeat"]

MEASURES = {
    "arm": Measure(
        dict.fromkeys(SIDES, "arming:peer")
        | {"cadence": "statements:arm_and_count", "celery": "arming:plain"}
    ),
    "handover": Measure(dict.fromkeys(SCHEDULERS, "throughput:hand_over") | BASELINE),
    "burst": Measure(
        dict.fromkeys(SIDES, "throughput:burst") | {"cadence": "throughput:burst_and_batches"}
    ),
    "backlog": Measure(
        {
            "cadence": "backlog:drain",
            "celery": "backlog:beside_celery",
            "pgqueuer": "throughput:burst",
        },
        rounds=1,
        timeout=900,
    ),
    "behind": Measure({"cadence": "backlog:behind_a_million"}, rounds=1, timeout=900),
    "lateness": Measure({"cadence": "lateness:loaded", "celery": "lateness:unloaded"}),
    "cpu": Measure(dict.fromkeys(["cadence", "procrastinate", "pgqueuer"], "cpu:cpu"), rounds=1),
    "paths": Measure({"cadence": "survey:every_path"} | BASELINE),
    "sqlite": Measure({"cadence": "survey:portable_paths"} | BASELINE, sqlite=True),
    "scale": Measure({"cadence": "scale:scale"}, rounds=1, timeout=1800),
    "flood": Measure({"cadence": "flood:mixed"}, rounds=1, timeout=1800),
    "admin": Measure({"cadence": "admin:pages"}, rounds=1, timeout=900, section="admin"),
    "gateway": Measure({"cadence": "gateway:gateway"}, rounds=2, section="gateway"),
    "schedules_store": Measure(
        dict.fromkeys(SCHEDULERS, "schedules:store") | {"cadence": "schedule_paths:store"},
        section="schedules",
    ),
    "schedules_held": Measure(
        dict.fromkeys(SCHEDULERS, "schedules:held") | {"cadence": "schedules:held_with_delays"},
        rounds=1,
        section="schedules",
    ),
    "schedules_due": Measure(
        dict.fromkeys(SCHEDULERS, "schedules:all_due"), rounds=1, section="schedules"
    ),
    # Too long for the default run; ask for them by name.
    "lateness_all": Measure(
        dict.fromkeys(SIDES, "lateness:loaded"), rounds=1, default=False, timeout=900
    ),
    "flood_ordinary": Measure({"cadence": "flood:ordinary"}, rounds=1, default=False, timeout=3600),
}
# Names that `--only` takes for several measures.
GROUPS = {"schedules": [name for name, each in MEASURES.items() if each.section == "schedules"]}

# The parts of the comparison of databases and brokers, in which Cadence is the only side.
PARTS = {
    "calls": Measure({"cadence": "setups:calls"}),
    "flow": Measure({"cadence": "setups:flow"}),
    "punctuality": Measure({"cadence": "setups:punctuality"}, rounds=1),
    "disk": Measure({"cadence": "setups:disk"}, rounds=1),
}
