#!/usr/bin/env python3
"""Time detaching, listing and attaching, and weigh an idle run, against a scripted model."""

import argparse
import json
import shutil
import sqlite3
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from orchestration import MAP, Bench


class Background(Bench):
    def run(self, *arguments: str) -> tuple[float, str]:
        """Milliseconds until it has exited and closed its output, and that output."""
        command, began = [str(self.callsheet), *arguments], time.perf_counter()
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
        )
        return 1000 * (time.perf_counter() - began), done.stdout.decode()

    def report(self, name: str, *arguments: str) -> None:
        took = statistics.median(self.run(*arguments)[0] for _ in range(self.repeat))
        print(f"| {name} | {took:.0f} ms |", flush=True)

    def detach(self) -> None:
        times = []
        for _ in range(self.repeat):
            took, run = self.run("ask", "answer", "--detach")
            self.run("wait", run.strip())
            times.append(took)
        print(f"| `ask --detach` | {statistics.median(times):.0f} ms |", flush=True)

    def idle(self, seconds: int) -> None:
        run = self.run("ask", "hang", "--detach")[1].strip()
        lock = self.folder / "state" / "runs" / f"{run}.lock"
        locks = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
        pid = next(it[4] for it in locks if it[5].endswith(f":{lock.stat().st_ino}"))
        process = Path("/proc") / pid

        def megabytes(field: str) -> float:
            return int((process / "status").read_text().split(f"{field}:")[1].split()[0]) / 1024

        def cpu_ms() -> float:
            # The number is that of Linux's clock for another process's CPU time.
            return 1000 * time.clock_gettime(~int(pid) << 3 | 2)

        time.sleep(5)
        before = cpu_ms()
        time.sleep(seconds)
        print(f"| CPU of an idle run, in {seconds} s | {cpu_ms() - before:.1f} ms |")
        print(f"| Its resident memory | {megabytes('VmRSS'):.0f} MB |")
        print(f"| The same at its peak, as it started | {megabytes('VmHWM'):.0f} MB |")
        self.run("cancel", run)

    def attach(self, events: int) -> None:
        self.rows("answer", events // 5)
        run = json.loads(self.run(*MAP, "--json")[1])["run"]
        count = self.run("attach", run, "--events")[1].count("\n")
        self.report(f"`attach --events` to {count:,} events", "attach", run, "--events")
        self.report("The same as plain lines", "attach", run)

    def listing(self, count: int) -> None:
        runs = self.folder / "state" / "runs"
        original = runs / f"{json.loads(self.run('ask', 'answer', '--json')[1])['run']}.db"
        for number in range(count - len(list(runs.glob("*.db")))):
            copy = shutil.copy(original, runs / f"copy{number:06}.db")
            db = sqlite3.connect(copy, isolation_level=None)
            db.execute("PRAGMA synchronous = OFF")
            db.execute("UPDATE run SET id = ?", [f"copy{number:06}"])
            db.close()
            (runs / f"copy{number:06}.lock").touch()
        took, listed = self.run("ps")
        found = len(listed.splitlines()) - 1
        print(f"| `ps` over {found:,} runs, with no index yet | {took:.0f} ms |")
        self.report("The same from then on", "ps")
        self.report("The same with `--json`", "ps", "--json")
        self.detach()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callsheet", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--size", type=int, default=10_000, help="runs; events are ten times that")
    parser.add_argument("--repeat", type=int, default=7)
    args = parser.parse_args()
    print("| job | figure |\n|---|--:|")
    with tempfile.TemporaryDirectory() as folder:
        bench = Background(args.callsheet.resolve(), Path(folder), args.repeat)
        bench.detach()
        bench.idle(seconds=args.repeat)
        bench.attach(10 * args.size)
        bench.listing(args.size)


if __name__ == "__main__":
    main()
