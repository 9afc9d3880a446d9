#!/usr/bin/env python3
"""Rewrite the price lists in this folder from the genai-prices crate named in Cargo.lock.

The crate's own list takes longer to load than a whole short run, so callsheet ships it split by
provider and loads only the part that a run needs. A test fails when the two disagree.
"""

import json
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROVIDERS = ["anthropic", "azure", "deepseek", "google", "groq", "openai", "openrouter"]
PROVIDER_KEYS = ["id", "name", "api_pattern", "fallback_model_providers"]
MODEL_KEYS = ["id", "match", "context_window", "prices"]


def crate_folder() -> Path:
    output = subprocess.check_output(["cargo", "metadata", "--format-version=1"], cwd=HERE)
    (crate,) = (p for p in json.loads(output)["packages"] if p["name"] == "genai-prices")
    return Path(crate["manifest_path"]).parent


def main() -> None:
    crate = crate_folder()
    shutil.copyfile(crate / "LICENSE", HERE / "LICENSE")
    for provider in json.loads((crate / "data/prices.json").read_text()):
        if provider["id"] not in PROVIDERS:
            continue
        head = json.dumps({key: provider[key] for key in PROVIDER_KEYS if key in provider})
        models = (
            json.dumps({key: m[key] for key in MODEL_KEYS if key in m}, separators=(",", ":"))
            for m in provider["models"]
        )
        lines = ",\n".join(models)  # one model a line, so that a diff shows what changed
        lines = lines.replace(r"\\d", "[0-9]")  # Unicode's digits are slow to compile
        (HERE / f"{provider['id']}.json").write_text(f'{head[:-1]}, "models": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    main()
