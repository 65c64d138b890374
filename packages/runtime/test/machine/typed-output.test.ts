import { unwrap } from "@keelson/session";
import { expect, test } from "vitest";
import { z } from "zod";
import { requestText, world } from "./support.ts";

const LEAD =
  "When you are done, answer with one JSON value and nothing else. It must match this JSON Schema:";

test.each([
  ["Be brief.", "Be brief.\n\n"],
  [" \n", ""],
])("the schema is put after the system prompt %j", async (systemPrompt, before) => {
  const { harness, models } = await world().open(["7"], { systemPrompt });
  await harness.prompt({ prompt: "Go", output: { type: "number" } });
  expect(models.requests[0].systemPrompt).toBe(`${before}${LEAD}\n{"type":"number"}`);
});

test("an answer that the output limit cut short is not taken, though it parses", async () => {
  const { harness, models } = await world().open([{ text: "12", stopReason: "length" }, "123"]);
  expect(unwrap(await harness.prompt({ prompt: "Go", output: z.number() })).output).toBe(123);
  expect(requestText(models.requests[1])).toContain("The output limit cut it short.");
});

test("a caller who asks again under a schema that the stored answer does not fit is told so", async () => {
  const { harness, models } = await world().open(["7"]);
  const ask = async (output) => unwrap(await harness.prompt({ prompt: "Go", operationId: "run", output }));
  const { output, ...ended } = await ask(z.number());
  expect(await ask(z.number().refine((n) => n > 10, "Too small"))).toEqual({
    ...ended,
    kind: "failed",
    error: {
      code: "invalid_output",
      message: expect.stringMatching(/^The stored answer does not match this output schema\. .*Too small/s),
    },
  });
  expect([output, models.requests.length]).toEqual([7, 1]);
});
