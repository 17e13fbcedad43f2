"""The page at /, in Chromium."""

import json
import re

import pytest

from support.browser import browser_page
from support.server import KEY

IDLE = "$('send').textContent == 'Send'"
MARKUP = "<img src=x onerror=hacked=1><script>hacked=1</script> é"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    with browser_page(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


def turns(page):
    return page.evaluate("[...$('log').children].map(turn => turn.innerText)")


def test_a_conversation_needs_the_key_and_shows_its_speed(page, serve, smollm2, tmp_path):
    server = serve(
        smollm2, "--api-key", KEY, "--served-model-name", "SmolLM2", "--max-model-len", 160
    )
    assert f"Chat at {server.url}/" in server.log()
    page.open(server.url)
    page.enter("prompt", "Hello")
    page.wait_for(IDLE)
    assert "API key" in page.evaluate("$('error').textContent")
    assert (turns(page), page.evaluate("$('prompt').value")) == ([], "Hello")

    page.enter("key", KEY)
    assert page.wait_for("$('model').textContent") == "SmolLM2"
    page.evaluate("""const shown = new Set();
        new MutationObserver(() => shown.add($('log').textContent))
            .observe($('log'), {childList: true, subtree: true})""")
    page.enter("prompt", "Write a Python function that adds two numbers.")
    page.wait_for(IDLE)
    assert re.search(r"\d+ tokens · first after \d+ ms · [\d.]+ tokens/s", turns(page)[1])
    assert page.evaluate("shown.size") > 5
    page.save_screenshot(tmp_path / "chat.png")

    page.enter("prompt", "and " * 115)  # fits only if the history is not sent
    assert "maximum context length" in page.wait_for("$('error').textContent")
    loaded = page.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")
    assert all(url.startswith(f"{server.url}/v1/") for url in loaded)


def test_markup_stays_text(page, server):
    page.open(server.url)
    # The real server is held to this answer.
    answer = f"**{MARKUP}** `{MARKUP}` {MARKUP}"
    held = {"response_format": {"type": "json_object", "schema": {"const": answer}}}
    page.evaluate(f"const held = {json.dumps(held)}, realFetch = fetch")
    page.evaluate("""fetch = (path, {body, ...options}) =>
        realFetch(path, {...options, body: body && JSON.stringify({...JSON.parse(body), ...held})})
    """)
    page.enter("prompt", MARKUP)
    page.wait_for(IDLE)
    question, shown = turns(page)
    assert question == MARKUP and shown.count(MARKUP) == 3
    tags = page.evaluate("[...$('log').querySelectorAll('*')].map(node => node.localName)")
    assert tags == ["article", "article", "div", "b", "code", "small"]
    assert (
        page.evaluate("render('a\\n```html\\n<b>\\n```\\n')[1].outerHTML")
        == "<pre>&lt;b&gt;\n</pre>"
    )
    assert page.evaluate("window.hacked") is None
    page.evaluate("$('clear').click()")
    assert turns(page) == []
