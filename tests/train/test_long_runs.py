"""A run moves to other layouts, refuses other training, and hands its weights to a new stage."""

import json
import shutil

import pytest

import tiny
from reference import EP, PP, TP, VP

RELEASES = ["0.8", "0.6"]
TENSOR = [f"{TP}=2", "model.sequence_parallel=true"]
NO_TENSOR = [f"{TP}=1", "model.sequence_parallel=false"]
RESHARDS = "checkpoint.dist_ckpt_optim_fully_reshardable"


def dense(data, release, *words):
    start = [*tiny.DENSE_WITHOUT_CP, *tiny.text(data), tiny.weights(data / "llama")]
    return [*start, "--engine", release, "--steps", 9, *words]


def pause_at(step):
    return f"+train.exit_interval={step}"


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def steps_in(folder):
    return [int(path.name[-7:]) for path in sorted(folder.glob("iter_*"))]


@pytest.mark.parametrize("release", RELEASES)
def test_a_moved_run_ends_on_the_loss_of_an_unbroken_one(release, launch, engines, data, cli):
    engine = engines(release)
    whole = engine.start(launch(*dense(data, release, "--gpus", 1), out="unbroken"))

    # Two ranks with TP, then two with PP, then two replicas, then one rank.
    first = launch(*dense(data, release, "--gpus", 2, *TENSOR, pause_at(3)), out="tp")
    legs = [engine.start(first)]
    second = launch(first, *NO_TENSOR, f"{PP}=2", pause_at(5), out="pp")
    legs.append(engine.start(second))
    third = launch(second, f"{PP}=1", pause_at(7), out="dp")
    legs.append(engine.start(third))
    last = launch(third, "--gpus", 1, pause_at(100), out="alone")
    legs.append(engine.start(last))

    assert [list(leg.losses) for leg in legs] == [[1, 2, 3], [4, 5], [6, 7], [8, 9]]
    for name, tolerance in (("lm loss", 0.01), ("learning rate", 0)):
        moved = {step: value for leg in legs for step, value in leg.by_step(name).items()}
        assert moved == pytest.approx(whole.by_step(name), abs=tolerance), name
    assert steps_in(first / "checkpoints") == [5, 7, 9]

    before = files_in(first / "checkpoints")
    again = engine.start(last)
    assert again.losses == {}
    assert "has finished, at step 9" in again.log
    assert files_in(first / "checkpoints") == before
    assert cli("report", last).exit_code == 0


@pytest.mark.parametrize("release", RELEASES)
def test_a_second_stage_trains_and_leaves_the_first_untouched(
    release, launch, engines, data, cli, tmp_path
):
    engine, checkpoints = engines(release), tmp_path / "run"
    longer = ["model.seq_length=128", "--steps", 4]
    first = launch(*dense(data, release, "--gpus", 1, "--checkpoint-dir", checkpoints))
    too_early = launch(first, *longer, out="early")  # No checkpoint is there to see yet.
    trained = engine.start(first)
    before = files_in(checkpoints)

    refused = engine.start(too_early)
    assert refused.exit_codes == [1]
    assert "model.seq_length was 64, and is now 128" in refused.log
    assert f"--weights {checkpoints} --checkpoint-dir NEW" in refused.log

    words = ["--weights", checkpoints, "--checkpoint-dir", tmp_path / "long"]
    stage = engine.start(launch(first, *longer, *words, out="stage"))
    assert list(stage.losses) == [1, 2, 3, 4]
    assert stage.losses[1] < trained.losses[9] + 0.3
    assert stage.losses[4] < stage.losses[1]
    assert max(stage.by_step("learning rate").values()) <= 3e-4
    assert steps_in(tmp_path / "long") == [4]

    # With a folder of its own, the run can also go on where it was, on another schedule.
    words = ["--steps", 13, "optimizer.lr=1e-3", "scheduler.lr_decay_style=constant", pause_at(11)]
    more = launch(first, *words, f"checkpoint.save={tmp_path / 'more'}", out="more")
    assert engine.start(more).by_step("learning rate") == {10: 1e-3, 11: 1e-3}
    assert engine.start(more).by_step("learning rate") == {12: 1e-3, 13: 1e-3}
    assert files_in(checkpoints) == before


def test_plans_take_a_run_with_experts_to_fewer_gpus_and_to_a_longer_stage(
    launch, engine, data, cli, tmp_path
):
    def planned(*words, out):
        result = cli("plan", *words, "--save", f"{out}.yaml")
        assert result.exit_code == 0, result.output
        return launch(f"{out}.yaml", *without_gpu_switches, out=out)

    without_gpu_switches = [*tiny.EXPERTS, "comm_overlap.tp_comm_overlap=false"]
    words = [*tiny.MOE, *tiny.text(data), "--steps", 6, "--checkpoint-dir", tmp_path / "run"]
    job = launch(*words, "--gpus", 4, f"{EP}=2", pause_at(3))
    assert list(engine.start(job).losses) == [1, 2, 3]

    fewer = planned(job, "--gpus", 2, pause_at(100), out="fewer")
    trained = engine.start(fewer).losses
    assert list(trained) == [4, 5, 6]

    stage = ["--weights", tmp_path / "run", "--checkpoint-dir", tmp_path / "long"]
    longer = planned(fewer, "model.seq_length=128", *stage, "--tokens", 3 * 8 * 64, out="longer")
    losses = engine.start(longer).losses
    assert list(losses) == [1, 2, 3]
    assert losses[1] < trained[6] + 0.3


@pytest.mark.parametrize("release", RELEASES)
def test_launch_refuses_the_layouts_that_the_engine_cannot_resume(
    release, launch, engines, data, cli
):
    """Each is written before there is a checkpoint, and then started without our comparison."""
    engine = engines(release)
    pipeline = [f"{PP}=2", f"{RESHARDS}=false"]
    split = "model.pipeline_model_parallel_layout"
    experts = [*tiny.MOE, *tiny.text(data), "--engine", release, "--steps", 9, f"{EP}=1"]
    moves = [
        (dense(data, release, *pipeline), [f"{VP}=2"], f"set {VP}=null"),
        (dense(data, release, *pipeline, f"{split}=Et*2|t*2L"), [f"{split}=Et|t*3L"], split),
        (experts, [f"{EP}=2"], f"set {EP}=1"),
    ]
    for number, (words, move, way_out) in enumerate(moves):
        run = launch(*words, "--gpus", 2, pause_at(1), out=f"run{number}")
        folder = ["--checkpoint-dir", run / "checkpoints"]
        moved = launch(run, *move, *folder, out=f"moved{number}")
        assert list(engine.start(run).losses) == [1]

        refusal = cli("launch", run, *move, "--launcher", "torchrun", "--out", "refused")
        assert refusal.exit_code == 1
        assert way_out in " ".join(refusal.output.split())
        script = moved / "train.py"
        script.write_text(script.read_text().replace("[resumption.problem()]", "[]"))
        unguarded = engine.start(moved)
        assert any(unguarded.exit_codes), number
        assert "load_checkpoint" in unguarded.log


def test_the_usual_format_keeps_its_buckets_on_other_gpus(launch, engine, data):
    words = dense(data, "0.8", "--gpus", 2, f"{RESHARDS}=false", pause_at(2))
    run = launch(*words, "comm_overlap.bucket_size=20000")
    engine.start(run)
    moved = launch(run, "comm_overlap.bucket_size=null", "--gpus", 4, out="moved")
    assert list(engine.start(moved).losses) == [3, 4]


def test_a_node_without_the_memory_saves_in_the_usual_format(launch, engine, data, cli):
    run = launch(*dense(data, "0.8", "--gpus", 2, pause_at(1)), "--env", "SLURM_MEM_PER_NODE=1")
    assert "a node lacks the memory to gather" in engine.start(run).log
    refusal = cli("launch", run, *TENSOR, "--launcher", "torchrun", "--out", "moved")
    assert "saved for that layout alone" in " ".join(refusal.output.split())


@pytest.mark.parametrize("release", RELEASES)
def test_a_run_with_padded_buckets_resumes_unharmed(release, launch, engines, data):
    """Three replicas pad their buckets, which 0.6 gets wrong in the format for any layout."""
    engine = engines(release)
    words = ["--gpus", 3, "comm_overlap.bucket_size=20000", "checkpoint.save_interval=2"]
    words = dense(data, release, *words, pause_at(4))
    run = launch(*(str(word).replace("batch_size=8", "batch_size=6") for word in words))
    unbroken = engine.start(run)
    assert "of type fully_reshardable" in unbroken.log

    again = engine.start(launch(run, "+checkpoint.ckpt_step=2", "checkpoint.save=new", out="again"))
    assert again.losses == {3: unbroken.losses[3], 4: unbroken.losses[4]}


def test_a_run_restarts_without_its_first_weights_and_with_an_implied_vp(
    launch, engine, data, tmp_path
):
    weights = shutil.copytree(data / "llama", tmp_path / "weights")
    split = [f"{PP}=2", "model.pipeline_model_parallel_layout=Et|t|t|tL", f"{RESHARDS}=false"]
    words = [*tiny.DENSE_WITHOUT_CP, *tiny.text(data), tiny.weights(weights), *split]
    run = launch(*words, "--gpus", 2, "--steps", 4, pause_at(2))
    assert list(engine.start(run).losses) == [1, 2]
    shutil.rmtree(weights)
    assert list(engine.start(run).losses) == [3, 4]


def test_saving_asynchronously(launch, engines, run_script, data):
    words = ["--gpus", 1, "checkpoint.async_save=true", "checkpoint.save_interval=2"]
    refused = engines("0.8").start(launch(*dense(data, "0.8", *words), out="newer"))
    assert "async_save needs nvidia-resiliency-ext" in refused.log

    job = launch(*dense(data, "0.6", *words))
    assert list(run_script(job, version="0.6.2").losses) == list(range(1, 10))
    assert steps_in(job / "checkpoints") == [6, 8, 9]
    assert json.loads((job / "job.json").read_text())["settings"]["checkpoint"]["async_save"]
