"""TypeSafe's Python SDK, as published, against the gateway in TYPESAFE_BASE_URL."""

import base64
import datetime
import os
import unittest
from pathlib import Path

import typesafe_sdk as sdk

# Without it the SDK would call TypeSafe's own service.
assert os.environ["TYPESAFE_BASE_URL"].startswith("http://127.0.0.1:")
SMALL, LARGE = (Path(os.environ[name]) for name in ("SMALL_PICTURE", "LARGE_PICTURE"))
DONE = {"done": sdk.Noul(instructions="Is the order placed?")}

client = sdk.TypeSafeClient(compression="zstd")  # which fails where there is none
plain = sdk.TypeSafeClient(compression=False)


def inline(state, *paths):
    """The answer to the same job, with its pictures inside the JSON."""
    images = [base64.b64encode(path.read_bytes()).decode() for path in paths]
    return plain.system_one(state=state, questions=DONE, extra_body={"images": images})


class TestSDK(unittest.TestCase):
    def assert_same(self, got, want):
        self.assertEqual((got.model, got.usage, got.answers), (want.model, want.usage, want.answers))

    def test_a_large_state_is_compressed(self):
        state = {"rows": [f"Row {i}: a line of the basket" for i in range(100)]}
        self.assert_same(client.system_one(state=state, questions=DONE), plain.system_one(state=state, questions=DONE))

    def test_a_picture_alone(self):
        got = client.system_one(state=sdk.Image(LARGE), questions=DONE)
        self.assertTrue(got.model.endswith(":multimodal"))
        self.assert_same(got, inline("", LARGE))

    def test_pictures_with_text(self):
        state = {"before": sdk.Image(SMALL), "after": sdk.Image(LARGE)}
        self.assert_same(
            client.system_one(state=state, questions=DONE),
            inline({"before": "image 1", "after": "image 2"}, SMALL, LARGE),
        )
        named = client.system_one(state="See SHOT.", questions=DONE, assets={"SHOT": sdk.Image(SMALL)})
        self.assert_same(named, inline("See the image.", SMALL))

    def test_odd_questions(self):
        answers = client.system_one(
            state="", model="jev-1.13.0", questions={"one": sdk.Score(criteria=["only"])}
        ).answers
        self.assertEqual(answers["one"].confidence, 1)
        with self.assertRaisesRegex(sdk.TypeSafeUnprocessableEntityError, '"box"'):
            client.system_one(state=sdk.Image(SMALL), questions={"where": sdk.Box(instructions="The button")})

    def test_models(self):
        models = client.models.list().models
        self.assertIn("jev-latest", [model.name for model in models])
        for model in models:
            datetime.date.fromisoformat(str(model.release_date))
        client.system_one(state="Saved", model="typesafe/jev-1.13", questions=DONE)


if __name__ == "__main__":
    unittest.main()
