"""How a cluster's acceptance verdict changed between two profiles."""

import pandas as pd

from plumbline import selection
from plumbline.profile import Profile
from plumbline.verdict import place


def _failures(profile: Profile, run: str) -> set[str]:
    """The suspects, and the failed checks that have none."""
    suspects, checks = (rows[rows["run"] == run] for rows in (profile.suspects, profile.checks))
    checks = checks[(checks["outcome"] == "fail") & (checks["suspect"] < 0)]
    named = {
        f"suspect {row['kind']} {place(row['hosts'], row['component'])}"
        for row in selection.records(suspects)
    }
    return named | {f"the check {name}" for name in checks["name"]}


def _with(verdict: str, runs: pd.DataFrame) -> list[str]:
    return list(runs.loc[runs["verdict"] == verdict, "run"])


def verdict_change(before: Profile, after: Profile, later_runs: set[str]) -> tuple[str, str] | None:
    """An outcome and its detail, or None if neither profile has an acceptance run.

    Runs are repeats: a failure in any later run counts, unless each earlier run that was judged had it too.
    """
    old, new = before.runs, after.runs[after.runs["run"].isin(later_runs)]
    passed, failed = _with("pass", old), _with("fail", old)
    was = "pass" if passed else "fail" if failed else "incomplete" if _with("incomplete", old) else ""
    if not later_runs and (after.runs["verdict"] != "").any():
        return "same", "both files hold the same runs"
    if failing := _with("fail", new):
        found = set().union(*(_failures(after, run) for run in failing))
        if was == "fail":
            found -= set.intersection(*(_failures(before, run) for run in failed))
            if not found:
                return "same", "the verdict is fail, as it was before"
        change = f"was {was}, and is now" if was else "is"
        return "broken", ", with ".join(
            filter(None, [f"the verdict {change} fail", "; ".join(sorted(found))])
        )
    if _with("pass", new):
        return "same" if was else "new", f"the verdict is pass, and was {was or 'not given'}"
    if _with("incomplete", new):
        return "incomplete", "the later verdict is incomplete; `planner show` lists what was not checked"
    return ("missing", f"the verdict was {was}, and there is no later one") if was else None
