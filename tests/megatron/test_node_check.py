"""The node check's judge, on simulated fleets. tests/train runs the check itself."""

import itertools
import os
import random

import pytest

from fleets import Fleet, host, line
from perf_recipes import RecipeError
from perf_recipes_megatron.accepting.hosts import compress_hosts, expand_hosts
from perf_recipes_megatron.accepting.node_check.judging import judge_nodes
from perf_recipes_megatron.accepting.node_check.results import Settings, read_results
from perf_recipes_megatron.accepting.on_nodes import check_smi
from perf_recipes_megatron.accepting.on_nodes.check_pairs import pairs_in_round, round_count

MATMUL, MEMORY = "matmul_tflops", "memory_gb_per_second"
ALL_REDUCE, LINK = "all_reduce_gb_per_second", "link_gb_per_second"


@pytest.fixture
def judge(tmp_path):
    def run(fleet, lines=None):
        log = tmp_path / "slurm.1.log"
        log.write_text("\n".join(fleet.lines() if lines is None else lines))
        settings = Settings(
            gpu="h100",
            num_nodes=fleet.nodes,
            gpus_per_node=fleet.gpus,
            is_usual_node=True,
            nic_gbit_per_second=400,
        )
        return judge_nodes(read_results([log]), settings)

    return run


def blamed(verdict):
    return {(finding.code, finding.host) for finding in verdict.findings}


def without(lines, node, *events):
    return [
        text
        for text in lines
        if not (text.startswith(f"{node}:") and any(f'"event": "{e}"' in text for e in events))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_of_512_nodes_three_bad_ones_and_a_bad_nic_are_found_and_no_other(judge, seed):
    hot, weak, cut, badly_wired = random.Random(seed).sample(range(512), 4)
    shares = {
        (MATMUL, hot, None): 0.88,
        (MEMORY, weak, 2): 0.75,
        (ALL_REDUCE, cut, None): 0.7,
        (LINK, badly_wired, 5): 0.7,
    }
    verdict = judge(Fleet(512, seed=seed, shares=shares))
    assert blamed(verdict) == {
        ("slow-gpu", host(hot)),
        ("slow-gpu", host(weak)),
        ("slow-collectives", host(cut)),
        ("slow-nic", host(badly_wired)),
    }
    (nic,) = [finding for finding in verdict.findings if finding.code == "slow-nic"]
    assert "GPU 5" in nic.message
    assert verdict.is_complete


@pytest.mark.parametrize("nodes", [1, 2, 3, 4, 7, 18, 33])
def test_a_healthy_fleet_passes_although_it_is_slower_than_the_published_figures(judge, nodes):
    for seed in range(10):
        assert judge(Fleet(nodes, seed=seed)).ok


@pytest.mark.parametrize("nodes", [3, 4, 5, 9, 32])
@pytest.mark.parametrize("share", [0.6, 0])
def test_a_bad_nic_is_told_from_its_partners(judge, nodes, share):
    for seed in range(5):
        bad = seed % nodes
        verdict = judge(Fleet(nodes, seed=seed, shares={(LINK, bad, 3): share}))
        assert blamed(verdict) == {("slow-nic", host(bad))}


def test_a_node_that_met_several_bad_ones_is_innocent(judge):
    shares = {(LINK, node, None): 0.5 for node in (0, 1, 2)}
    assert judge(Fleet(8, shares=shares)).bad_hosts == {"n000", "n001", "n002"}


def test_of_two_nodes_neither_is_blamed_for_their_link(judge):
    verdict = judge(Fleet(2, shares={(LINK, 1, 3): 0.5}))
    assert blamed(verdict) == {("slow-link", None)}
    assert "cannot tell" in verdict.findings[0].message
    assert not verdict.ok


def test_of_two_nodes_the_one_whose_own_gpus_are_slow_is_named(judge):
    assert judge(Fleet(2, shares={(MATMUL, 0, None): 0.6})).bad_hosts == {"n000"}


def test_one_node_says_what_it_cannot_tell(judge):
    assert "cannot tell" in judge(Fleet(1)).notes[0]


def test_a_rail_that_is_slow_everywhere_is_no_nodes_fault(judge):
    assert blamed(judge(Fleet(16, shares={(LINK, None, 6): 0.5}))) == {("slow-link", None)}


def test_slower_links_between_switches_are_no_nodes_fault(judge):
    assert judge(Fleet(64, nodes_per_switch=16)).bad_hosts == set()


@pytest.mark.parametrize("metric", [MATMUL, MEMORY, ALL_REDUCE, LINK])
def test_a_fleet_that_is_slow_throughout_fails_against_the_published_figure(judge, metric):
    verdict = judge(Fleet(8, shares={(metric, None, None): 0.5}))
    assert blamed(verdict) == {("slow-fleet", None)}


def test_a_quiet_fleet_does_not_blame_a_gpu_for_five_percent(judge):
    assert judge(Fleet(32, noise=0.002, shares={(MATMUL, 4, 1): 0.95})).ok


def test_a_quiet_fleet_resolves_ten_percent(judge):
    assert judge(Fleet(32, noise=0.005, shares={(MATMUL, 4, 1): 0.9})).bad_hosts == {"n004"}


@pytest.mark.parametrize(
    ("facts", "code"),
    [
        ({"clock_events": 0x44}, "throttled"),
        ({"error_counts": {"uncorrected_ecc_errors": 2}}, "memory-errors"),
        ({"error_counts": {"row_remapping_failed": 1}}, "memory-errors"),
        ({"error": "RuntimeError: CUDA error: unknown error"}, "failed-test"),
        ({"device": "cpu", MATMUL: 0.1}, "failed-test"),
    ],
)
def test_a_gpu_that_reports_trouble_is_named(judge, facts, code):
    assert blamed(judge(Fleet(4, gpu_facts={(2, 7): facts}))) == {(code, "n002")}


def test_an_error_on_every_node_excludes_none(judge):
    facts = {(node, 0): {"error": "RuntimeError: the driver is too old"} for node in range(4)}
    assert blamed(judge(Fleet(4, gpu_facts=facts))) == {("failed-test", None)}


def test_an_odd_driver_and_a_silent_nvidia_smi_are_noted(judge):
    facts = {(1, 0): {"versions": {"driver": "570.1"}}, (3, 0): {"clock_events": None}}
    notes = " ".join(judge(Fleet(4, gpu_facts=facts)).notes)
    assert "n001: driver 570.1" in notes
    assert "errors on n003" in notes


def test_a_node_that_never_started_is_named_from_the_jobs_list(judge):
    fleet = Fleet(8)
    lines = without(fleet.lines(), 5, "start", "gpu", "node", "link", "end")
    verdict = judge(fleet, [*lines, line("absent", 0, 0, absent=5, after="start")])
    assert blamed(verdict) == {("no-answer", "n005")}


def test_the_partners_of_a_node_that_died_are_innocent(judge):
    fleet = Fleet(6, shares={(LINK, 4, None): 0})
    lines = [*without(fleet.lines(), 4, "link", "end"), line("absent", 0, 0, absent=4)]
    assert blamed(judge(fleet, lines)) == {("no-answer", "n004")}


def test_a_log_that_is_cut_short_anywhere_blames_nobody_and_does_not_pass(judge):
    fleet = Fleet(5)
    text = "\n".join(fleet.lines())
    for length in range(0, len(text) - 1, len(text) // 40):
        verdict = judge(fleet, [text[:length]])
        assert not verdict.findings
        assert not verdict.ok


def test_only_the_last_attempt_of_a_requeued_check_counts(judge):
    first = Fleet(4, shares={(LINK, 1, None): 0.3}).lines()
    assert judge(Fleet(4), [*first, *Fleet(4).lines()]).ok


@pytest.mark.parametrize("count", [2, 3, 4, 5, 6, 7, 64, 145])
def test_pairs_change_and_every_node_gets_its_turns(count):
    rounds = [pairs_in_round(list(range(count)), number) for number in range(round_count(count))]
    for pairs in rounds:
        assert len(set(itertools.chain(*pairs))) == count - count % 2
    meetings = [frozenset(pair) for pairs in rounds for pair in pairs]
    assert len(set(meetings)) == len(meetings)
    for node in range(count):
        assert sum(node in pair for pair in meetings) >= min(4, count - 1)


def test_nvidia_smi_is_asked_for_each_field_apart(tmp_path, monkeypatch):
    program = tmp_path / "nvidia-smi"
    program.write_text(
        """#!/bin/sh
        case "$2" in
          *=clocks_throttle_reasons.active) echo 0x0000000000000044 ;;
          *=ecc.errors.uncorrected.volatile.total) echo '[N/A]' ;;
          *=remapped_rows.pending) echo Yes ;;
          *=driver_version) echo 525.60.13 ;;
          *) echo 'Field is not a valid field to query.'; exit 2 ;;
        esac"""
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert check_smi.clock_events("GPU-1") == 0x44
    assert check_smi.error_counts("GPU-1") == {"row_remapping_pending": 1}
    assert check_smi.versions("GPU-1") == {"driver": "525.60.13"}


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("gb[008-010,012]", ["gb008", "gb009", "gb010", "gb012"]),
        ("login,n[9-10]", ["login", "n9", "n10"]),
        ("r1n[1-2],r2n1", ["r1n1", "r1n2", "r2n1"]),
        ("127.0.0.[1-2]", ["127.0.0.1", "127.0.0.2"]),
    ],
)
def test_host_lists_are_read_and_written_as_slurm_does(text, hosts):
    assert expand_hosts(text) == hosts
    assert compress_hosts(hosts) == text


def test_a_name_can_have_several_ranges():
    assert expand_hosts("r[1-2]n[1,3]-ib") == ["r1n1-ib", "r1n3-ib", "r2n1-ib", "r2n3-ib"]


@pytest.mark.parametrize("text", ["n[1-", "n[3-1]", "n[a]", "n[]", "$(x)", "-x", "n[1-999999999]"])
def test_a_wrong_host_list_is_refused(text):
    with pytest.raises(RecipeError):
        expand_hosts(text)


class Leaves(Fleet):
    """Four switches of 16 nodes. Links that leave one of `slow_leaves` have `share` of the speed."""

    slow_leaves, share = (0,), 0.33

    def link(self, speed, one, other):
        leaves = {one // 16, other // 16}
        is_slow = len(leaves) == 2 and leaves & set(self.slow_leaves)
        return super().link(speed * (self.share if is_slow else 1), one, other)


def test_a_slow_uplink_fails_the_check_and_blames_no_node(judge):
    verdict = judge(Leaves(64, noise=0.01))
    assert ("slow-fabric", None) in blamed(verdict)
    assert verdict.bad_hosts == set()


def test_a_broken_spine_fails_against_the_published_figure(judge):
    fleet = Leaves(64, noise=0.01)
    fleet.slow_leaves, fleet.share = (0, 1, 2, 3), 0.1
    verdict = judge(fleet)
    assert ("slow-fleet", None) in blamed(verdict)
    assert verdict.bad_hosts == set()


def test_a_fleet_without_any_gpu_does_not_pass_and_its_slow_node_is_still_named(judge):
    on_cpus = {(node, 0): {"device": "cpu"} for node in range(3)}
    fleet = Fleet(3, gpus=1, gpu_facts=on_cpus, shares={(MATMUL, 1, None): 0.2})
    assert blamed(judge(fleet)) == {("no-gpu", None), ("slow-gpu", "n001")}
