#!/usr/bin/env python3
"""Time pipelines: one step beside `map`, a group of three beside LangGraph, and a large `plan`."""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from run import Bench, Workload, measure, model_server, server_stats
from scale import COMMAND, fresh_folder

ROWS = {"file": "items.jsonl"}
FIRST = {"prompt": "{{ item.id }}: {{ item.text }}"}
THREE = {
    "one": FIRST,
    "two": {"prompt": "{{ steps.one.output }}"},
    "three": {"prompt": "{{ steps.two.output }}"},
}
RUN = ["run", "pipeline.yaml", "--concurrency", "100", "--output", "out.jsonl", "--quiet"]


def chain(length: int) -> dict[str, object]:
    """Each step names the one before it and the first."""
    prompts = (f"{{{{ steps.s{n}.output }}}} {{{{ steps.s0.output }}}}" for n in range(length - 1))
    return {f"s{n}": {"prompt": prompt} for n, prompt in enumerate(["Begin", *prompts])}


def report(
    bench: Bench, job: str, command: list[str], steps: object, size: tuple[int, int], repeat: int
) -> None:
    """`size` is the rows and the calls for each, which every trial is checked to have made."""
    (rows, calls), trials = size, []
    for _ in range(repeat):
        folder = fresh_folder(bench, rows)
        (folder / "state").mkdir()
        pipeline = {"model": "openai/bench", "steps": steps}
        (folder / "pipeline.yaml").write_text(json.dumps(pipeline))
        with model_server(bench, Workload(rows, 100, tool_turns=0)) as port:
            trials.append(measure(bench, command, folder, port))
            served = server_stats(port)["served"]
        out = folder / "out.jsonl"
        answers = out.read_text().count(" tok\"") if out.exists() else 0
        if trials[-1]["status"] or (answers, served) != (rows, rows * calls):
            sys.exit(f"{job}: {answers} answers from {served} calls; see {folder / 'log.txt'}")
    names = ("wall_s", "cpu_s", "rss_bytes")
    wall, cpu, rss = (statistics.median(trial[name] for trial in trials) for name in names)
    print(f"| {job} | {rows:,} | {wall:.2f} | {cpu:.2f} | {rss / 1e6:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callsheet", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--rows", type=int, default=100_000, help="in the largest run")
    parser.add_argument("--repeat", type=int, default=3, help="for all but the slow runs")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "yardstick"))
    parser.add_argument("--venv", type=Path, help="default: WORK/venv")
    args = parser.parse_args()
    work = args.work.resolve()
    target = Path(os.environ.get("CARGO_TARGET_DIR", work / "target")).resolve()
    bench = Bench(work, target, args.venv or work / "venv", args.callsheet.resolve(), 1800)
    bench.prepare(["langgraph-sqlite"])
    ours, some, few = str(bench.callsheet), args.rows // 5, args.rows // 200
    langgraph = [str(bench.venv / "bin/python"), str(work / "python/langgraph_pipeline.py"), "100"]
    one, group = {"one": {"for_each": ROWS, **FIRST}}, {"each": {"for_each": ROWS, "steps": THREE}}

    print("| job | rows | wall s | CPU s | peak RSS MB |\n|---|--:|--:|--:|--:|")
    report(bench, "map", [ours, *COMMAND], {}, (some, 1), args.repeat)
    report(bench, "one step", [ours, *RUN], one, (some, 1), args.repeat)
    report(bench, "group of three", [ours, *RUN], group, (few, 3), args.repeat)
    report(bench, "the same in LangGraph", langgraph, {}, (few, 3), 1)
    report(bench, "group of three", [ours, *RUN], group, (args.rows, 3), 1)
    # The meter takes standard output for itself.
    plan = ["sh", "-c", 'exec "$0" plan pipeline.yaml > plan.txt', ours]
    for steps in (args.rows // 100, args.rows // 10):
        report(bench, f"plan of {steps:,} steps", plan, chain(steps), (0, 0), args.repeat)


if __name__ == "__main__":
    main()
