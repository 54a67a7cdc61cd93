// TypeSafe's SDK, as published and with its default model, against the gateway in TYPESAFE_BASE_URL.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { AuthenticationError, box, choice, image, noul, score, TypeSafeClient, UnprocessableEntityError, withAssets } from "@typesafe-ai/sdk";

// Without it the SDK would call TypeSafe's own service.
assert.match(process.env.TYPESAFE_BASE_URL ?? "", /^http:\/\/127\.0\.0\.1:/);
const client = new TypeSafeClient();
const sum = (numbers) => numbers.reduce((total, n) => total + n, 0);

test("answers a choice, a noul and a score", async () => {
  const many = Object.fromEntries(Array.from({ length: 30 }, (_, i) => [`link-${i}`, null]));
  const { data, requestId } = await client
    .systemOne({
      state: { title: "Basket", items: 2 },
      questions: {
        next: choice("Pay for the order.", many),
        done: noul("Is the order placed?"),
        risk: score("How risky is the next click?", ["harmless", { cost: "some" }, "final"]),
      },
    })
    .withResponse();
  const { next, done, risk } = data.answers;
  assert.ok(requestId);
  assert.ok(data.usage.input_tokens > 0);
  assert.deepEqual(Object.keys(next.probabilities), Object.keys(many));
  assert.equal(next.probabilities[next.choice], Math.max(...Object.values(next.probabilities)));
  assert.ok(Math.abs(sum(Object.values(next.probabilities)) - 1) < 1e-6);
  assert.ok(done.noul > 0 && done.noul < 1);
  assert.deepEqual(risk.legend, { 0: "harmless", 1: { cost: "some" }, 2: "final" });
  assert.ok(Math.abs(risk.score - (risk.probabilities[1] + 2 * risk.probabilities[2])) < 1e-6);
});

test("lists models that it can then ask for", async () => {
  const models = await client.models.list();
  assert.ok(models.some((model) => model.name === client.defaultModel));
  for (const model of models) {
    assert.deepEqual(Object.keys(model), ["name", "description", "release_date"]);
    assert.match(model.release_date, /^\d{4}-\d\d-\d\d$/);
    await client.systemOne({ model: model.name, state: "Saved", questions: { done: noul("Is it saved?") } });
  }
});

test("reports errors readably", async () => {
  const job = { state: "Saved", questions: { done: noul("Is it saved?") } };
  const fails = (call, type, message) => assert.rejects(call, { name: type.name, message });
  await fails(
    client.systemOne({ ...job, questions: { where: box("The button") } }),
    UnprocessableEntityError,
    /^422 questions.where.type: .*"box"/,
  );
  await fails(client.systemOne({ ...job, model: "other" }), UnprocessableEntityError, /^422 model: .*"other"/);
  await fails(new TypeSafeClient({ apiKey: "wrong" }).systemOne(job), AuthenticationError, /^401 Authorization: /);
});

const questions = { done: noul("Is the order placed?") };
const compressing = new TypeSafeClient({ compression: "zstd" }); // which throws before Node.js 22.15
const plain = new TypeSafeClient({ compression: false });
const essence = ({ model, usage, answers }) => ({ model, usage, answers });

test("compresses a large state", async () => {
  const state = Array.from({ length: 100 }, (_, i) => `Row ${i}: a line of the basket`).join("\n") + "😀".slice(0, 1);
  assert.deepEqual(essence(await compressing.systemOne({ state, questions })), essence(await plain.systemOne({ state, questions })));
});

test("sends pictures, alone and in text", async () => {
  const [small, large] = [process.env.SMALL_PICTURE, process.env.LARGE_PICTURE].map((path) => readFileSync(path));
  const same = async (state, inlineState, ...files) => {
    const got = await compressing.systemOne({ state, questions });
    const want = await plain.systemOne({ state: inlineState, questions, images: files.map((file) => file.toString("base64")) });
    assert.match(got.model, /:multimodal$/);
    assert.deepEqual(essence(got), essence(want));
  };
  await same(image(large), "", large);
  await same(withAssets`Before: ${image(small)}. After: ${image(large)}.`, "Before: image 1. After: image 2.", small, large);
});
