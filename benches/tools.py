#!/usr/bin/env python3
"""Time callsheet's tools: `search` against ripgrep, and a sandboxed command against `sh -c`.

A call is timed by a scripted model, from its asking for the call to its being sent the result. So
callsheet's figure includes journaling the call and the result, and the other's includes starting
its process.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

RARE = r"fn \w+_checksum\("
ABSENT = "no_file_holds_these_words"
# What `search` does: hidden files too, but not .git, and .gitignore even outside a repository.
RIPGREP_FLAGS = ["--no-config", "--line-number", "--hidden", "--glob=!.git", "--no-require-git"]


@dataclass
class Race:
    """One call, and the command that does the same job."""

    name: str
    tool: str
    arguments: dict[str, str]
    rival: list[str]
    folder: Path
    rounds: int


class Model(HTTPServer):
    """Asks for the race's call again and again, and runs the rival in between."""

    def __init__(self, race: Race) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.race = race
        self.asked_at = 0.0
        self.ours: list[float] = []
        self.theirs: list[float] = []
        self.result = self.rival_output = ""

    def reply(self, last_message: dict[str, str]) -> dict[str, object]:
        if last_message["role"] == "tool":
            self.ours.append(time.perf_counter() - self.asked_at)
            self.result = last_message["content"]
            self.run_rival()
        # One more than is counted, since the first fills the caches.
        if len(self.ours) > self.race.rounds:
            return {"delta": {"content": "done"}, "finish_reason": "stop"}
        function = {"name": self.race.tool, "arguments": json.dumps(self.race.arguments)}
        call = {"index": 0, "id": f"call-{len(self.ours)}", "function": function}
        self.asked_at = time.perf_counter()
        return {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}

    def run_rival(self) -> None:
        began = time.perf_counter()
        rival = subprocess.run(
            self.race.rival, cwd=self.race.folder, stdin=subprocess.DEVNULL, capture_output=True
        )
        self.theirs.append(time.perf_counter() - began)
        self.rival_output = rival.stdout.decode(errors="replace")


class Handler(BaseHTTPRequestHandler):
    server: Model
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        event = json.dumps({"choices": [self.server.reply(request["messages"][-1])]})
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {event}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def generate_tree(folder: Path, files: int) -> None:
    """Source files of 1 to 24 kB, twenty to a folder. One in a thousand matches RARE."""
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlucm", k=chance.randint(3, 9))) for _ in range(2000)]
    shapes = ["fn {}_{}({}: u32) {{\n", "    let {} = {}.{}();\n", "    // {} {} {}\n", "}}\n"]
    lines = [chance.choice(shapes).format(*chance.choices(words, k=3)) for _ in range(20_000)]
    for number in range(files):
        path = folder / f"crate{number // 400}" / f"module{number // 20}" / f"file{number}.rs"
        path.parent.mkdir(parents=True, exist_ok=True)
        start = chance.randrange(len(lines) - 1000)
        rare = "" if number % 1000 else "fn page_checksum() {}\n"
        path.write_text("".join(lines[start : start + chance.randint(50, 1000)]) + rare)
    (folder / ".gitignore").write_text("target/\n*.log\n")


def agree(race: Race, model: Model) -> bool:
    """Whether both did the same job. A fast wrong answer is no result."""
    if race.tool == "shell":
        return not model.result.startswith("Error") and model.rival_output.strip() in model.result

    def places(text: str) -> set[tuple[str, ...]]:
        return {tuple(line.split(":")[:2]) for line in text.split("\n") if line}

    found = "" if model.result == "No matches." else model.result
    return places(found) == places(model.rival_output)


def report(callsheet: Path, home: Path, race: Race) -> None:
    with Model(race) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "CALLSHEET_HOME": str(home / "state"),
            "OPENAI_BASE_URL": f"http://127.0.0.1:{model.server_port}/v1",
            "OPENAI_API_KEY": "dummy",
        }
        command = [str(callsheet), "ask", "go", "--model", "openai/bench", "--tools", race.tool]
        command += ["--permissions", "auto", "--max-turns", str(race.rounds + 2)]
        run = subprocess.run(
            command, cwd=race.folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
        model.shutdown()
    if run.returncode:
        sys.exit(f"{race.name}: callsheet failed:\n{run.stderr.decode()}")
    if not agree(race, model):
        sys.exit(f"{race.name}: the results differ:\n{model.result}\n---\n{model.rival_output}")
    ours, theirs = (1000 * statistics.median(times[1:]) for times in (model.ours, model.theirs))
    figures = f"{ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} | {ours - theirs:+.1f}"
    print(f"| {race.name} | {Path(race.rival[0]).name} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callsheet", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--rg", default="rg", help="ripgrep: a name on PATH, or a full path")
    parser.add_argument("--tree", type=Path, help="search this instead of a generated tree")
    parser.add_argument("--files", type=int, default=50_000, help="in the generated tree")
    parser.add_argument("--rare", default=RARE, help="a pattern with few matches in the tree")
    parser.add_argument("--repeat", type=int, default=11, help="commands run five times as often")
    parser.add_argument("--only", choices=["search", "shell"])
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        home, work, generated = (Path(scratch, name) for name in ("home", "work", "tree"))
        home.mkdir()
        work.mkdir()
        races = []
        if args.only != "shell":
            if not args.tree:
                generate_tree(generated, args.files)
            tree = args.tree or generated
            for name, pattern in [("search, rare", args.rare), ("search, no match", ABSENT)]:
                ripgrep = [args.rg, *RIPGREP_FLAGS, "--regexp", pattern]
                races.append(Race(name, "search", {"pattern": pattern}, ripgrep, tree, args.repeat))
        if args.only != "search":
            line = "echo marigold"
            bare = ["sh", "-c", line]
            races.append(Race("shell", "shell", {"command": line}, bare, work, 5 * args.repeat))

        print("| call | against | callsheet, median ms | other, median ms | ratio | extra ms |")
        print("|---|---|--:|--:|--:|--:|")
        for race in races:
            report(args.callsheet.resolve(), home, race)


if __name__ == "__main__":
    main()
