"""Adding what the flight recorder shows to the attempts in which ranks waited for each other."""

import attrs

from perf_recipes_megatron.reporting.causes import LOST_CONTACT, avoid_node
from perf_recipes_megatron.reporting.flight import Hang, find_hang
from perf_recipes_megatron.reporting.record import Report
from perf_recipes_megatron.reporting.run_log import ATTEMPTS_WITH_HOSTS, RunLog
from perf_recipes_preflight import Problem


def with_hangs(report: Report, log: RunLog) -> Report:
    attempts, summaries, problems = log.attempts(), list(report.attempts), list(report.problems)
    reused_folders = set()
    for index in reversed(range(len(attempts))[-ATTEMPTS_WITH_HOSTS - 1 :]):
        attempt, summary = attempts[index], summaries[index]
        has_stalled = attempt is log.attempt and any(p.code == "stalled" for p in problems)
        has_waited = summary.ending in LOST_CONTACT or has_stalled
        # The dumps are read by the config's layout, and a later attempt may have replaced them.
        are_usable = (
            attempt.stamp == log.attempt.stamp and attempt.flight_folder not in reused_folders
        )
        reused_folders.add(attempt.flight_folder)
        if not (has_waited and are_usable and attempt.flight_folder):
            continue
        hang = find_hang(report.config, attempt.flight_folder, report.logs, attempt.hosts)
        summaries[index] = attrs.evolve(summary, hung_ranks=hang.ranks, hung_hosts=hang.hosts)
        # Of the earlier attempts, a problem quotes only the last that ended in this way.
        is_quoted = all(later.ending != summary.ending for later in summaries[index + 1 :])
        code = "stalled" if has_stalled else summary.ending
        if is_quoted:
            problems = [_explained(p, hang) if p.code == code else p for p in problems]
    return attrs.evolve(report, attempts=tuple(summaries), problems=tuple(problems))


def _explained(problem: Problem, hang: Hang) -> Problem:
    fix = problem.fix
    if hang.ranks and problem.code in LOST_CONTACT:
        fix = f"read the last lines of rank {hang.ranks[0]}"
        if len(hang.hosts) == 1:
            fix += f"; if they show no cause, {avoid_node(hang.hosts[0])}"
    return attrs.evolve(problem, message=f"{problem.message} {hang.message}", fix=fix)
