#!/usr/bin/env python3
"""Time a swarm that `callsheet serve` started, with no event streams on it and with many.

The run, the daemon, the scripted model and the readers all share this machine's cores.
"""

import argparse
import asyncio
import ctypes
import json
import multiprocessing
import resource
import selectors
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orchestration import reply

PIPELINE = "steps: {all: {for_each: {file: rows.txt}, prompt: '{{ item }}', reuse: false}}"


def be_the_model(listener: socket.socket, latency: float, is_open: ctypes.c_bool) -> None:
    """Answers each call after `latency`, but none until `is_open`."""
    body = f"data: {json.dumps(reply('answer', 0))}\n\ndata: [DONE]\n\n"
    response = f"HTTP/1.1 200 OK\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
                while not is_open.value:
                    await asyncio.sleep(0.02)
                await asyncio.sleep(latency)
                writer.write(response)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async def serve() -> None:
        await (await asyncio.start_server(answer, sock=listener, backlog=8192)).serve_forever()

    asyncio.run(serve())


def read_all(streams: list[socket.socket]) -> list[int]:
    """Reads each to its end as fast as it comes. Returns how many bytes each had."""
    sizes, space = dict.fromkeys(streams, 0), bytearray(1 << 20)
    with selectors.DefaultSelector() as selector:
        for stream in streams:
            selector.register(stream, selectors.EVENT_READ, stream)
        while selector.get_map():
            for key, _ in selector.select():
                size = key.data.recv_into(space)
                sizes[key.data] += size
                if not size:
                    selector.unregister(key.data)
                    key.data.close()
    return list(sizes.values())


class Bench:
    """A daemon with a home and a model of its own."""

    def __init__(self, callsheet: Path, folder: Path, latency: float) -> None:
        self.callsheet, self.folder = callsheet, folder
        listener = socket.create_server(("127.0.0.1", 0), backlog=8192)
        self.is_open = multiprocessing.RawValue(ctypes.c_bool, False)
        arguments = (listener, latency, self.is_open)
        self.model = multiprocessing.Process(target=be_the_model, args=arguments, daemon=True)
        self.model.start()
        self.environment = {
            "CALLSHEET_HOME": str(folder / "state"),
            "CALLSHEET_MODEL": "openai/small",
            "OPENAI_BASE_URL": f"http://127.0.0.1:{listener.getsockname()[1]}/v1",
        }
        self.daemon = self.start("serve", "--listen", "127.0.0.1:0")
        assert self.daemon.stdout
        address, self.token = self.daemon.stdout.readline().decode().strip().split("/?token=")
        self.port = int(address.rsplit(":", 1)[1])

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        command = [str(self.callsheet), *arguments]
        return subprocess.Popen(
            command, cwd=self.folder, env=self.environment, stdout=subprocess.PIPE
        )

    def request(self, line: str, body: str = "") -> socket.socket:
        """Returns the connection with the answer's head read, and none of its body."""
        stream = socket.create_connection(("127.0.0.1", self.port))
        headers = f"Host: localhost\r\nAuthorization: Bearer {self.token}"
        text = f"{line} HTTP/1.0\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        stream.sendall(text.encode())
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := stream.recv(1)):
            head += byte
        if b" 200 " not in head:
            sys.exit(f"{line}: {head.decode()}{stream.recv(4096).decode()}")
        return stream

    def swarm(self, concurrency: int, streams: int) -> tuple[float, float, int]:
        """The run's seconds, how many more the last stream took, and the bytes in a stream."""
        self.is_open.value = False
        launch = json.dumps({"pipeline": "swarm.yaml", "concurrency": concurrency})
        with self.request("POST /api/runs", launch) as answer:
            run = json.load(answer.makefile())["run"]
        following = [self.request(f"GET /api/runs/{run}/events") for _ in range(streams)]
        # Both sides begin with the run up and its first calls held.
        time.sleep(1)
        began, self.is_open.value = time.time(), True
        sizes = read_all(following)
        all_read = time.time()
        self.start("wait", run, "--quiet").communicate()

        log = self.start("logs", run, "--events").communicate()[0].splitlines()
        events = [json.loads(line) for line in log]
        whole = sum(len(f"id: {event['seq']}\ndata: \n\n") for event in events) + sum(map(len, log))
        if events[-1]["status"] != "ok":
            sys.exit(f"run {run} is {events[-1]['status']}: {events[-1]['error']}")
        # Keep-alives can only add to a stream.
        if any(size < whole for size in sizes):
            sys.exit(f"a stream had {min(sizes)} bytes of {whole}")
        ended = events[-1]["at_ms"] / 1000
        return ended - began, all_read - ended, whole


@contextmanager
def bench_of(callsheet: Path, rows: int, latency: float) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "swarm.yaml").write_text(PIPELINE)
        (folder / "rows.txt").write_text("".join(f"Answer ticket {n}.\n" for n in range(rows)))
        bench = Bench(callsheet, folder, latency)
        try:
            yield bench
        finally:
            bench.daemon.kill()
            bench.daemon.wait()
            bench.model.kill()


def compare(args: argparse.Namespace, concurrency: int, latency: float) -> None:
    """In turns, so that a slow spell of the machine hits both."""
    with bench_of(args.callsheet.resolve(), args.size, latency) as bench:
        pairs = [
            (bench.swarm(concurrency, 0), bench.swarm(concurrency, args.streams))
            for _ in range(args.repeat)
        ]
    alone = statistics.median(without[0] for without, _ in pairs)
    followed, lag, size = (statistics.median(it[at] for _, it in pairs) for at in range(3))
    print(
        f"| {args.size:,} rows, {concurrency} at once, {latency:g} s a call | {alone:.2f} "
        f"| {followed:.2f} | {followed / alone - 1:+.1%} | {lag:.2f} | {size / 1e6:.1f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callsheet", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--size", type=int, default=5000, help="rows")
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--repeat", type=int, default=3)
    args = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    print(
        f"| swarm | alone, s | with {args.streams} streams, s | slower by "
        "| last stream ends after, s | MB a stream |\n|---|--:|--:|--:|--:|--:|"
    )
    compare(args, concurrency=500, latency=1)
    compare(args, concurrency=200, latency=0.1)


if __name__ == "__main__":
    main()
