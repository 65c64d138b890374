import { adapt, changesFor } from "@keelson/core/internal";
import { scriptedModels } from "@keelson/runtime/testing";
import { messageText } from "@keelson/session";
import { expect, test } from "vitest";
import { LIMITS, playSession, seeds } from "./random-session.ts";

const MODELS = ["first", "second"].map((id) => ({ provider: "p", id, api: "a", ...LIMITS }));

/** A request in the shape that the restrictions read. */
function seen({ systemPrompt, messages, tools, options, model }) {
  const view = (message) => {
    const blocks = (type) => [message.content].flat().filter((block) => block.type === type);
    return {
      role: message.role === "toolResult" ? "tool" : message.role,
      text: messageText(message),
      images: blocks("image"),
      thinking: blocks("thinking"),
      toolCalls: blocks("toolCall"),
    };
  };
  const maxTokens = options.maxTokens ?? model.maxTokens;
  return { system: systemPrompt, messages: messages.map(view), tools, maxTokens };
}

function connect(judge, reply) {
  const script = (request) => {
    const refusal = judge(seen(request));
    const { status, ...answer } = refusal ? { status: refusal } : reply(seen(request));
    const error = { message: "Ref 7f3a", status, refused: status === 400, retryable: status === 500 };
    return status ? { error } : { ...answer, thinkingSignature: "signed" };
  };
  return { models: scriptedModels(script, { models: MODELS }), all: MODELS };
}

const imageOf = (number) => ({ type: "image", mimeType: "image/png", data: `${number}`.padStart(2000, "A") });

test("after any history and under any restrictions, plain prompts complete and no change could be spared", {
  timeout: 3_600_000,
}, async () => {
  const kinds = new Set();
  for (const seed of seeds(25)) {
    const needless = [];
    function inspect(harness, refuses) {
      const asked = [];
      harness.hooks.on("transform_context", (event) => void asked.push(event));
      harness.events.on("history_adapted", async ({ model: { modelId }, changes }) => {
        const model = MODELS.find(({ id }) => id === modelId);
        const stored = changesFor(await harness.findEntries({ stopAtType: "compaction" }), model);
        const earlier = stored.filter(
          (change) => !changes.some((own) => JSON.stringify(own) === JSON.stringify(change)),
        );
        for (const change of changes) {
          kinds.add(change.kind);
          const without = adapt(asked.at(-1), [...earlier, ...changes.filter((other) => other !== change)]);
          if (!refuses(seen({ ...without, options: {}, model }))) needless.push(change);
        }
      });
    }
    const { names } = await playSession(seed, { connect, imageOf, inspect });
    expect(needless, `seed ${seed}: ${names}`).toEqual([]);
  }
  if (!process.env.REFUSAL_SEEDS) expect(kinds.size).toBeGreaterThanOrEqual(9);
});
