"""Writes this folder's made-up rows and results, and the figures that scikit-learn and SciPy give them.

pip install scikit-learn scipy && python ops/internal/eval/testdata/figures.py
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve
from sklearn.metrics import accuracy_score, brier_score_loss, log_loss, mean_absolute_error

ROWS = 80
KEYS = {"choice": ["w", "x", "y", "z"], "noul": ["true", "false"], "score": ["0", "1", "2"]}
QUESTIONS = {
    "choice": {"type": "choice", "criteria": dict.fromkeys(KEYS["choice"])},
    "noul": {"type": "noul"},
    "score": {"type": "score", "criteria": ["low", "mid", "high"]},
}


def make_run(random: np.random.Generator, labels: dict[str, Any], skill: float) -> dict[str, Any]:
    run = {}
    for sharpness, (kind, keys) in zip((2.5, 0.6, 1.2), KEYS.items(), strict=True):
        logits = random.normal(size=(ROWS, len(keys))) + skill * np.eye(len(keys))[labels[kind]]
        p = softmax(sharpness * logits, axis=1).round(6).clip(1e-6)
        p[np.arange(ROWS), p.argmax(axis=1)] += 1 - p.sum(axis=1)
        run[kind] = p.round(6)
    return run


def answer(kind: str, p: Any) -> dict[str, Any]:
    if kind == "noul":
        return {"type": kind, "noul": p[0]}
    return {"type": kind, "probabilities": dict(zip(KEYS[kind], p, strict=True)), "confidence": np.ptp(p).round(6)}


def figures(kind: str, p: Any, y: Any) -> dict[str, Any]:
    classes, top, right = range(p.shape[1]), p.max(axis=1), p.argmax(axis=1) == y
    interval = binomtest(int(right.sum()), ROWS).proportion_ci(method="wilson")
    share_right, mean_top = calibration_curve(right, top, n_bins=10)
    sizes = np.histogram(top, bins=np.linspace(0, 1, 11))[0]
    fit = minimize_scalar(
        lambda t: log_loss(y, softmax(np.log(p) / t, axis=1), labels=classes),
        bounds=(0.1, 16),
        options={"xatol": 1e-9},
    )
    covered = top >= 0.8
    found = {
        "accuracy": accuracy_score(y, p.argmax(axis=1)),
        "low": interval.low,
        "high": interval.high,
        "log loss": log_loss(y, p, labels=classes),
        "brier": brier_score_loss(y == 0, p[:, 0]) if kind == "noul" else brier_score_loss(y, p, labels=classes),
        "calibration error": np.average(abs(share_right - mean_top), weights=sizes[sizes > 0]),
        "temperature": fit.x,
        "loss at that temperature": fit.fun,
        "coverage at 0.8": covered.mean(),
        "accuracy at 0.8": accuracy_score(y[covered], p[covered].argmax(axis=1)),
    }
    if kind == "choice":
        found["accuracy at a confidence of 0.8"] = right[np.ptp(p, axis=1) >= 0.8].mean()
    if kind == "score":
        found["level error"] = mean_absolute_error(y, p @ np.array(classes))
    return found


def write(name: str, lines: list[Any]) -> None:
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    Path(__file__).with_name(name).write_text(text)


def main() -> None:
    random = np.random.default_rng(0)
    labels = {kind: random.integers(len(keys), size=ROWS) for kind, keys in KEYS.items()}
    run, baseline = make_run(random, labels, 1.5), make_run(random, labels, 1.0)
    times = random.gamma(2, 5, ROWS).round(3)
    rows = []
    for choice, noul, score in zip(*labels.values(), strict=True):
        expected = {"choice": KEYS["choice"][choice], "noul": bool(noul == 0), "score": int(score)}
        rows.append({"request": {"state": "s", "questions": QUESTIONS}, "expected": expected})
    write("rows.jsonl", rows)
    for name, results in (("run.jsonl", run), ("baseline.jsonl", baseline)):
        answers = [{kind: answer(kind, p[i]) for kind, p in results.items()} for i in range(ROWS)]
        write(name, [{"answers": a, "x_s1q": {"compute_ms": ms}} for a, ms in zip(answers, times, strict=True)])

    truth = np.concatenate(list(labels.values()))
    after, before = (np.concatenate([p.argmax(axis=1) for p in r.values()]) for r in (run, baseline))
    fixed, broken = int(((after == truth) & (before != truth)).sum()), int(((after != truth) & (before == truth)).sum())
    shifts = np.concatenate([abs(run[kind] - baseline[kind]).max(axis=1) for kind in KEYS])
    wanted = {kind: figures(kind, run[kind], labels[kind]) for kind in KEYS}
    wanted["all"] = {
        "accuracy": accuracy_score(truth, after),
        "gain": accuracy_score(truth, after) - accuracy_score(truth, before),
        "p": binomtest(fixed, fixed + broken).pvalue,
        "changed": int((after != before).sum()),
        "mean shift": shifts.mean(),
        "largest shift": shifts.max(),
        "worst mistake": min(run[kind][np.arange(ROWS), labels[kind]].min() for kind in KEYS),
        "p95": np.percentile(times, 95),
    }
    Path(__file__).with_name("figures.json").write_text(json.dumps(wanted, indent=1) + "\n")


if __name__ == "__main__":
    main()
