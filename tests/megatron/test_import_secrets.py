"""An import writes and prints no value that is not known to be harmless."""

from pathlib import Path

import pytest

from importing import SMALL
from perf_recipes import load
from reference import DATA, LLAMA_8B

LOG = (DATA / "megatron_lm.log").read_text()
RUN_CONFIG = (DATA / "run_config.yaml").read_text()
COMMAND = f"python pretrain_gpt.py {SMALL} --bf16"


def in_log(name, value):
    start, line, rest = LOG.partition("  num_layers ")
    return f"{start}  {name} {'.' * (48 - len(name))} {value}\n{line}{rest}"


def in_run_config(section, entry):
    """Set `name: value` in a section, in place of the value that it has."""
    name = entry.partition(":")[0]
    text = RUN_CONFIG.replace(f"\n  {name}:", f"\n  _{name}:")
    assert f"\n{section}:\n" in text
    return text.replace(f"\n{section}:\n", f"\n{section}:\n  {entry}\n")


@pytest.fixture
def bring(cli):
    def run(text):
        Path("run.txt").write_text(text)
        return cli(
            "import", "run.txt", "--gpu", "h100", "--gpus", 8, "--save", "mine.yaml", "--json"
        )

    return run


WITH_SECRETS = {
    "nine secrets": (DATA / "import/secrets.sh").read_text(),
    "an unknown flag": f"{COMMAND} --notify FAKESECRET --other=FAKESECRET",
    "a short flag": f"{COMMAND} --data-path /a -p FAKESECRET -qFAKESECRET",
    "a value that starts with hyphens": f"{COMMAND} --identity '-----BEGIN FAKESECRET'",
    "a numeric password": f"DB_PASSWORD=918273 {COMMAND} --door-pin 918273 --id 9182736455",
    "a library's prefix": f"NCCL_LICENSE_KEY=FAKESECRET NCCL_HOOK=https://a/FAKESECRET {COMMAND}",
    "a login in a blend": f"{COMMAND} --data-path 1 s3://me:FAKESECRET@bucket/a",
    "a signed URL": f"{COMMAND} --load 'https://store.invalid/a?sig=FAKESECRET'",
    "a log's text": in_log("alert_url", "FAKESECRET"),
    "a log's mapping": in_log("storage", "{'id': 'FAKESECRET'}"),
    "a log's known key": in_log("comet_api_key", "FAKESECRET"),
    "an unknown key": in_run_config("logger", "alerts: FAKESECRET"),
    "a tracker's URL": in_run_config("logger", "mlflow_tracking_uri: https://FAKESECRET@a.invalid"),
    "a passed mapping": in_run_config("logger", "mlflow_tags: {login: FAKESECRET}"),
    "a field's mapping": in_run_config("tokenizer", "hf_tokenizer_kwargs: {token: FAKESECRET}"),
    "a variable": in_run_config("env_vars", "MINE: [FAKESECRET]"),
    "an optional section": RUN_CONFIG.replace("\nft: null", "\nft: {callback: FAKESECRET}"),
    "an unknown section": f"{RUN_CONFIG}vault: {{a: {{b: FAKESECRET}}}}\n",
}


@pytest.mark.parametrize("case", WITH_SECRETS)
def test_no_secret_is_saved_or_printed(bring, case):
    result = bring(WITH_SECRETS[case])
    assert result.exit_code == 0, result.stderr
    everything = result.output + Path("mine.yaml").read_text()
    assert "FAKESECRET" not in everything
    assert "918273" not in everything


@pytest.mark.parametrize(
    "text",
    [
        f"export A=FAKESECRET$x\n{COMMAND}",
        f"python pretrain_gpt.py FAKESECRET {SMALL}",
        f"{COMMAND} --lr FAKESECRET",
        RUN_CONFIG.replace("\nenv_vars:", "\nenv_vars: [A=FAKESECRET]\n_env_vars:"),
    ],
    ids=["expansion", "stray word", "number", "variables"],
)
def test_no_error_quotes_a_secret(bring, text):
    result = bring(text)
    assert result.exit_code == 2
    assert "FAKESECRET" not in result.output


def test_what_is_harmless_is_kept(bring):
    variables = {
        "NCCL_IB_HCA": "=mlx5_0:1,mlx5_1",
        "NCCL_BUFFSIZE": 8388608,
        "HF_HOME": "/scratch/hf",
        "MY_SWITCH": 1,
    }
    assignments = " ".join(f"{name}={value}" for name, value in variables.items())
    bring(f"{assignments} {COMMAND} --zero-stage 2 --mine hidden")
    config = load("mine.yaml")
    assert dict(config.env_vars) == variables
    assert config.model.not_imported == ["--zero-stage 2", "--mine"]


def test_a_mapping_loses_only_the_entries_that_may_be_secrets(bring):
    bring(in_run_config("tokenizer", "hf_tokenizer_kwargs: {revision: main, login: abc}"))
    config = load("mine.yaml")
    assert config.tokenizer.hf_tokenizer_kwargs == {"revision": "main"}
    assert config.model.not_imported == ["tokenizer.hf_tokenizer_kwargs.login"]


@pytest.mark.parametrize(
    "variable", ["HF_TOKEN_2=abc", "SLACK_WEBHOOK_URL=abc", "GIT_URL=https://abc@a.invalid"]
)
def test_launch_refuses_them_too(cli, variable):
    assert "looks like a secret" in cli("launch", LLAMA_8B, "--env", variable, "--out", "a").stderr
