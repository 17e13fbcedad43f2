"""The admin port, the dashboard and the alert rules, with a real Prometheus."""

import json
import re
import subprocess

import pytest
import requests

from support.browser import browser_page
from support.deployment import free_port
from support.paths import ROOT
from support.server import KEY
from support.tenants import complete, metric, tenants_text

ODD = '<img src=x> "é" \\'
ALERTS = ROOT / "deploy/alerts.yaml"
DASHBOARD = ROOT / "deploy/grafana-dashboard.json"


@pytest.fixture(scope="module")
def server(serve, tiny_model, tmp_path_factory):
    file = tmp_path_factory.mktemp("tenants") / "tenants.yaml"
    file.write_text(tenants_text(**{"a": {}, ODD: {}}))
    server = serve(tiny_model, "--threads", 1, "--api-key", KEY, "--tenants", file)
    for name in ("a", "a", ODD):
        assert complete(server, name, prompt=list(range(5, 45)), max_tokens=5).ok
    return server


def test_the_metrics_count_what_was_served(server):
    expected = {
        "prompt_tokens_total": 80,
        "generation_tokens_total": 10,
        "prefix_cache_queries": 80,
        "prefix_cache_hits": 32,
        "request_success_total": 2,
        "time_to_first_token_seconds_count": 2,
        "request_queue_time_seconds_count": 2,
        "e2e_request_latency_seconds_count": 2,
        "inter_token_latency_seconds_count": 8,
    }
    assert {name: metric(server, name, tenant="a") for name in expected} == expected
    assert metric(server, "generation_tokens_total", replica=0) == 15
    parts = ("time_to_first_token", "inter_token_latency", "e2e_request_latency")
    first, gaps, whole = (metric(server, f"{part}_seconds_sum") for part in parts)
    assert first + gaps == pytest.approx(whole)


def test_promtool_objects_only_to_vllms_two_names(server):
    subprocess.run(["promtool", "check", "rules", "--lint-fatal", ALERTS], check=True)
    text = requests.get(f"{server.admin_url}/metrics").text
    lint = subprocess.run(
        ["promtool", "check", "metrics"], input=text, text=True, capture_output=True
    )
    assert lint.stderr.splitlines() == [
        f'quarot_prefix_cache_{name} counter metrics should have "_total" suffix'
        for name in ("hits", "queries")
    ]


def test_a_scrape_has_every_metric_of_the_dashboard_the_alerts_and_the_docs(server, tmp_path):
    target = {"targets": [server.admin_url.removeprefix("http://")]}
    job = {"job_name": "quarot", "scrape_interval": "200ms", "static_configs": [target]}
    config = tmp_path / "prometheus.yml"
    config.write_text(json.dumps({"scrape_configs": [job], "rule_files": [str(ALERTS)]}))
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        reply = requests.get(f"http://{address}/api/v1/query", {"query": expression})
        assert reply.ok, reply.text
        return reply.json()["data"]["result"]

    def scraped_twice():
        try:
            return query("count_over_time(quarot_ready[1m]) > 1")
        except (requests.ConnectionError, AssertionError):
            return False

    command = ["prometheus", f"--config.file={config}", f"--web.listen-address={address}"]
    with subprocess.Popen([*command, f"--storage.tsdb.path={tmp_path}/data"]) as prometheus:
        try:
            server.wait_until(scraped_twice, timeout=90)
            series = [found["metric"] for found in query('{__name__=~"quarot_.*"}')]
            for panel in json.loads(DASHBOARD.read_text())["panels"]:
                for plot in panel["targets"]:
                    expression = plot["expr"].replace("$__rate_interval", "1m")
                    assert query(re.sub(r"\$(instance|tenant)", ".*", expression)), expression
        finally:
            prometheus.kill()
    names = {labels["__name__"] for labels in series}
    assert set(re.findall(r"quarot_\w+", ALERTS.read_text() + DASHBOARD.read_text())) <= names
    assert ODD in {labels.get("tenant") for labels in series}
    rows = re.findall(r"^\| (`quarot_.*?) \|", (ROOT / "docs/monitoring.md").read_text(), re.M)
    families = {re.sub(r"_(bucket|count|sum)$", "", name) for name in names}
    assert set(re.findall(r"quarot_\w+", " ".join(rows))) == families


def test_the_status_page_is_live_and_names_stay_text(server, tmp_path):
    cells = "[...document.querySelectorAll('#tenants tr:nth-child(2) td')].map(c => c.innerText)"
    with browser_page(tmp_path) as page:
        page.open(server.admin_url)
        page.wait_for(f"{cells}.at(-1) == '5'")
        assert page.evaluate(cells)[0] == ODD
        assert f"pid {server.process.pid}" in page.evaluate("document.body.innerText")
        page.save_screenshot(tmp_path / "status.png")
        server.process.kill()
        page.wait_for("document.body.innerText.includes('unreachable')")
