"""A stand-in for the W&B server, on loopback. It keeps what the real SDK sends, and serves it back.

Its answers have the shapes that the SDK's own queries ask for. It is awkward wherever the real one
may be: pages are short, a history is sampled unless enough samples are asked for, keys come back
in another order, and it can fail some requests once.
"""

import base64
import hashlib
import json
import re
import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

ENTITY = "team"
RUNS_A_PAGE = 3
USER = {"name": "user", "username": "user"}
NOW = "2026-01-01T00:00:00"


@dataclass
class StoredRun:
    name: str
    project: str
    group: str | None = None
    job_type: str | None = None
    config: str = "{}"
    summary: str = "{}"
    lines: list[str] = field(default_factory=list)  # of its history

    @property
    def rows(self):
        return [json.loads(line) for line in self.lines]

    def node(self):
        return {
            **{"id": self.name, "name": self.name, "displayName": self.name, "projectId": 1},
            **{"state": "finished", "group": self.group, "jobType": self.job_type, "tags": []},
            "config": json.dumps(json.loads(self.config), sort_keys=True),
            "summaryMetrics": json.dumps(json.loads(self.summary), sort_keys=True),
            "historyLineCount": len(self.lines),
            "historyKeys": {"lastStep": max((row["_step"] for row in self.rows), default=-1)},
            **{"createdAt": NOW, "systemMetrics": "{}", "sweepName": None, "user": USER},
        }


@dataclass
class StoredArtifact:
    name: str
    project: str
    digest: str
    files: list[str] = field(default_factory=list)
    is_committed: bool = False


class Server(ThreadingHTTPServer):
    """Each GraphQL operation is answered by the method of its name."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs = {}
        self.artifacts = []
        self.files = {}
        self.requests = []  # each path and body
        self.calls = Counter()  # by operation
        self.errors = []  # of its own
        self.status = 200
        self.failures = {}  # by operation: the statuses of its next replies
        self.commands = []  # for `wandb agent`
        self.sweep_config = ""

    def file_url(self, *parts):
        return f"{self.url}/storage/{quote('/'.join(map(str, parts)))}"

    def stream(self, name, files):
        run = self.runs[name]
        if history := files.get("wandb-history.jsonl"):
            run.lines[history["offset"] :] = history["content"]
        if summary := files.get("wandb-summary.json"):
            run.summary = summary["content"][-1]

    def viewer(self, _):
        teams = {"edges": []}
        return {"viewer": {"id": "1", "entity": ENTITY, "username": "user", "teams": teams}}

    def upsertbucket(self, given):
        name = given.get("name") or given["id"]
        run = self.runs.setdefault(name, StoredRun(name, given.get("project")))
        run.group = given.get("groupName") or run.group
        run.job_type = given.get("jobType") or run.job_type
        run.config = given.get("config") or run.config
        project = {"id": "1", "name": run.project, "entity": {"id": "1", "name": ENTITY}}
        return {"upsertBucket": {"bucket": {"id": name, "name": name, "project": project}}}

    def runresumestatus(self, given):
        bucket = None
        if run := self.runs.get(given["name"]):
            bucket = run.node() | {"historyTail": json.dumps(run.lines[-1:]), "eventsTail": "[]"}
            bucket |= {"logLineCount": 0, "eventsLineCount": 0, "wandbConfig": '{"t": 1}'}
        return {"model": {"id": "1", "name": given["project"], "bucket": bucket}}

    def createrunfiles(self, given):
        files = [{"name": n, "uploadUrl": self.file_url(given["run"], n)} for n in given["files"]]
        return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}

    def runs_(self, given):
        wanted = json.loads(given["filters"])
        runs = [run for run in self.runs.values() if run.project == given["project"]]
        if given["entity"] != ENTITY or not runs:
            return {"project": None}
        runs = [run for run in runs if wanted.get("group", run.group) == run.group]
        start = int(given.get("cursor") or 0)
        stop = start + min(given["perPage"], RUNS_A_PAGE)
        edges = [
            {"node": run.node(), "cursor": str(number)}
            for number, run in enumerate(runs[start:stop], start + 1)
        ]
        page = {"edges": edges, "pageInfo": {"hasNextPage": stop < len(runs), "endCursor": None}}
        return {"project": {"runCount": len(runs), "runs": page}}

    def run(self, given):
        return {"project": {"run": self.runs[given["name"]].node()}}

    runhistorykeys = run

    def runparquethistory(self, given):
        steps = [{"_step": row["_step"]} for row in self.runs[given["runName"]].rows]
        return {"project": {"run": {"parquetHistory": {"parquetUrls": [], "liveData": steps}}}}

    def historypage(self, given):
        run = self.runs[given["run"]]
        steps = range(given["minStep"], given["maxStep"])
        lines = [line for line in run.lines if json.loads(line)["_step"] in steps]
        stride = -(-len(lines) // given["pageSize"]) or 1
        return {"project": {"run": {"history": lines[::stride]}}}

    def runfiles(self, given):
        edges = []
        for name in given["fileNames"]:
            url = self.file_url(given["name"], name)
            size = len(self.files[f"{given['name']}/{name}"])
            edges.append({"node": {"name": name, "url": url, "sizeBytes": size}, "cursor": "1"})
        files = {"edges": edges, "pageInfo": {"hasNextPage": False, "endCursor": None}}
        return {"project": {"run": {"fileCount": len(edges), "files": files}}}

    def artifacttype(self, _):
        return {"project": {"artifact": None}}

    def createartifact(self, given):
        made = given["input"]
        name = made["artifactCollectionName"]
        self.artifacts.append(StoredArtifact(name, made["projectName"], made["digest"]))
        artifact = {"id": str(len(self.artifacts) - 1), "state": "PENDING", "artifactSequence": {}}
        return {"createArtifact": {"artifact": artifact}}

    def createartifactmanifest(self, given):
        number = given.get("artifactID") or given["artifactManifestID"]
        file = {"id": "1", "uploadUrl": self.file_url(number, "manifest"), "uploadHeaders": []}
        reply = {"artifactManifest": {"id": number, "file": file}}
        return {"createArtifactManifest": reply, "updateArtifactManifest": reply}

    updateartifactmanifest = createartifactmanifest

    def createartifactfiles(self, given):
        edges = []
        for file in given["input"]["artifactFiles"]:
            number = file["artifactID"]
            self.artifacts[int(number)].files.append(file["name"])
            node = {"uploadUrl": self.file_url(number, file["name"]), "uploadHeaders": []}
            edges.append({"node": node | {"artifact": {"id": number}}})
        return {"createArtifactFiles": {"files": {"edges": edges}}}

    def commitartifact(self, given):
        artifact = self.artifacts[int(given["artifactID"])]
        artifact.is_committed = True
        return {"commitArtifact": {"artifact": {"id": given["artifactID"], "digest": "1"}}}

    def artifactmembershipbyname(self, given):
        name, _, alias = given["name"].partition(":")
        number, version = self._find(given["project"], name, alias)
        if number is None:
            return {"project": {"artifactCollectionMembership": None}}
        project = {"id": "1", "internalId": "1", "name": given["project"]}
        collection = {"__typename": "ArtifactSequence", "name": name}
        collection["project"] = project | {"entity": {"name": ENTITY}}
        stored = self.artifacts[number]
        artifact = {
            **{"__typename": "Artifact", "id": str(number), "artifactSequence": collection},
            **{"versionIndex": version, "artifactType": {"name": "model"}, "state": "COMMITTED"},
            **{"size": 1, "digest": stored.digest, "fileCount": len(stored.files), "tags": []},
            **{"createdAt": NOW, "ttlDurationSeconds": -2, "ttlIsInherited": False},
            **dict.fromkeys(("description", "metadata", "historyStep", "commitHash", "updatedAt")),
        }
        membership = {
            **{"__typename": "ArtifactCollectionMembership", "id": "1", "versionIndex": version},
            **{"createdAt": NOW, "aliases": [], "artifactCollection": collection},
            "artifact": artifact,
        }
        return {"project": {"artifactCollectionMembership": membership}}

    def fetchartifactmanifest(self, given):
        file = {"directUrl": self.file_url(given["id"], "manifest")}
        return {"artifact": {"currentManifest": {"file": file}}}

    def getartifactmembershipfileurls(self, given):
        number, _ = self._find(given["project"], given["collection"], given["alias"])
        edges = [
            {"node": {"__typename": "File", "name": name, "directUrl": self.file_url(number, name)}}
            for name in self.artifacts[number].files
        ]
        page = {"__typename": "PageInfo", "hasNextPage": False, "endCursor": None}
        membership = {"files": {"pageInfo": page, "edges": edges}}
        collection = {"__typename": "ArtifactSequence", "artifactMembership": membership}
        return {"project": {"artifactCollection": collection}}

    def createagent(self, _):
        return {"createAgent": {"agent": {"id": "agent"}}}

    def heartbeat(self, _):
        commands = [self.commands.pop()] if self.commands else []
        return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(commands)}}

    def sweep(self, _):
        sweep = {"id": "1", "name": "s", "state": "RUNNING", "runs": {"edges": []}}
        return {"project": {"sweep": sweep | {"config": self.sweep_config}}}

    def add_artifact(self, project, name, files, references=()):
        """As another program might have logged it. `files` has each one's bytes."""
        number = len(self.artifacts)
        contents = {}
        for file, content in files.items():
            self.files[f"{number}/{file}"] = content
            digest = base64.b64encode(hashlib.md5(content).digest()).decode()
            contents[file] = {"digest": digest, "size": len(content)}
            if file in references:
                contents[file]["ref"] = self.file_url(number, file)
        manifest = {"version": 1, "storagePolicy": "wandb-storage-policy-v1", "contents": contents}
        self.files[f"{number}/manifest"] = json.dumps(
            manifest | {"storagePolicyConfig": {}}
        ).encode()
        self.artifacts.append(StoredArtifact(name, project, str(contents), list(files), True))

    def _find(self, project, name, alias):
        """An artifact's number here, and its version."""
        numbers = [
            number
            for number, each in enumerate(self.artifacts)
            if (each.project, each.name, each.is_committed) == (project, name, True)
        ]
        version = len(numbers) - 1 if alias == "latest" else int(alias.removeprefix("v"))
        return (numbers[version], version) if 0 <= version < len(numbers) else (None, None)


ALIASES = {
    "runs": "runs_",
    "getviewer": "viewer",
    "getdefaultentity": "viewer",
    "sweepwithruns": "sweep",
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = self._body()
        server.requests.append((self.path, body))
        request = json.loads(body)
        if server.status != 200:
            return self._reply(server.status, b"{}")
        if self.path.endswith("/file_stream"):
            server.stream(self.path.split("/")[-2], request.get("files") or {})
            return self._reply(200, b"{}")
        name = re.search(r"(?:query|mutation) +(\w+)", request["query"])[1]
        server.calls[name] += 1
        if server.failures.get(name):
            return self._reply(server.failures[name].pop(0), b"{}")
        answer = getattr(server, ALIASES.get(name.lower(), name.lower()), lambda _: {})
        try:
            data = answer(request.get("variables"))
        except Exception as error:  # with no reply, the SDK would retry for minutes
            server.errors.append(f"{error!r} in {request}")
            return self._reply(400, b"{}")
        return self._reply(200, json.dumps({"data": data}).encode())

    def do_PUT(self):
        self.server.files[self._file()] = self._body()
        self._reply(200, b"")

    def do_GET(self):
        content = self.server.files.get(self._file())
        self._reply(404 if content is None else 200, content or b"")

    def log_message(self, *arguments):
        pass

    def _file(self):
        return unquote(self.path.removeprefix("/storage/"))

    def _body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def _reply(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


@contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()
    assert not server.errors


def variables_for(server, home):
    """The environment of one who is logged in to it, with none of this machine's own settings."""
    folders = ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "XDG_CACHE_HOME")
    sealed = dict.fromkeys(folders, str(home)) | {"NETRC": str(home / "netrc")}
    return sealed | {"WANDB_BASE_URL": server.url, "WANDB_API_KEY": "0" * 40}
