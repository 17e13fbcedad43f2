"""`serve --config`."""

import pytest
import requests


def test_flags_come_before_the_file(serve, tiny_model, tmp_path):
    config = tmp_path / "serve.yaml"
    lines = ["\ufeff# sizes", "Max_Model_Len: 64", "", "served-model-name: lost", "threads: 1"]
    config.write_bytes("\r\n".join([*lines, "disable-log-requests: true"]).encode())
    server = serve(tiny_model, "--config", config, "--served-model-name", "kept")
    assert server.model == "kept"
    reply = requests.post(f"{server.url}/v1/completions", json={"prompt": [5] * 65}, timeout=30)
    assert "context length is 64" in reply.json()["error"]["message"]
    assert reply.headers["x-request-id"] not in server.stop()


def test_a_flag_finds_what_it_needs_in_the_file(serve, tiny_model, tmp_path):
    (tmp_path / "token").write_text("a token")
    (tmp_path / "serve.yaml").write_text(f"token-file: {tmp_path}/token\nthreads: 1")
    server = serve(tiny_model, "--worker-port", 0, "--config", tmp_path / "serve.yaml")
    assert "Workers join on port" in server.log()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("port: 1\nprot: 2", "line 2: prot is not a setting"),
        ("port: 1\nPORT: 2", "line 2: port is given twice"),
        ("\nport: 70000", "line 2: --port"),
        ("port: [1, 2]", "line 1: port needs one value"),
        ("- port", "line 1: expected lines such as"),
        ("port: [1", "line 1: not valid YAML"),
        ("max-num-seqs: 010", "without its leading zero"),
        ("header-timeout: 0", "from 0.01"),
        ("max-kl: nan", "line 1: --max-kl"),
        ("api-key: ' '", "is empty"),
        ("worker-port: 0", "--worker-port requires --token-file"),
        (f"ssl-keyfile: {__file__}", "--ssl-keyfile requires --ssl-certfile"),
        ("host: 0.0.0.0", "--allow-anonymous"),
    ],
)
def test_a_bad_file_is_named_by_its_line(run_quarot, tmp_path, text, words):
    (tmp_path / "serve.yaml").write_text(text)
    result = run_quarot("serve", tmp_path / "none", "--config", tmp_path / "serve.yaml", status=2)
    assert words in result.stderr
