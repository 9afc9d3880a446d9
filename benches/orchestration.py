#!/usr/bin/env python3
"""Time subagents, cancelling, ladders and sessions, through the binary and a scripted model."""

import argparse
import asyncio
import json
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

MAP = ["map", "rows.txt", "--prompt", "{{ item }}", "--fresh", "--output", "out.jsonl"]
ANSWER = "A sentence or two of answer, as a short task would get. " * 4


class Model:
    """`N children TASK` starts those. `read` reads a file twice, and `hang` is never answered."""

    def __init__(self) -> None:
        self.calls = 0
        self.hanging = 0
        self.first_call_at = 0.0
        self.loop = asyncio.new_event_loop()
        serving = asyncio.start_server(self.serve, "127.0.0.1", 0, backlog=8192)
        self.port = self.loop.run_until_complete(serving).sockets[0].getsockname()[1]
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
                self.first_call_at = self.first_call_at or time.perf_counter()
                length = int(head.split("content-length: ")[1].split()[0])
                messages = json.loads(await reader.readexactly(length))["messages"]
                self.calls += 1
                prompt = next(m["content"] for m in messages if m["role"] == "user")
                if prompt.startswith("hang"):
                    self.hanging += 1
                    await reader.read()
                    return
                results = sum(m["role"] == "tool" for m in messages)
                body = f"data: {json.dumps(reply(prompt, results))}\n\ndata: [DONE]\n\n"
                response = f"HTTP/1.1 200 OK\r\ncontent-length: {len(body)}\r\n\r\n{body}"
                writer.write(response.encode())
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()


def reply(prompt: str, results: int) -> dict[str, object]:
    words = prompt.split()
    calls: list[tuple[str, dict[str, str]]] = []
    if words[1:2] == ["children"] and not results:
        calls = [("agent", {"prompt": f"{words[2]} {n}"}) for n in range(int(words[0]))]
    elif words[0] == "read" and results < 2:
        calls = [("read_file", {"path": "notes.txt"})]
    written = [
        {"index": n, "id": f"c{n}", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for n, (name, arguments) in enumerate(calls)
    ]
    delta = {"tool_calls": written} if calls else {"content": ANSWER}
    choice = {"delta": delta, "finish_reason": "tool_calls" if calls else "stop"}
    return {"choices": [choice], "usage": {"prompt_tokens": 50, "completion_tokens": 50}}


class Bench:
    def __init__(self, callsheet: Path, folder: Path, repeat: int) -> None:
        self.callsheet, self.folder, self.repeat, self.model = callsheet, folder, repeat, Model()
        (folder / "notes.txt").write_text("A line of notes.\n" * 120)
        self.environment = {
            "CALLSHEET_HOME": str(self.folder / "state"),
            "CALLSHEET_MODEL": "openai/small",
            "OPENAI_BASE_URL": f"http://127.0.0.1:{self.model.port}/v1",
        }

    def start(self, arguments: list[str]) -> subprocess.Popen[bytes]:
        self.model.calls, self.model.hanging, self.model.first_call_at = 0, 0, 0.0
        command = [str(self.callsheet), *arguments, "--quiet"]
        nothing = subprocess.DEVNULL
        with (self.folder / "errors.txt").open("w") as log:
            return subprocess.Popen(
                command,
                cwd=self.folder,
                env=self.environment,
                stdin=nothing,
                stdout=nothing,
                stderr=log,
            )

    def fail(self, arguments: list[str], why: str) -> None:
        sys.exit(f"{arguments}: {why}\n{(self.folder / 'errors.txt').read_text()}")

    def cpu_ms(self, arguments: list[str], calls: int) -> float:
        _, status, used = os.wait4(self.start(arguments).pid, 0)
        if status or self.model.calls != calls:
            self.fail(arguments, f"status {status}, and {self.model.calls} of {calls} calls")
        return 1000 * (used.ru_utime + used.ru_stime)

    def cancel_ms(self, arguments: list[str], agents: int, signals: list[int]) -> float:
        run = self.start([*arguments, "--concurrency", str(agents)])
        while self.model.hanging < agents and run.poll() is None:
            time.sleep(0.05)
        # Else this process would be closing 5,000 sockets on the cores that are being timed.
        thawed = threading.Event()
        self.model.loop.call_soon_threadsafe(thawed.wait)
        began = time.perf_counter()
        for one in signals:
            run.send_signal(one)
        status, took = run.wait(), time.perf_counter() - began
        thawed.set()
        if status != 130:
            self.fail(arguments, f"status {status}")
        return 1000 * took

    def first_call_ms(self, arguments: list[str]) -> float:
        began = time.perf_counter()
        self.cpu_ms(arguments, calls=1)
        return 1000 * (self.model.first_call_at - began)

    def rows(self, task: str, count: int) -> None:
        (self.folder / "rows.txt").write_text("".join(f"{task} {n}\n" for n in range(count)))

    def compare(self, name: str, ours: Callable[[], float], base: Callable[[], float]) -> None:
        """In turns, so that a slow spell of the machine hits both."""
        pairs = [(ours(), base()) for _ in range(self.repeat)]
        first, second = (statistics.median(side) for side in zip(*pairs, strict=True))
        print(f"| {name} | {first:.0f} | {second:.0f} | {first / second:.2f} |", flush=True)

    def children(self, task: str, count: int, calls_each: int) -> None:
        self.rows(task, count)
        ask = ["ask", f"{count} children {task}", "--tools", "agent,read_file"]
        self.compare(
            f"CPU of {count:,} children, against as many rows; calls each: {calls_each}",
            lambda: self.cpu_ms(ask, count * calls_each + 2),
            lambda: self.cpu_ms([*MAP, "--tools", "agent,read_file"], count * calls_each),
        )

    def ladder(self, count: int) -> None:
        self.rows("answer", count)
        checked = [*MAP, "--expect", "output | length > 10", "--concurrency", "100"]
        self.compare(
            f"CPU of {count:,} rows on two rungs, against one",
            lambda: self.cpu_ms([*checked, "--model", "openai/small,openai/large"], count),
            lambda: self.cpu_ms(checked, count),
        )

    def session(self, turns: int) -> None:
        for turn in range(turns):
            self.cpu_ms(["ask", f"Question number {turn} of many.", "--session", "long"], calls=1)
        self.compare(
            f"From start to first call in a session of {turns} turns, against none",
            lambda: self.first_call_ms(["ask", "One more.", "--session", "long"]),
            lambda: self.first_call_ms(["ask", "One more."]),
        )

    def cancel(self, agents: int) -> None:
        self.rows("hang", agents)
        ask = ["ask", f"{agents} children hang", "--tools", "agent"]
        jobs = {
            "children, by one Ctrl+C": (ask, [signal.SIGINT]),
            "rows, by two signals": (MAP, [signal.SIGINT, signal.SIGTERM]),
        }
        for name, (arguments, signals) in jobs.items():
            times = [self.cancel_ms(arguments, agents, list(signals)) for _ in range(self.repeat)]
            print(f"| Cancelling {agents:,} {name} | {statistics.median(times):.0f} | | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callsheet", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--size", type=int, default=1000, help="children; the rest follow from it")
    parser.add_argument("--repeat", type=int, default=7)
    args = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    print("| job | ms | against, ms | ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args.callsheet.resolve(), Path(folder), args.repeat)
        bench.children("answer", args.size, calls_each=1)
        bench.children("read", args.size, calls_each=3)
        bench.children("answer", 10 * args.size, calls_each=1)
        bench.cancel(5 * args.size)
        bench.ladder(10 * args.size)
        bench.session(args.size // 2)


if __name__ == "__main__":
    main()
