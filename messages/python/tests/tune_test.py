"""Runs the loop from labelled rows to a served adapter, on the tiny checkpoint. S1Q_TEST_BINARY names the s1q."""

import io
import json
import math
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from array import array
from contextlib import redirect_stderr
from pathlib import Path
from unittest.mock import patch

import peft
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from s1q.tune import main
from s1q.tune._examples import Example, Row, hold_back, read_training_set
from s1q.tune._model import Model
from s1q.tune._scores import Answer, fit_temperatures, is_worse
from s1q.tune._training import Optimizer, answer

ROOT = Path(__file__).parents[3]
BINARY = Path(os.environ.get("S1Q_TEST_BINARY", ROOT / "bin/s1q")).resolve()
TINY = ROOT / "tests/testdata/tiny"
CUA_S1 = ["--model", TINY / "base", "--adapter", TINY / "adapters"]
WEIGHTS = "adapter_model.safetensors"
CPU = torch.device("cpu")
TOLERANCE = 0.0003
PATIENCE = 60
QUESTIONS = {
    "next": {"type": "choice", "instructions": "Pay.", "criteria": {"back": "Close", "pay": "Open", "x": "Fill"}}
}

# On models this small, threads only get in each other's way.
torch.set_num_threads(1)


def s1q(*arguments):
    return subprocess.run([BINARY, *arguments], stdout=subprocess.PIPE, check=True, text=True).stdout


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def probabilities(result):
    return torch.tensor(list(result["answers"]["next"]["probabilities"].values()))


class Case(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.adapters = self.folder / "adapters"
        self.adapters.mkdir()
        self.output = self.adapters / "mine"
        (self.folder / "s1q").symlink_to(BINARY)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("S1Q_")}
        environment |= {"PATH": f"{self.folder}:{os.environ['PATH']}", "S1Q_DEVICE": "cpu", "S1Q_LOG_LEVEL": "warn"}
        patched = patch.dict(os.environ, environment, clear=True)
        patched.start()
        self.addCleanup(patched.stop)

    def save(self, name, rows):
        (self.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return self.folder / name

    def screenshot(self, number, size=(256, 320)):
        picture = Image.frombytes("RGB", (8, 10), random.Random(number).randbytes(240))
        picture.resize(size, Image.Resampling.NEAREST).save(self.folder / f"{number}.png")
        return {"image": f"{number}.png"}

    def labelled(self, states):
        return self.save(
            "rows.jsonl", ({"state": s, "questions": QUESTIONS, "expected": {"next": "pay"}} for s in states)
        )

    def text_rows(self, count=10):
        return self.labelled(f"- Button {number}" for number in range(count))

    def tune(self, *arguments, status=0):
        with redirect_stderr(io.StringIO()) as said:
            ended = main(["--device", "cpu", "--output", str(self.output), *map(str, arguments)])
        self.assertEqual(ended, status, said.getvalue())
        return said.getvalue()

    def training_set(self, *arguments):
        s1q("prompt", "--training", self.folder / "set", *arguments)
        return read_training_set(self.folder / "set")

    def assert_close(self, ours, theirs):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=TOLERANCE)


class Loop(Case):
    def serve(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.log = self.folder / "log"
        flags = [*CUA_S1, "--adapters", self.adapters, "--listen", self.address, "--store", self.folder / "store"]
        flags += "--log-level info --http 0 --threads 1 --cache-bytes 16MiB --queue-partitions 2".split()
        with self.log.open("w") as file:
            worker = subprocess.Popen([BINARY, "serve", *flags], stderr=file)
        self.addCleanup(worker.wait)
        self.addCleanup(worker.kill)
        self.wait_for(lambda: "ready for jobs" in self.log.read_text())

    def wait_for(self, condition):
        give_up = time.monotonic() + PATIENCE
        while not condition():
            self.assertLess(time.monotonic(), give_up, self.log.read_text())
            time.sleep(0.1)

    def by_peft(self, prompt, picture):
        """The probabilities with the new adapter, by none of the tuner's code."""
        kind = transformers.AutoModelForImageTextToText if picture else transformers.AutoModelForCausalLM
        base = kind.from_pretrained(TINY / "base", dtype=torch.float32)
        model = peft.PeftModel.from_pretrained(base, str(self.output / ("multimodal" if picture else "text"))).eval()
        inputs = {"input_ids": torch.tensor([prompt["token_ids"]])}
        if picture:
            processor = transformers.Qwen2VLImageProcessorPil.from_pretrained(TINY / "base")
            inputs |= processor(Image.open(self.folder / picture), return_tensors="pt")
            inputs["mm_token_type_ids"] = (inputs["input_ids"] == base.config.image_token_id).int()
        letters = transformers.AutoTokenizer.from_pretrained(TINY / "base").convert_tokens_to_ids(list("ABC"))
        with torch.no_grad():
            return model(**inputs).logits[0, -1, letters].softmax(-1)

    def test_a_running_worker_serves_cua_s1s_adapters_continued(self):
        self.serve()
        rows = self.labelled([*(f"- Button {number}" for number in range(10)), *map(self.screenshot, range(10))])
        said = self.tune(*CUA_S1, "--epochs", "1", rows)
        self.assertIn("9 prompts to learn from, and 1 held back", said)
        self.assertEqual([path.name for path in self.adapters.iterdir()], ["mine"])

        for kind in ("text", "multimodal"):
            start, tuned = load_file(TINY / "adapters" / kind / WEIGHTS), load_file(self.output / kind / WEIGHTS)
            self.assertEqual(start.keys(), tuned.keys())
            for name in start:  # three steps of Adam move a value by about three times the rate, at most
                self.assertTrue(0 < (tuned[name] - start[name]).abs().max() < 0.004, name)

        self.wait_for(lambda: "mine@" in s1q("models", "--nats", self.address))
        states = ["- Button 77", self.screenshot(77)]
        jobs = self.save("jobs.jsonl", ({"model": "mine", "state": s, "questions": QUESTIONS} for s in states))
        results = lines(s1q("submit", "--nats", self.address, jobs))
        shown = lines(s1q("prompt", "--json", *CUA_S1, jobs))
        for result, job, picture in zip(results, shown, (None, "77.png"), strict=True):
            self.assertRegex(result["model"], "^mine@.*:" + ("multimodal" if picture else "text"))
            self.assert_close(probabilities(result), self.by_peft(job["prompts"][0], picture))

    def test_a_new_adapter_learns_a_table_and_is_replaced(self):
        table = self.folder / "table.csv"
        table.write_text("text,next\n" + "".join(f"Button {number},pay\n" for number in range(12)))
        rows = ["--state", "text", "--questions", self.save("questions.json", [QUESTIONS]), table]
        base = ["--model", TINY / "base", "--family", "chat"]

        def loss(*model):
            return json.loads(s1q("eval", "--json", *model, *rows))["scores"][-1]["log_loss"]

        self.tune(*base, "--rank", "4", "--epochs", "3", "--learning-rate", "0.003", *rows)
        # The folder names its base and its family.
        self.assertLess(loss("--model", self.output, "--temperature", "1"), loss(*base) / 2)

        first = (self.output / WEIGHTS).read_bytes()
        self.assertIn("add --replace", self.tune("--model", self.output, *rows, status=1))
        self.assertIn("Continuing", self.tune("--model", self.output, "--replace", "--epochs", "1", *rows))
        self.assertNotEqual((self.output / WEIGHTS).read_bytes(), first)
        self.assertEqual((self.adapters / ".mine.previous" / WEIGHTS).read_bytes(), first)
        self.assertEqual(len(list(self.adapters.iterdir())), 2)

    def test_the_temperature_is_what_eval_finds_on_the_rows_held_back(self):
        base = ["--model", TINY / "base", "--family", "chat"]
        rows = [{"state": str(number), "questions": QUESTIONS} for number in range(200)]
        choice = json.loads(s1q("decide", *base, self.save("one.jsonl", rows[:1])))["answers"]["next"]["choice"]
        rng = random.Random(0)
        for row in rows:  # The model is right more often than by chance, and not always.
            row["expected"] = {"next": rng.choice([choice, "back", "pay", "x"])}
        given = self.training_set(*base, self.save("rows.jsonl", rows)).rows["."]
        kept, held = hold_back(given, "rows")
        with patch("s1q.tune._command.hold_back", return_value=(kept[:4], held)):  # for speed
            self.tune(*base, "--epochs", "1", "--learning-rate", "1e-5", self.folder / "rows.jsonl")
        judged = self.save("held.jsonl", (row for row, one in zip(rows, given, strict=True) if one.examples[0] in held))
        scores = json.loads(s1q("eval", "--json", "--model", self.output, "--temperature", "1", judged))["scores"]
        fitted = json.loads((self.output / "s1q.json").read_text())["temperature"]["choice"]
        self.assertAlmostEqual(fitted, scores[-1]["temperature"]["value"], delta=0.01)
        self.assertFalse(scores[-1]["temperature"]["at_bound"], scores)

    def test_an_adapter_without_rows_is_kept_with_its_own_files(self):
        start = Path(shutil.copytree(TINY / "adapters", self.folder / "start"))
        template = (TINY / "base/chat_template.jinja").read_text().replace("assistant", "helper")
        (start / "chat_template.jinja").write_text(template)
        (start / "s1q.json").write_text('{"temperature": {"noul": 2.5}}')
        self.tune("--model", TINY / "base", "--adapter", start, "--epochs", "1", self.text_rows())
        for name in ("chat_template.jinja", f"multimodal/{WEIGHTS}"):
            self.assertEqual((self.output / name).read_bytes(), (start / name).read_bytes())
        self.assertEqual(json.loads((self.output / "s1q.json").read_text())["temperature"]["noul"], 2.5)

    def test_nothing_is_written_after_a_refusal(self):
        quantised = Path(shutil.copytree(TINY / "base", self.folder / "fp8"))
        config = json.loads((quantised / "config.json").read_text()) | {"quantization_config": {"quant_method": "fp8"}}
        (quantised / "config.json").write_text(json.dumps(config))
        for count, flags, want in [
            (9, CUA_S1, "needs 10 different labelled rows without pictures, and there are 9"),
            (10, [*CUA_S1, "--rank", "8"], "--rank is for a new adapter"),
            (10, [*CUA_S1, "--device", "cuda:99"], "--device cuda:99"),
            (10, ["--model", quantised], "FP8"),
            (10, [*CUA_S1, "--output", self.adapters / "my model"], "the folder's name becomes the model's"),
            (10, [*CUA_S1, "--output", quantised, "--replace"], "is not an adapter's folder"),
        ]:
            with self.subTest(want):
                self.assertIn(want, self.tune(*flags, self.text_rows(count), status=1))
                self.assertEqual(list(self.adapters.iterdir()), [])

    def test_a_bad_row_is_named_before_pytorch_loads(self):
        rows = self.save("rows.jsonl", [{"state": "", "questions": QUESTIONS, "expected": {"next": "buy"}}])
        command = [sys.executable, "-X", "importtime", "-m", "s1q.tune", *CUA_S1, "-o", self.output, rows]
        ended = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual(ended.returncode, 1)
        self.assertRegex(ended.stderr, 'line 1 of .*"buy" is not among the options')
        self.assertNotRegex(ended.stderr, r"\| +torch\n")


class Reading(Case):
    def test_a_padded_pass_reads_as_s1q_does(self):
        """The adapter has another prefix than PEFT's, and s1q resizes the pictures."""
        start = self.folder / "start"
        shutil.copytree(TINY / "adapters/multimodal", start)
        renamed = {
            name.replace("model.language_model.", "model."): one for name, one in load_file(start / WEIGHTS).items()
        }
        save_file(renamed, start / WEIGHTS)
        jobs = [
            {"state": "- Button 1", "images": [self.screenshot(1, (333, 200))["image"], self.screenshot(2)["image"]]},
            {"state": self.screenshot(3, (100, 150))},
            {"state": "- Button 2"},
        ]
        rows = self.save("rows.jsonl", (job | {"questions": QUESTIONS, "expected": {"next": "pay"}} for job in jobs))
        flags = ["--model", TINY / "base", "--adapter", start]
        given = self.training_set(*flags, rows)
        examples = [row.examples[0] for row in given.rows["."]]
        with patch("s1q.tune._model.CPU_PASS_TOKENS", 4096):
            model = Model(given.weights, given.adapters, 16, examples, CPU)
        self.assertEqual(list(model.passes(examples)), [examples])
        for ours, result in zip(answer(model, examples), lines(s1q("decide", *flags, rows)), strict=True):
            self.assert_close(torch.tensor(ours.logits).softmax(-1), probabilities(result))

    def test_little_memory_gives_the_same_gradient(self):
        given = self.training_set(*CUA_S1, self.labelled(["- Button 1", self.screenshot(1)]))
        examples = [rows[0].examples[0] for rows in given.rows.values()]

        def gradient(free, passes):
            with patch("psutil.virtual_memory") as memory:
                memory.return_value.available = free
                model = Model(given.weights, given.adapters / "multimodal", 16, examples, CPU)
            self.assertEqual(len(list(model.passes(examples))), passes)
            self.assertEqual(model.network.is_gradient_checkpointing, passes > 1)
            model.network.train()
            optimizer = Optimizer(model)
            optimizer.step(examples, 0.001)
            return optimizer.weights.grad

        torch.testing.assert_close(gradient(1, passes=2), gradient(1 << 40, passes=1))


class Judging(unittest.TestCase):
    def test_the_temperature_has_the_least_loss(self):
        def answers(type, lead, right, wrong):
            return [Answer(type, [lead, 0.0], expected) for expected in [0] * right + [1] * wrong]

        # An answer that is right three times in four should lead by ln 3. Without mistakes none gets surer.
        fitted = fit_temperatures(
            answers("choice", 4, 30, 10) + answers("noul", 0.5, 30, 10) + answers("score", 2, 40, 0)
        )
        self.assertEqual(fit_temperatures(answers("choice", 4, 0, 9)), {})
        for type, want in {"choice": 4 / math.log(3), "noul": 0.5 / math.log(3), "score": 1}.items():
            self.assertAlmostEqual(fitted[type], want, delta=0.001)

    def test_worse_means_beyond_chance(self):
        right, wrong = Answer("noul", [1.0, 0.0], 0), Answer("noul", [0.0, 1.0], 0)
        self.assertTrue(is_worse([wrong] * 5, [right] * 5))
        self.assertFalse(is_worse([wrong] * 3, [right] * 3))
        self.assertFalse(is_worse([wrong] * 9 + [right] * 5, [right] * 9 + [wrong] * 5))

    def test_episodes_and_copies_are_held_back_whole(self):
        def row(episode, *tokens):
            return Row(episode, (), [Example("noul", array("i", tokens), [1, 2], 0, (), [])])

        for name, rows in {
            "episodes": [row(f"e{episode}", episode, step) for step in range(5) for episode in range(20)],
            "copies": [row(None, text) for _ in range(5) for text in range(20)],
            "one episode": [row("e", text) for text in range(100)],
        }.items():
            with self.subTest(name):
                kept, held = hold_back(rows, "rows")
                self.assertEqual((len(kept), len(held)), (90, 10))
                self.assertFalse({example.tokens[0] for example in kept} & {example.tokens[0] for example in held})


if __name__ == "__main__":
    unittest.main()
