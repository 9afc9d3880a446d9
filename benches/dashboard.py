#!/usr/bin/env python3
"""Time the dashboard's page of a large run, in Chromium. Needs chromedriver on PATH."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestration import Bench

PIPELINE = """
steps:
  answer:
    for_each: { file: rows.txt }
    model: priced
    prompt: "{{ item }}"
"""
SETTINGS = """
[models.priced]
provider = "openai"
model = "small"
price = { input = 0.15, output = 0.60 }
"""
PARTS = {
    "rows": "#results tbody tr",
    "graph": "#steps .step",
    "charts": "main:has(#cost svg) #agents:not(:has(.partial)) .bar",
}
# Runs before the page's own scripts, and notes the frame in which each part first shows.
WATCHER = f"""
window.shown = new Promise((resolve) => {{
  const [parts, times] = [{json.dumps(PARTS)}, {{}}];
  const look = () => {{
    for (const [name, selector] of Object.entries(parts)) {{
      if (document.querySelector(selector)) times[name] ??= performance.now();
    }}
    if (Object.keys(parts).every((name) => name in times)) resolve(times);
    else requestAnimationFrame(look);
  }};
  look();
}});
"""
FLAGS = ["--headless", "--disable-gpu", "--disable-dev-shm-usage", "--disable-component-update"]


@contextlib.contextmanager
def running(command: list[str], environment: dict[str, str]) -> Iterator[Iterator[str]]:
    """Yields the lines that it prints."""
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield iter(process.stdout or [])
        finally:
            process.terminate()


def webdriver(url: str, body: object = None) -> Any:
    """A POST, or with no body a DELETE."""
    data, method = (None, "DELETE") if body is None else (json.dumps(body).encode(), "POST")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(url, data, method=method)) as answer:
        return json.load(answer)["value"]


@contextlib.contextmanager
def chromedriver(folder: Path) -> Iterator[str]:
    """Yields its port. It takes a free IPv6 one, and gives up if IPv4 has that number in use."""
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    for _ in range(10):
        with running(["chromedriver", "--port=0"], environment) as lines:
            if started := next((line for line in lines if "successfully" in line), None):
                yield started.split()[-1].rstrip(".")
                return
    raise SystemExit("chromedriver does not start")


@contextlib.contextmanager
def chromium(folder: Path) -> Iterator[str]:
    """Yields the URL of a WebDriver session."""
    with chromedriver(folder) as port:
        flags = [*FLAGS, "--window-size=1400,1200", *(["--no-sandbox"] * (os.geteuid() == 0))]
        wanted = {"goog:chromeOptions": {"args": flags}, "timeouts": {"script": 300_000}}
        sessions = f"http://127.0.0.1:{port}/session"
        opened = webdriver(sessions, {"capabilities": {"alwaysMatch": wanted}})
        session = f"{sessions}/{opened['sessionId']}"
        try:
            watch = {"cmd": "Page.addScriptToEvaluateOnNewDocument", "params": {"source": WATCHER}}
            webdriver(f"{session}/goog/cdp/execute", watch)
            yield session
        finally:
            webdriver(session)


def open_page(session: str, url: str) -> dict[str, float]:
    """Milliseconds from the start of navigation until each part shows."""
    webdriver(f"{session}/url", {"url": url})
    times = webdriver(f"{session}/execute/sync", {"script": "return window.shown", "args": []})
    webdriver(f"{session}/url", {"url": "about:blank"})
    return dict(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callsheet", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--size", type=int, default=100_000, help="items in the run")
    parser.add_argument("--repeat", type=int, default=5)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder, callsheet = Path(name), args.callsheet.resolve()
        home, bench = folder / "state", Bench(callsheet, folder, args.repeat)
        home.mkdir()
        (home / "config.toml").write_text(SETTINGS)
        (folder / "pipeline.yaml").write_text(PIPELINE)
        bench.rows("answer", args.size)
        bench.cpu_ms(["run", "pipeline.yaml", "--concurrency", "100"], calls=args.size)
        run = next(home.glob("runs/*.db")).stem

        first, again = [], []
        serve = [str(callsheet), "serve", "--listen", "127.0.0.1:0"]
        with chromium(folder) as session:
            for _ in range(args.repeat):
                # A new daemon knows nothing of the run, and has to read all its journal.
                with running(serve, {"CALLSHEET_HOME": str(home)}) as lines:
                    url = f"{next(lines).strip()}#/runs/{run}"
                    first.append(open_page(session, url))
                    again.append(open_page(session, url))

    print(f"| page of {args.size:,} items | " + " | ".join(f"{part}, ms" for part in PARTS) + " |")
    print("|---|" + "--:|" * len(PARTS))
    for visit, times in {"First look since the daemon started": first, "Again": again}.items():
        medians = (statistics.median(one[part] for one in times) for part in PARTS)
        print(f"| {visit} | " + " | ".join(f"{ms:.0f}" for ms in medians) + " |")


if __name__ == "__main__":
    main()
