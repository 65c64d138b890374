// None of the successor's own providers defers a response, so its `Models` object is stood in for here.
import { localModel, piModels } from "@keelson/pi-ai";
import { BACKGROUND_CONTEXT, ZERO_USAGE } from "@keelson/session";
import { expect, test, vi } from "vitest";
import { ask, serve } from "./support.ts";

const model = localModel({ baseUrl: "http://127.0.0.1", provider: "batch", id: "slow" });
const handle = { provider: "batch", modelId: "slow", api: model.api, id: "job", data: { region: "eu" } };
const base = {
  role: "assistant",
  api: model.api,
  provider: "batch",
  model: "slow",
  usage: ZERO_USAGE,
  timestamp: 0,
};
const pending = { ...base, content: [], stopReason: "deferred", deferred: handle };
const call = { model, handle, options: {}, signal: new AbortController().signal };

function setUp() {
  const models = {
    getProvider: (id) => (id === "batch" ? {} : undefined),
    getModel: (provider, id) => (provider === "batch" && id === "slow" ? model : undefined),
    streamSimple: vi.fn(async function* () {
      yield { type: "done", message: pending };
    }),
    fetchDeferred: vi.fn(),
    cancelDeferred: vi.fn(),
  };
  return { models, port: piModels({ models, apiKey: { batch: "batch-secret" } }) };
}

test("a deferred request is submitted, polled and answered", async () => {
  const { models, port } = setUp();
  const found = port.find({ provider: "batch", modelId: "slow" });
  expect(await ask(found, { port, options: { deferred: true } })).toEqual({ message: pending, frames: [] });
  expect(models.streamSimple.mock.calls[0][2]).toMatchObject({
    deferred: true,
    maxRetries: 0,
    apiKey: "batch-secret",
  });

  const content = [{ type: "toolCall", id: "a", name: "write", arguments: { path: "a" } }];
  const ready = { ...base, content, stopReason: "toolUse" };
  models.fetchDeferred.mockResolvedValueOnce(pending).mockResolvedValueOnce(ready);
  expect(await port.poll(call, () => {}, BACKGROUND_CONTEXT)).toEqual({ message: pending });
  expect(await port.poll(call, () => {}, BACKGROUND_CONTEXT)).toEqual({ message: ready });
  expect(models.fetchDeferred.mock.calls[0].slice(0, 2)).toEqual([model, handle]);
});

test("a failed poll is classified, and a failed cancel is redacted", async () => {
  const { models, port } = setUp();
  models.fetchDeferred.mockResolvedValue({
    ...base,
    content: [],
    stopReason: "error",
    errorMessage: "503: busy",
  });
  expect((await port.poll(call, () => {}, BACKGROUND_CONTEXT)).failure).toEqual({
    status: 503,
    retryable: true,
  });
  models.cancelDeferred.mockRejectedValue(new Error("Bad key batch-secret"));
  await expect(port.cancel(call, BACKGROUND_CONTEXT)).rejects.toThrow("Bad key [redacted]");
});

test("a provider that the collection lacks is served without it", async () => {
  const { models, port } = setUp();
  const { message } = await ask((await serve("ok")).model(), { port });
  expect(message.content).toEqual([{ type: "text", text: "ok" }]);
  expect(models.streamSimple).not.toHaveBeenCalled();
});
