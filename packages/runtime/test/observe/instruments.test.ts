import { observeWaits, stopwatch } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { indexRow, memoryRepo, write } from "@keelson/session";
import { metrics } from "@opentelemetry/api";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { world } from "../support.ts";
import { recordMetrics } from "./meter.ts";

/** Holds `performance.now()` at what the result's `ms` says. */
function heldTime() {
  const time = { ms: 5000 };
  const spy = vi.spyOn(performance, "now").mockImplementation(() => time.ms);
  onTestFinished(() => spy.mockRestore());
  return time;
}

test("each instrument has its kind, unit and description, and is made once under the meter keelson", () => {
  const made = [];
  const maker =
    (kind) =>
    (name, { unit, description, advice }) => {
      const bounds = advice?.explicitBucketBoundaries;
      made.push([
        name,
        kind,
        unit,
        description,
        ...(bounds ? [bounds[0], bounds.at(-1), bounds.length] : []),
      ]);
      return { record() {}, addCallback() {} };
    };
  const getMeter = vi.fn(() => ({
    createCounter: maker("counter"),
    createHistogram: maker("histogram"),
    createObservableGauge: maker("gauge"),
  }));
  metrics.setGlobalMeterProvider({ getMeter });
  onTestFinished(() => metrics.disable());
  for (const name of ["commandDuration", "requestDuration"]) stopwatch(name)(() => ({}));

  const [request, week] = [
    [0.01, 81.92, 14],
    [0.01, 671_088.64, 27],
  ];
  expect(getMeter.mock.calls).toEqual([["keelson"]]);
  expect(made.sort()).toEqual([
    ["gen_ai.client.operation.duration", "histogram", "s", "Requests to a model", ...request],
    ["gen_ai.client.token.usage", "histogram", "{token}", "Tokens of a request", 1, 67_108_864, 14],
    ["keelson.command.duration", "histogram", "s", "Calls to a host", ...request],
    ["keelson.queue.delay", "histogram", "s", "How long work waited for its turn", ...week],
    ["keelson.run.duration", "histogram", "s", "Runs that ended, waits included", ...week],
    ["keelson.run.started", "counter", "{run}", "Runs that began"],
    ["keelson.usage.cost", "counter", "{USD}", "Cost in the ledger"],
    ["keelson.usage.tokens", "counter", "{token}", "Tokens in the ledger"],
    ["keelson.wait.ended", "counter", "{wait}", "Waits that ended"],
    ["keelson.wait.open", "gauge", "{wait}", "Open waits in the store"],
    ["keelson.wait.started", "counter", "{wait}", "Waits that began"],
  ]);
});

describe("a stopwatch", () => {
  test.each([
    [undefined, { a: 1 }],
    ["Closed", { a: 1, "error.type": "Closed" }],
  ])("records seconds, with the error %s", (errorType, attributes) => {
    const { points } = recordMetrics();
    const time = heldTime();
    const stop = stopwatch("commandDuration");
    time.ms += 1500;
    stop(() => ({ a: 1 }), errorType);
    expect(points).toStrictEqual([{ name: "keelson.command.duration", value: 1.5, attributes }]);
  });

  test("computes nothing until a provider is registered", () => {
    const attributes = vi.fn(() => ({}));
    stopwatch("commandDuration")(attributes);
    expect(attributes).not.toHaveBeenCalled();
    const { points } = recordMetrics();
    stopwatch("commandDuration")(attributes);
    expect(points).toHaveLength(1);
  });
});

describe("the count of open waits", () => {
  async function observedStore() {
    const repo = memoryRepo();
    const session = await repo.create();
    const stop = observeWaits(repo);
    onTestFinished(stop);
    let next = 0;
    const add = (kind, length) => {
      const rows = Array.from({ length }, () => write.set(indexRow(`wait/${kind}/${next++}`), 1));
      return session.mutate((commit) => commit(rows, {}));
    };
    return { repo, add, stop };
  }

  // Other tests in this process may have open waits, so these have kinds of their own.
  test("adds up the stores, each once, and gives zero for a kind that is gone", async () => {
    const { openWaits } = recordMetrics();
    const [first, second] = [await observedStore(), await observedStore()];
    onTestFinished(observeWaits(first.repo));
    await Promise.all([first.add("both", 1), second.add("both", 2), second.add("one", 4)]);
    expect(await openWaits()).toMatchObject({ both: 3, one: 4 });
    second.stop();
    expect(await openWaits()).toMatchObject({ both: 1, one: 0 });
  });

  test("is reused for a second for each full thousand", async () => {
    const { openWaits } = recordMetrics();
    const time = heldTime();
    const { add } = await observedStore();
    const countAfter = async (added, ms) => {
      await add("many", added);
      time.ms += ms;
      return (await openWaits()).many;
    };
    expect(await countAfter(999, 0)).toBe(999);
    expect(await countAfter(1, 0)).toBe(1000);
    expect(await countAfter(1, 999)).toBe(1000);
    expect(await countAfter(1, 1)).toBe(1002);
  });
});

test.each([
  ["aws.bedrock", ["amazon-bedrock", "bedrock", "bedrock-mantle", "bedrock.anthropic"]],
  ["azure.ai.openai", ["azure", "azure-openai-responses"]],
  ["gcp.gemini", ["google"]],
  ["gcp.vertex_ai", ["google-vertex", "google.vertex", "googleVertex.chat", "vertex"]],
  ["mistral_ai", ["mistral"]],
  ["moonshot_ai", ["moonshotai", "moonshotai-cn", "kimi-coding"]],
  ["openai", ["openai-codex"]],
  ["x_ai", ["xai"]],
])("%s names its providers, and one that only looks like them keeps its id", async (name, ids) => {
  const { points } = recordMetrics();
  const lookalikes = [`my-${ids[0]}`, `${ids[0]}2`];
  for (const provider of [...ids, ...lookalikes]) {
    const { harness } = await world().open(scriptedModels(["Hi"], { model: { provider } }));
    await harness.prompt("Go");
  }
  const requests = points.filter((point) => point.name === "gen_ai.client.operation.duration");
  expect(requests.map(({ attributes }) => attributes)).toEqual(
    [...ids.map(() => name), ...lookalikes].map((provider) => ({
      "gen_ai.operation.name": "chat",
      "gen_ai.provider.name": provider,
      "gen_ai.request.model": "model",
    })),
  );
});
