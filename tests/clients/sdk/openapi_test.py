"""Holds a running gateway to its /openapi.json. The variable GATEWAY has its URL."""

import base64
import json
import os
import unittest
import urllib.error
import urllib.request
from pathlib import Path

from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

ROOT = Path(__file__).parents[3]
PICTURE = "data:image/png;base64," + base64.b64encode(Path(os.environ["SMALL_PICTURE"]).read_bytes()).decode()


def call(path, body=None, key="all", headers=None):
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    headers = {"Authorization": f"Bearer {key}", **(headers or {})}
    try:
        response = urllib.request.urlopen(urllib.request.Request(os.environ["GATEWAY"] + path, data, headers))
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.headers, response.read()


def closed(schema):
    """Replies may gain fields, so the file allows others. Here each must be described."""
    if isinstance(schema, list):
        return [closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    more = {"additionalProperties": False} if "required" in schema and "properties" in schema else {}
    return more | {key: closed(value) for key, value in schema.items()}


FILE = json.loads(call("/openapi.json", key="")[2])
NOUL = {"state": "Saved", "questions": {"q": {"type": "noul"}}}
PREDICATE = {"input": "Saved", "questions": [{"type": "predicate"}]}
STEP = {
    "schema": "cua.jev_choice_request_v1",
    "goal": "Save",
    "capture_id": "c",
    "regions": [{"id": "r", "kind": "text", "bounds": {"x": 1, "y": 2, "width": 3, "height": 4}, "text": "Save"}],
    "candidates": [{"id": name, "description": name} for name in ("save", "reobserve", "abstain")],
}
ROUTES = {"/v1/systemone": NOUL, "/v1/decisions": PREDICATE, "/decide": STEP}


def asking(question):
    return {"state": {"page": ["a"]}, "questions": {"q": question}}


def feedback():
    return {"id": json.loads(call("/v1/systemone", NOUL)[2])["x_s1q"]["id"], "expected": {"q": True}}


class OpenAPI(unittest.TestCase):
    def conforming(self, path, body=None, **options):
        """Returns the status of a request, having checked the reply."""
        status, headers, reply = call(path, body, **options)
        described = FILE["paths"][path.partition("?")[0]]["get" if body is None else "post"]["responses"][str(status)]
        schema = described["content"][headers.get_content_type()]["schema"]
        value = json.loads(reply) if headers.get_content_type() == "application/json" else reply.decode()
        Draft202012Validator(schema | {"components": closed(FILE["components"])}).validate(value)
        for name in described.get("headers", {}):
            self.assertGreater(int(headers[name]), 0)
        return status

    def fits(self, path, body):
        schema = FILE["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"]
        return Draft202012Validator(schema | {"components": FILE["components"]}).is_valid(body)

    def test_a_standard_validator_accepts_it(self):
        validate(FILE)

    def test_every_route_answers_as_described(self):
        bodies = ROUTES | {"/v1/feedback": feedback(), "/v1/cancel": {"episode": "e"}}
        for path, operations in FILE["paths"].items():
            with self.subTest(path):
                (operation,) = operations.values()
                url = path + "?episode=e" if path == "/v1/cancelled" else path
                self.assertEqual(self.conforming(url, bodies.get(path)), 200)
                self.assertTrue(path not in bodies or self.fits(path, bodies[path]))
                refused = self.conforming(url, bodies.get(path), key="wrong") == 401
                self.assertEqual(refused, "security" in operation)

    def test_refused_feedback_is_as_described(self):
        self.assertEqual(self.conforming("/v1/feedback", b"{"), 400)
        self.assertEqual(self.conforming("/v1/feedback", feedback(), key="bulk"), 404)
        self.assertEqual(self.conforming("/v1/feedback", feedback() | {"expected": {"q": "perhaps"}}), 422)

    def test_errors_are_as_described(self):
        for path, body in ROUTES.items():
            with self.subTest(path):
                self.assertEqual(self.conforming(path, b"{"), 400)
                self.assertEqual(self.conforming(path, b" " * (25 << 20)), 413)
                self.assertEqual(self.conforming(path, body, key="bulk", headers={"X-Priority": "live"}), 403)
                self.assertEqual(self.conforming(path, body, headers={"S1q-Deadline": "2001-01-01T00:00:00Z"}), 504)
                self.assertIn(self.conforming(path, body, key="none"), (404, 422))
                self.assertIn(429, [self.conforming(path, body, key="slow") for _ in range(2)])

    def test_valid_requests_fit(self):
        choice = {"type": "choice", "criteria": {"a": None, "b": {"c": 1}}}
        content = [
            {"type": "input_text", "text": "Look"},
            {"type": "input_image", "image_url": PICTURE, "detail": "low"},
            {"type": "input_json", "data": {"a": 1}},
        ]
        dialogue = [
            {"role": "user", "content": content},
            {"type": "function_call", "name": "f", "arguments": "{}", "call_id": "1"},
            {"type": "function_call_output", "output": "done", "call_id": "1"},
        ]
        questions = [
            {"type": "choice", "name": "c", "choices": [{"value": True}, {"value": "b", "description": "B"}]},
            {"type": "score", "instructions": "Rate", "levels": [{"label": "low"}, {"label": "high"}]},
        ]
        for path, body in [
            *ROUTES.items(),
            ("/v1/systemone", json.loads((ROOT / "docs/examples/job.json").read_text())),
            ("/v1/systemone", NOUL | {"images": [PICTURE], "x_id": 7, "x_priority": "bulk", "seed": 1, "model": None}),
            ("/v1/systemone", asking(choice | {"x_elements": {"a": {"role": "link", "action": "click"}}})),
            ("/v1/systemone", asking(choice | {"criteria": dict.fromkeys(map(str, range(27)))})),
            ("/v1/systemone", asking({"type": "score", "criteria": ["a", {"b": 1}]}) | {"x_label_mass": True}),
            ("/v1/decisions", {"input": dialogue, "questions": questions, "x_label_mass": True}),
        ]:
            with self.subTest(path=path, body=str(body)[:200]):
                self.assertTrue(self.fits(path, body))
                self.assertEqual(self.conforming(path, body), 200)

    def test_what_does_not_fit_is_refused(self):
        for path, body in [
            ("/v1/systemone", {"state": "s"}),
            ("/v1/systemone", NOUL | {"x_id": "a b"}),
            ("/v1/systemone", NOUL | {"questions": {str(n): {"type": "noul"} for n in range(401)}}),
            ("/v1/systemone", asking({"type": "box"})),
            ("/v1/systemone", asking({"type": "noul", "weight": 1})),
            ("/v1/systemone", asking({"type": "score", "criteria": ["a"] * 11})),
            ("/v1/systemone", asking({"type": "choice", "criteria": dict.fromkeys(map(str, range(256)))})),
            ("/v1/decisions", PREDICATE | {"questions": [{"type": "choice", "choices": [{"value": "a"}]}]}),
            ("/v1/decisions", PREDICATE | {"input": [{"role": "robot", "content": "s"}]}),
            ("/v1/decisions", PREDICATE | {"input": [{"role": "user", "content": "s", "weight": 1}]}),
            ("/decide", STEP | {"schema": "other"}),
            ("/decide", STEP | {"weight": 1}),
        ]:
            with self.subTest(path=path, body=str(body)[:200]):
                self.assertFalse(self.fits(path, body))
                self.assertIn(self.conforming(path, body), (400, 413, 422))


if __name__ == "__main__":
    unittest.main()
