"""Shows that compare.py passes Transformers' own bf16 answers and fails each kind of wrong result."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from jobs import Json, read_lines

HERE = Path(__file__).resolve().parent
TINY = HERE.parent / "testdata" / "tiny"


def answer_of(question: Json, probabilities: list[float]) -> Json:
    if question["type"] == "noul":
        return {"type": "noul", "noul": probabilities[0]}
    return {"type": question["type"], "probabilities": dict(zip(question["options"], probabilities, strict=True))}


def bf16_results(amplified: float = 1) -> list[Json]:
    """Answers the small checkpoint's jobs with Transformers' bf16 error, times `amplified`."""
    results = []
    for line in read_lines(TINY / "expected.jsonl"):
        answers = {}
        for question in line["questions"]:
            pairs = zip(question["probabilities"], question["bf16_merged"], strict=True)
            answers[question["key"]] = answer_of(question, [exact + amplified * (low - exact) for exact, low in pairs])
        results.append({"answers": answers, "usage": {"input_tokens": line["input_tokens"]}})
    return results


class CompareTest(unittest.TestCase):
    def setUp(self) -> None:
        self.results = bf16_results()
        self.first = self.results[0]["answers"]["next"]["probabilities"]

    def expect(self, status: int, message: str, weights: Path = TINY) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "results.jsonl"
            path.write_text("\n".join(map(json.dumps, self.results)))
            arguments = [TINY / "expected.jsonl", path, "--mode=merged", f"--weights={weights}"]
            run = subprocess.run([sys.executable, HERE / "compare.py", *map(str, arguments)], capture_output=True)
        output = (run.stdout + run.stderr).decode()
        self.assertEqual(run.returncode, status, output)
        self.assertIn(message, output)

    def test_bf16_passes(self) -> None:
        self.expect(0, "image, merged adapters")

    def test_doubled_error_fails(self) -> None:
        self.results = bf16_results(amplified=2)
        self.expect(1, "FAIL mean difference")

    def test_one_outlier_fails(self) -> None:
        self.first[next(iter(self.first))] += 0.05
        self.expect(1, "FAIL largest difference")

    def test_other_top_option_fails(self) -> None:
        self.first[max(self.first, key=self.first.get)] = 0
        self.expect(1, "FAIL top option")

    def test_nan_fails(self) -> None:
        self.first[next(iter(self.first))] = float("nan")
        self.expect(1, "not probabilities")

    def test_error_result_fails(self) -> None:
        self.results[3] = {"detail": "too long", "error": {"code": "too_large"}}
        self.expect(1, "too long")

    def test_other_token_count_fails(self) -> None:
        self.results[-1]["usage"]["input_tokens"] += 1
        self.expect(1, "input tokens, expected")

    def test_missing_result_fails(self) -> None:
        self.results.pop()
        self.expect(1, "expected jobs")

    def test_other_weights_fail(self) -> None:
        self.expect(1, "is for weights", weights=HERE)


if __name__ == "__main__":
    unittest.main()
