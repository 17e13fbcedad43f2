"""A Hugging Face hub on loopback, with one repository and faults to switch on."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

REPO = "org/tiny"
PAGE_SIZE = 4


def in_lfs(name):
    return name.endswith((".safetensors", ".bin"))


def git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def tree_entry(name, data):
    entry = {"type": "file", "path": name, "size": len(data), "oid": git_hash(data)}
    if in_lfs(name):
        entry["lfs"] = {
            "oid": hashlib.sha256(data).hexdigest(),
            "size": len(data),
            "pointerSize": 134,
        }
    return entry


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        status, headers, body = self.server.answer(self)
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


class MockHub:
    """Like the real one, it redirects LFS files to storage that has another address."""

    def __init__(self):
        self.commits = {}  # commit -> file name -> bytes
        self.refs = {}
        self.requests = []  # the paths asked of the hub
        self.transfers = []  # (file name, first byte, Authorization header) asked of the storage
        self.token = None  # if set, the repository is gated
        self.honours_ranges = True
        self.tamper = lambda data: data  # what the storage sends in place of `data`
        self.edit_entry = lambda entry: entry
        self._servers = []
        self.url = self._start(self._answer_hub)
        self._storage_url = self._start(self._answer_storage)

    def publish(self, files, ref="main"):
        commit = git_hash(repr(len(self.commits)).encode())
        self.commits[commit] = files
        self.refs[ref] = commit
        return commit

    def close(self):
        while self._servers:
            server = self._servers.pop()
            server.shutdown()
            server.server_close()

    def _start(self, answer):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.answer = answer
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._servers.append(server)
        return f"http://127.0.0.1:{server.server_port}"

    def _answer_hub(self, request):
        url = urlsplit(request.path)
        self.requests.append(url.path)
        route = url.path.removeprefix("/api/models")
        if not route.startswith(f"/{REPO}/"):
            return 401, {"X-Error-Code": "RepoNotFound"}, b"no such repository"
        action, revision, *name = map(unquote, route.split("/")[3:])
        commit = self.refs.get(revision, revision)
        if commit not in self.commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        files = self.commits[commit]
        if action == "revision":
            return 200, {}, json.dumps({"id": REPO, "sha": commit}).encode()
        if action == "tree":
            start = int(url.query.removeprefix("cursor=") or 0)
            end = start + PAGE_SIZE
            link = {"Link": f'<{self.url}{url.path}?cursor={end}>; rel="next"'}
            page = [self.edit_entry(tree_entry(*file)) for file in sorted(files.items())[start:end]]
            return 200, link if end < len(files) else {}, json.dumps(page).encode()
        if self.token and request.headers["Authorization"] != f"Bearer {self.token}":
            return 401, {"X-Error-Code": "GatedRepo"}, b"gated"
        return self._resolve(commit, "/".join(name))

    def _resolve(self, commit, name):
        headers = {"X-Repo-Commit": commit}
        if name not in self.commits[commit]:
            return 404, headers | {"X-Error-Code": "EntryNotFound"}, b""
        data = self.commits[commit][name]
        if not in_lfs(name):
            return 200, headers | {"ETag": f'"{git_hash(data)}"'}, data
        headers["Location"] = f"{self._storage_url}/{commit}/{name}"
        headers["X-Linked-ETag"] = f'"{hashlib.sha256(data).hexdigest()}"'
        return 302, headers | {"X-Linked-Size": len(data)}, b"moved"

    def _answer_storage(self, request):
        _, commit, name = request.path.split("/", 2)
        data = self.commits[commit][name]
        first = int(request.headers.get("Range", "bytes=0-")[len("bytes=") : -1])
        self.transfers.append((name, first, request.headers["Authorization"]))
        status, headers = 200, {}
        if first and self.honours_ranges:
            status, headers = 206, {"Content-Range": f"bytes {first}-{len(data) - 1}/{len(data)}"}
            data = data[first:]
        body = self.tamper(data)
        if body is None:
            return 503, {}, b"busy"
        return status, headers | {"Content-Length": max(len(data), len(body))}, body
