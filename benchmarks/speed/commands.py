"""Times each command on a small input and on one ten times larger: `commands.py [NAME...]`."""

from __future__ import annotations

import json
import resource
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from workloads import LARGE, SMALL, free_port

_PROBLEM = "'Ana has 7 pens and buys 5. How many has she now?'"
_PAIR = f"--teacher {SMALL} --student {SMALL}"
_SHORT = "--first-chunk 4 --chunk 8 --max-reasoning 20 --max-answer 4"
_UPDATE = (
    "--data sums=builtin:200:easy --set data.panel=2 --set data.held_out=0 --set rl.prompts=1 "
    "--set rl.group=2 --set plan.max_reasoning=12"
)


def commands(n: int) -> dict[str, str]:
    """In order, as some read what others wrote."""
    return {
        "solve": f"solve {_PROBLEM} --teacher {SMALL} --student {LARGE} --first-chunk 4 --chunk 4 "
        f"--max-reasoning {8 * n} --max-answer 4 --temperature 0 --out trace.json",
        "show": "show trace.json --html trace.html",
        "explain": "explain trace.json --answer 12 --rollouts 1",
        "think": f"think {_PROBLEM} --model {SMALL} --fast {4 * n} --verify {n} --slow {4 * n}",
        "eval": f"eval builtin:{2 * n} {_PAIR} {_SHORT} --out evaluation",
        "report": "report evaluation",
        "grade": "grade responses.jsonl",
        "arc run": f"arc run tasks {_PAIR} {_SHORT} --out arc",
        "arc score": "arc score submission.json solutions.json",
        "doctor": f"doctor {SMALL}",
        "serve": f"serve {_PAIR} {_SHORT} --port {free_port()}",
        "train": f"train tiny {_UPDATE} --steps {n} --out training",
    }


def main(wanted: list[str]) -> None:
    print("| command | CPU seconds | on ten times the input |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as root:
        folders = {n: _inputs(Path(root, str(n)), n) for n in (1, 10)}
        for name in wanted or commands(1):
            small, large = (_seconds(commands(n)[name], n, at) for n, at in folders.items())
            print(f"| `{name}` | {small:.1f} | {large:.1f} |", flush=True)


def _inputs(folder: Path, n: int) -> Path:
    folder.mkdir()
    rows = ({"response": rf"\boxed{{\frac{{{i}}}{{4}}}}", "answer": i / 4} for i in range(100 * n))
    (folder / "responses.jsonl").write_text("\n".join(map(json.dumps, rows)))
    grids = {f"{i:08x}": [[i % 10] * 30] * 30 for i in range(40 * n)}
    entries = {task: [{"attempt_1": grid, "attempt_2": grid}] for task, grid in grids.items()}
    (folder / "submission.json").write_text(json.dumps(entries))
    (folder / "solutions.json").write_text(json.dumps({task: [g] for task, g in grids.items()}))
    (folder / "tasks").mkdir()
    for i in range(n):
        pair = {"input": [[i] * 3] * 3, "output": [[9 - i] * 3] * 3}
        task = {"train": [pair] * 2, "test": [pair]}
        (folder / "tasks" / f"{i:08x}.json").write_text(json.dumps(task))
    return folder


def _seconds(command: str, n: int, folder: Path) -> float:
    """Of the whole process, start-up included."""
    before = _children_seconds()
    arguments = [sys.executable, "-m", "allspark_agents", *shlex.split(command)]
    with (log := folder / "log").open("w") as output:
        process = subprocess.Popen(arguments, cwd=folder, stdout=output, stderr=output)
    if command.startswith("serve"):
        try:
            _chat(f"http://127.0.0.1:{arguments[-1]}/v1", clients=2 * n)
        finally:
            process.terminate()
            process.wait()
    elif process.wait():
        sys.exit(f"allspark {command} failed:\n{log.read_text()}")
    return _children_seconds() - before


def _chat(url: str, clients: int) -> None:
    transport = httpx.HTTPTransport(retries=9)  # until the server listens
    with (
        httpx.Client(base_url=url, timeout=None, transport=transport, trust_env=False) as client,
        ThreadPoolExecutor(clients) as pool,
    ):

        def ask(number: int) -> None:
            messages = [{"role": "user", "content": f"What is {number} times 7?"}]
            client.post("/chat/completions", json={"messages": messages}).raise_for_status()

        list(pool.map(ask, range(clients)))


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main(sys.argv[1:])
