"""The admin's pages with a million calls, against a thousand."""

from statistics import median

from benchmarks import report
from benchmarks.results import Results

MIXES = {"done": "mostly done", "pending": "mostly pending"}
#: Each with its address within the list's.
PAGES = {
    "Overview": "overview/",
    "List": "",
    "List, page 20": "?p=20",
    "State: pending": "?state=pending",
    "State: done": "?state=done",
    "State: failed": "?state=failed",
    "State: cancelled (none)": "?state=cancelled",
    "Task (common)": "?task=benchmarks.measures.admin.work",
    "Task (none)": "?task=rare",
    "Queue (none)": "?queue=rare",
    "Region": "?region=0",
    "Due: late (none)": "?due=late",
    "Due: next 7 days": "?due=next-week",
    "Due: past 7 days": "?due=past-week",
    "Pending, of a task (none)": "?state=pending&task=rare",
    "Failed, with one error": "?state=failed&error=ValueError",
    "Search for a key": "?q=needle",
    "Search for a prefix": "?q=need*",
}
TIMES, MILLISECONDS = 2, 300


def holds(small: float, large: float) -> bool:
    return large <= TIMES * small or large < MILLISECONDS


def render(results: Results) -> str:
    if (result := results.get("admin")) is None:
        return ""
    rows = []
    for page in PAGES:
        pairs = [
            [result.values("cadence", f"{page}/{mix}/{size}") for size in ("small", "large")]
            for mix in MIXES
        ]
        if all(all(pair) for pair in pairs):
            times = [[median(values) for values in pair] for pair in pairs]
            verdict = "holds" if all(holds(*pair) for pair in times) else "**misses**"
            rows.append([page, *(report.number(each) for pair in times for each in pair), verdict])
        else:
            rows.append([page, *[""] * 2 * len(MIXES), "**failed**"])
    sizes = [f"{size}, {mix}" for mix in MIXES.values() for size in ("1,000", "1,000,000")]
    table = report.table(["Page, ms", *sizes, "Verdict"], rows)
    return f"{table}\n\n{report.machines({'admin': result})}\n"
