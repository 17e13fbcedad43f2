"""Requests that overlap for certain, however fast the model is and however busy the machine."""

import contextlib
import http.client
import json
import signal

BALLAST = {"prompt": "a", "n": 60, "max_tokens": 2000, "ignore_eos": True}


def begin(url, path, body, headers=None):
    """A connection that has sent the request, and read nothing."""
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=300)
    connection.request("POST", path, json.dumps(body), headers or {})
    return connection


def slowed(url):
    """A context in which 60 more sequences share each step, so that a stream can be struck."""
    return contextlib.closing(begin(url, "/v1/completions", BALLAST))


def together(server, path, bodies, headers=None):
    """(response, its JSON) for each body. The server is stopped until all have been sent."""
    with contextlib.ExitStack() as stack:
        server.process.send_signal(signal.SIGSTOP)
        try:
            connections = [
                stack.enter_context(contextlib.closing(begin(server.url, path, body, headers)))
                for body in bodies
            ]
        finally:
            server.process.send_signal(signal.SIGCONT)
        responses = [connection.getresponse() for connection in connections]
        return [(response, json.load(response)) for response in responses]
