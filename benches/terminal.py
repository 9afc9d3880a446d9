#!/usr/bin/env python3
"""Time the terminal UI's frames and its catching up, and see what it uses when idle."""

import argparse
import fcntl
import os
import re
import resource
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import orchestration
from orchestration import MAP, Bench

COLUMNS, ROWS = 200, 50
PAGE_UP, PAGE_DOWN, TAB = b"\x1b[5~", b"\x1b[6~", b"\t"
EVENTS_A_ROW = 5
MILLISECONDS = {"ns": 1e-6, "µs": 1e-3, "ms": 1.0, "s": 1e3}
TEN_LINES = """## Part {0}

Some **bold** words, a [link](https://example.com) and `code`, in paragraph {0} of a long reply.

- One point
- And another
```rust
let part = {0};
```

"""


def wait_until(is_so: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + 300
    while not is_so():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.002)


class Ui:
    """The binary on a pseudo-terminal. Its `frame` spans cover drawing and writing a frame."""

    def __init__(self, bench: Bench, arguments: list[str]) -> None:
        self.keyboard, terminal = os.openpty()
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
        self.log, self.output = bench.folder / "frames.txt", bytearray()
        logging = {"TERM": "xterm", "CALLSHEET_LOG": "callsheet::tui=debug"}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [str(bench.callsheet), *arguments],
                cwd=bench.folder,
                env=bench.environment | logging,
                stdin=terminal,
                stdout=terminal,
                stderr=log,
                start_new_session=True,
            )
        os.close(terminal)
        threading.Thread(target=self.read, daemon=True).start()

    def read(self) -> None:
        with suppress(OSError):
            while chunk := os.read(self.keyboard, 1 << 16):
                self.output += chunk

    def wait_for(self, word: str) -> None:
        """Only cells that change are written, so the word must replace something quite unlike."""
        wait_until(lambda: word.encode() in self.output or self.process.poll() is not None, word)
        if self.process.returncode is not None:
            sys.exit(f"the UI has ended:\n{self.log.read_text()}")

    def frames_ms(self) -> list[float]:
        spans = re.findall(r"frame.*time\.busy=([\d.]+)(\w+) ", self.log.read_text())
        return [float(number) * MILLISECONDS[unit] for number, unit in spans]

    def press(self, key: bytes) -> None:
        before = self.log.stat().st_size
        os.write(self.keyboard, key)
        wait_until(lambda: self.log.stat().st_size > before, "a frame")

    def report_frames(self, name: str, keys: list[bytes]) -> None:
        for key in keys:
            self.press(key)
        frames = self.frames_ms()
        median, slow = statistics.median(frames), statistics.quantiles(frames, n=100)[98]
        print(f"| A frame {name} | {median:.2f} | {min(slow, max(frames)):.2f} |", flush=True)

    def cpu_ms(self) -> float:
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e6


@contextmanager
def shown(bench: Bench, *arguments: str) -> Iterator[Ui]:
    ui = Ui(bench, list(arguments))
    try:
        yield ui
    finally:
        ui.process.terminate()
        ui.process.wait()
        os.close(ui.keyboard)


def latest_run(bench: Bench) -> str:
    files = (bench.folder / "state" / "runs").glob("*.db")
    return max(files, key=lambda file: file.stat().st_mtime).stem


def live_agents(bench: Bench, count: int) -> None:
    bench.rows("hang", count)
    family = ["ask", f"{count} children hang", "--tools", "agent"]
    jobs = {
        "rows": (MAP, [PAGE_DOWN] * 200),
        "children": (family, [PAGE_UP] * 100 + [TAB] + [PAGE_DOWN] * 100),
    }
    for name, (arguments, keys) in jobs.items():
        run = bench.start([*arguments, "--concurrency", str(count)])
        try:
            wait_until(lambda: bench.model.hanging >= count, "the agents")
            with shown(bench, "attach", latest_run(bench)) as ui:
                ui.wait_for("hang")
                ui.report_frames(f"with {count:,} live {name}", keys)
        finally:
            run.kill()
            run.wait()


def long_history(bench: Bench, events: int) -> None:
    bench.rows("answer", events // EVENTS_A_ROW)
    bench.cpu_ms([*MAP, "--concurrency", "100"], calls=events // EVENTS_A_ROW)
    times = []
    for _ in range(bench.repeat):
        began = time.perf_counter()
        with shown(bench, "attach", latest_run(bench)) as ui:
            ui.wait_for("under")  # "The run is not under way", once its last event is in.
            times.append(1000 * (time.perf_counter() - began))
    print(f"| Attaching to {events:,} events | {statistics.median(times):.0f} | |", flush=True)


def long_conversation(bench: Bench, lines: int, idle_seconds: int) -> None:
    orchestration.ANSWER = "".join(TEN_LINES.format(n) for n in range(lines // 10)) + "#" * 9
    with shown(bench, "chat", "answer") as ui:
        ui.wait_for("#" * 9)
        ui.report_frames(f"in a conversation of {lines:,} lines", [PAGE_UP] * 200 + [b"x"] * 50)
        if sys.platform == "linux":
            time.sleep(1)
            before = ui.cpu_ms()
            time.sleep(idle_seconds)
            # A pool's thread may end meanwhile, and take its time with it.
            used = max(ui.cpu_ms() - before, 0)
            print(f"| CPU of a chat that is idle for {idle_seconds} s | {used:.2f} | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callsheet", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--size", type=int, default=5000, help="live agents; the rest follow")
    parser.add_argument("--repeat", type=int, default=7)
    args = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    print(f"| at {COLUMNS}x{ROWS} | median, ms | 99th percentile, ms |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args.callsheet.resolve(), Path(folder), args.repeat)
        live_agents(bench, args.size)
        long_history(bench, 20 * args.size)
        long_conversation(bench, 2 * args.size, idle_seconds=args.repeat)


if __name__ == "__main__":
    main()
