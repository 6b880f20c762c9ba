"""What the server refuses. Every request goes to a server that the test started on loopback."""

import contextlib
import gzip
import json
import re
import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from served import CLUSTER, Server

MIB = 2**20
# Its search is far slower than any test.
LONG_SEARCH = {
    "model": "llama-3.1-405b",
    "global-batch-size": 720720,
    "cluster": {
        "groups": [{"gpu": gpu, "gpus": 4096} for gpu in ("H100", "H200", "B200", "A100-80GB", "MI300X")]
    },
}


def test_it_listens_on_loopback_alone(server):
    rows = [row.split() for row in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    listening = [row[1] for row in rows if row[3] == "0A" and row[1].endswith(f":{server.port:04X}")]
    assert listening == [f"0100007F:{server.port:04X}"]


def test_every_request_needs_the_token(server):
    wrong = "0" * len(server.token)
    script = re.search(r'src="\.(\S+main\.js)"', server.send("/").body.decode())[1]
    assert server.send(script, token=False).status == 200
    assert server.send(f"/api/models?token={server.token}", token=False).status == 200
    for path in [
        "/",
        "/api/models",
        "/nothing",
        f"/?token={wrong}",
        f"/?token={server.token[:-1]}",
        "/?token=",
    ]:
        assert server.send(path, token=False).status == 401, path
    assert server.send(script.replace(server.token, wrong), token=False).status == 401
    refused = server.send("/api/memory", "{}", headers={"Authorization": f"Bearer {wrong}"})
    assert refused.status == 401
    assert server.token.encode() not in refused.body + server.send("/", token=False).body


def test_a_foreign_host_or_origin_is_refused_even_with_the_token(server):
    def status(**headers):
        return server.send("/api/memory", "{}", headers=headers).status

    assert status(Origin=f"http://127.0.0.1:{server.port}") == 200
    assert status(Host="localhost:9000", Origin="http://localhost:9000") == 200
    assert status(Host=f"other.example:{server.port}") == 403
    assert status(Origin="http://other.example") == 403
    assert status(Origin=f"http://127.0.0.1:{server.port + 1}") == 403


def test_a_proxy_can_be_named(tmp_path):
    with Server(tmp_path, "--allow-host", "Proxy.example") as server:
        assert server.send("/api/gpus", headers={"Host": "proxy.example"}).status == 200
        assert server.send("/api/memory", "{}", headers={"Origin": "https://proxy.example"}).status == 200
        assert server.send("/api/gpus", headers={"Host": "other.example"}).status == 403


def test_no_request_reads_or_writes_a_path(server):
    folder = server.programs.folder
    config = folder / server.programs.write_config("private.json")
    (folder / "groups.json").write_text(json.dumps(CLUSTER))
    job = {"model": "gpt2", "gpu": "H100"}
    for model in (str(config), config.name):
        assert "not a built-in name" in server.ask("memory", {"model": model}, status=400)["error"]
    assert "not valid JSON" in server.ask("memory", {"config": str(config)}, status=400)["error"]
    assert "not valid JSON" in server.ask("search", {"cluster": "groups.json"}, status=400)["error"]
    for name in ("output", "trace", "sbatch", "megatron-args", "catalog", "calibrate"):
        assert "command line only" in server.ask("search", job | {name: "made"}, status=400)["error"]
    server.ask("search", job | {"output_file": "made"}, status=400)
    assert not (folder / "made").exists()
    assert server.send(f"/api/models/{config.name}").status == 400
    for name in (config.name, f"../../{config.name}", f"..%2F..%2F{config.name}"):
        assert server.send(f"/page/{server.token}/{name}").status == 404


def test_a_large_body_is_refused_however_it_is_sent(server):
    largest = b"{}".ljust(MIB)
    assert server.send("/api/memory", largest).status == 200
    assert server.send("/api/memory", largest + b" ").status == 413
    assert server.send("/api/gguf", largest * 64 + b" ").status == 413
    assert server.send("/api/memory", iter([largest, b" "])).status == 413
    # A cpp-httplib without zlib cannot read it at all.
    packed = gzip.compress(largest.ljust(8 * MIB))
    assert server.send("/api/memory", packed, headers={"Content-Encoding": "gzip"}).status in (400, 413)
    assert server.send("/api/memory", b"", headers={"Content-Length": str(2**40)}).status == 413
    assert server.send("/api/memory", b"x", headers={"Content-Type": "multipart/form-data"}).status == 415


def test_long_headers_are_taken_and_endless_ones_cut_off(server):
    def status(kibibytes):
        headers = {f"Filler-{index}": "x" * 1024 for index in range(kibibytes)}
        with contextlib.suppress(ConnectionError):
            return server.send("/api/gpus", headers=headers).status

    assert status(80) in (400, None)
    assert status(50) == 200


def test_answers_forbid_other_sources_and_are_not_compressed(server):
    response = server.send("/", headers={"Accept-Encoding": "br, gzip", "Range": "bytes=0-1"})
    assert response.getheader("Content-Security-Policy").startswith("default-src 'none'")
    assert (response.status, response.body) == (200, server.send("/").body)


def begin_request(server, path, body, kept_back=0):
    """A socket that has sent a request, but for its last bytes."""
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {server.token}\r\n"
    request = f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
    client = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    client.sendall(request[: len(request) - kept_back])
    return client


def status_on(client):
    with client.makefile("rb") as answer:
        return int(answer.readline().split()[1])


def is_open(client):
    poll = select.poll()
    poll.register(client, select.POLLIN)
    return not poll.poll(0)


@pytest.mark.parametrize(("count", "kept_back"), [(70, 1), (600, 1), (600, 20)], ids=str)
def test_slow_bodies_and_headers_keep_nobody_out(tmp_path, count, kept_back):
    with Server(tmp_path) as server, contextlib.ExitStack() as stack:
        slow = [
            stack.enter_context(begin_request(server, "/api/memory", b"{}", kept_back)) for _ in range(count)
        ]
        assert server.ask("memory", {"model": "gpt2"})["ranks"]
        assert server.ask("search", {"model": "gpt2", "gpu": "H100"})["plans"]
        # So the answers did not wait for them to time out.
        assert min(count, 250) <= sum(map(is_open, slow)) <= 256
        if kept_back == 1:
            slow[-1].sendall(b"}")
            assert status_on(slow[-1]) == 200


def test_large_bodies_share_a_limit_that_small_ones_escape(tmp_path):
    largest = bytes(64 * MIB)
    with Server(tmp_path) as server, contextlib.ExitStack() as stack:
        held = [stack.enter_context(begin_request(server, "/api/gguf", largest, 1)) for _ in range(8)]
        assert server.send("/api/gguf", largest).status == 503
        assert server.send("/api/memory", b"{}".ljust(MIB)).status == 200
        for client in held[:2]:
            client.shutdown(socket.SHUT_WR)
            assert status_on(client) == 400
        assert server.send("/api/gguf", largest).status == 200


def searches_of(server):
    tasks = Path(f"/proc/{server.process.pid}/task")
    if not (tasks / str(server.process.pid) / "children").exists():
        pytest.skip("this kernel does not list a process's children")
    children = []
    for file in tasks.glob("*/children"):
        # A thread ends with its connection.
        with contextlib.suppress(OSError):
            children += file.read_text().split()
    return children


def start_long_search(server, pool):
    """Its answer to come, and its process."""
    assert searches_of(server) == []
    answer = pool.submit(server.ask, "search?series=tab", LONG_SEARCH, 409)
    while not (searches := searches_of(server)):
        assert not answer.done(), answer.result()
        time.sleep(0.01)
    return answer, searches[0]


def test_a_long_search_blocks_nothing_and_gives_way_to_the_next_of_its_series(tmp_path):
    with Server(tmp_path, "--time-limit", 100) as server, ThreadPoolExecutor() as pool:
        long, _ = start_long_search(server, pool)
        assert server.ask("memory", {"model": "gpt2"})["ranks"]
        assert server.ask("search", {"model": "gpt2", "gpu": "H100"})["plans"]
        assert not long.done()
        assert server.ask("search?series=tab", {"model": "gpt2", "gpu": "H100"})["plans"]
        assert "newer request" in long.result()["error"]
        assert searches_of(server) == []


def test_searches_end_when_their_clients_leave(tmp_path):
    def await_searches(count):
        deadline = time.monotonic() + 20
        while len(searches_of(server)) != count:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    with Server(tmp_path, "--time-limit", 100) as server:
        # Four run, and the others wait.
        clients = [begin_request(server, "/api/search", json.dumps(LONG_SEARCH).encode()) for _ in range(8)]
        await_searches(4)
        for client in clients:
            client.close()
        await_searches(0)
        assert server.ask("search", {"model": "gpt2", "gpu": "H100"})["plans"]
        assert searches_of(server) == []


def test_a_search_ends_with_its_server(tmp_path):
    def is_running(status):
        with contextlib.suppress(OSError):
            return "zombie" not in status.read_text()

    with Server(tmp_path, "--time-limit", 100) as server, ThreadPoolExecutor() as pool:
        _, search = start_long_search(server, pool)
        server.process.kill()
    deadline = time.monotonic() + 10
    while is_running(Path(f"/proc/{search}/status")):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_search_ends_by_the_servers_limit(tmp_path):
    with Server(tmp_path, "--time-limit", 0) as server:
        assert server.ask("search", {"time-limit": 1}, status=400)["options"] == ["time-limit"]
        response = server.send("/api/search", json.dumps(LONG_SEARCH))
        assert response.status == 504 or json.loads(response.body)["optimal"] is False
