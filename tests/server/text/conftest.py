import json
import shutil
import subprocess

import pytest
from transformers import PreTrainedTokenizerFast

from support.byte_tokenizer import write_byte_tokenizer


class Driver:
    """The text_driver program. driver(op, ...) is a result; driver.error(op, ...) is a refusal."""

    def __init__(self, process):
        self.process = process

    def reply(self, op, **fields):
        self.process.stdin.write(json.dumps({"op": op, **fields}, default=str) + "\n")
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        assert line, f"the driver died with status {self.process.wait()}"
        return json.loads(line)

    def __call__(self, op, **fields):
        reply = self.reply(op, **fields)
        assert "error" not in reply, reply["error"]
        return reply["result"]

    def error(self, op, **fields):
        reply = self.reply(op, **fields)
        assert "error" in reply, str(reply)[:300]
        return reply["error"]


@pytest.fixture
def driver(build_dir):
    with subprocess.Popen(
        [build_dir / "tests" / "text_driver"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    ) as process:
        yield Driver(process)
        process.kill()


@pytest.fixture(scope="session")
def llama2(data_dir):
    return data_dir / "models" / "llama-2-70b-chat"


@pytest.fixture
def load(request, driver, tmp_path):
    """load(name) loads a model into the driver, and gives the reference for it."""

    def run(name):
        if name == "smollm2":
            source = request.getfixturevalue("smollm2")
        else:
            source = request.getfixturevalue("data_dir") / "models" / name
        shutil.copyfile(source / "tokenizer_config.json", tmp_path / "tokenizer_config.json")
        config = json.loads((source / "tokenizer_config.json").read_text())
        if (source / "tokenizer.json").exists():
            shutil.copyfile(source / "tokenizer.json", tmp_path / "tokenizer.json")
        else:
            write_byte_tokenizer(tmp_path, config["added_tokens_decoder"].values())
        driver("load_tokenizer", folder=tmp_path)
        driver("load_template", folder=tmp_path)
        named = {key: config[key] for key in ("bos_token", "eos_token") if config[key]}
        return PreTrainedTokenizerFast(
            tokenizer_file=str(tmp_path / "tokenizer.json"),
            chat_template=config["chat_template"],
            **{key: t["content"] if isinstance(t, dict) else t for key, t in named.items()},
        )

    return run
