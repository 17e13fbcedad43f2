"""PIQA by lm-eval through the endpoint, beside its own transformers run in fp32."""

import json
import tempfile
from pathlib import Path

import lm_eval
from lm_eval.tasks import TaskManager

from bench.serving import QUAROT, make_parser
from support.paths import data_dir
from support.server import running_server


def local_task(folder):
    """lm-eval's own task, with its questions read from the test data."""
    tasks = data_dir() / "tasks"
    questions = (tasks / "piqa_valid.jsonl").read_text(encoding="utf-8").strip().split("\n")
    labels = (tasks / "piqa_valid_labels.lst").read_text().split()
    rows = [json.loads(q) | {"label": int(a)} for q, a in zip(questions, labels, strict=True)]
    (folder / "piqa.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = {
        "include": str(Path(lm_eval.__file__).parent / "tasks/piqa/piqa.yaml"),
        "task": "piqa_local",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"validation": str(folder / "piqa.jsonl")}},
        "training_split": None,
    }
    (folder / "piqa_local.yaml").write_text(json.dumps(task))
    return TaskManager(include_path=str(folder), include_defaults=False)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--schemes", nargs="+", default=["float"])
    parser.add_argument("--limit", type=int, help="questions; all 1,838 by default")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        shared = {"tasks": ["piqa_local"], "task_manager": local_task(Path(folder))}
        shared |= {"limit": flags.limit, "batch_size": 16, "bootstrap_iters": 0}

        def score(name, kind, **arguments):
            run = lm_eval.simple_evaluate(model=kind, model_args=arguments, device="cpu", **shared)
            result = run["results"]["piqa_local"]
            return f"| {name} | {result['acc,none']:.2%} | {result['acc_norm,none']:.2%} |"

        rows = [score("transformers", "hf", pretrained=flags.model, dtype="float32")]
        for scheme in flags.schemes:
            with running_server(QUAROT, f"{flags.model}:{scheme}") as server:
                endpoint = {"base_url": f"{server.url}/v1/completions", "model": server.model}
                rows.append(
                    score(scheme, "local-completions", tokenizer_backend="remote", **endpoint)
                )
    print("| Run | acc | acc_norm |\n|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
