import { mkdirSync, symlinkSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { describe, expect, test } from "vitest";
import { OLD_NODE } from "../../../scripts/old-node.mjs";
import { expectRefusal, workspace } from "./support.ts";

const MODULES = fileURLToPath(new URL("../../../node_modules", import.meta.url));
const SUCCESSOR = "node_modules/@earendil-works/pi-ai";
const NEW = "anthropic/claude-sonnet-5-6";
const RUN = ["run", "Go", "--store", "jsonl:store"];
const DOWN = { status: 503, body: { error: { message: "Overloaded" } } };

describe.skipIf(OLD_NODE)("the successor's catalogue", () => {
  test("is not taken from beside the command", async () => {
    const w = await workspace();
    expectRefusal(await w.keelson([...RUN, "--model", NEW]), /is unknown.*@earendil-works\/pi-ai/);
  });

  test("is taken from the project, and gives a proxy's model its prices and no key", async () => {
    const w = await workspace(() => ({ text: "Hi", usage: { input: 1_000_000, output: 0 } }));
    symlinkSync(MODULES, w.path("node_modules"));
    expectRefusal(await w.keelson([...RUN, "--model", NEW]), /Set ANTHROPIC_API_KEY/);
    expectRefusal(await w.keelson([...RUN, "--model", "openai/gpt-99"]), /A later version of @earendil/);
    const env = { ANTHROPIC_API_KEY: "real-key" };
    const { stdout } = await w.keelson([...RUN, "--model", NEW, "--base-url", w.server.url, "--json"], {
      env,
    });
    expect(JSON.parse(stdout.trimEnd().split("\n").at(-1)).outcome.usage.cost.total).toBeCloseTo(2);
    expect(JSON.stringify(w.server.requests[0].headers)).not.toContain("real-key");
  });

  test("cancels a deferred request for `abort --agent`", async () => {
    const w = await workspace();
    mkdirSync(w.path(SUCCESSOR), { recursive: true });
    const exports = { "./providers/*": { import: "./*.mjs" } };
    w.write(`${SUCCESSOR}/package.json`, JSON.stringify({ version: "1.0.0", exports }));
    // A catalogue whose one model defers each request.
    w.write(
      `${SUCCESSOR}/all.mjs`,
      `import { appendFileSync } from "node:fs";
      const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
      const usage = { ...cost, totalTokens: 0, cost: { ...cost, total: 0 } };
      const model = { cost, input: ["text"], provider: "slow", id: "one", api: "slow", baseUrl: "${w.server.url}", contextWindow: 9000, maxTokens: 99 };
      const deferred = { provider: "slow", modelId: "one", api: "slow", id: "job-1" };
      const message = { role: "assistant", content: [], usage, stopReason: "deferred", deferred };
      export const builtinModels = () => ({
        getModel: (provider) => (provider === "slow" ? model : undefined),
        getProvider: () => ({}),
        checkAuth: async () => ({}),
        async *streamSimple() { yield { type: "done", reason: "deferred", message }; },
        fetchDeferred: async () => message,
        cancelDeferred: async (_, { id }) => appendFileSync("effects", id),
      });`,
    );
    w.write("agent.mjs", "export default { streamOptions: { deferred: true } };");
    const { stderr } = await w.keelson([...RUN, "--agent", "agent.mjs", "--model", "slow/one"]);
    expect(stderr).toContain("The provider is still working");
    expect((await w.keelson(["abort", "--store", "jsonl:store", "--agent", "agent.mjs"])).code).toBe(0);
    expect(w.effects()).toEqual(["job-1"]);
  });

  test("serves a fallback for a model of your own, and only it gets the key", async () => {
    const w = await workspace(({ format }) => (format === "chat" ? DOWN : "Hi"));
    // The real package, with its models moved to loopback.
    mkdirSync(w.path(SUCCESSOR), { recursive: true });
    const exports = { "./providers/*": { import: "./*.mjs" } };
    w.write(`${SUCCESSOR}/package.json`, JSON.stringify({ version: "1.0.0", exports }));
    w.write(
      `${SUCCESSOR}/all.mjs`,
      `import * as real from "${MODULES}/@earendil-works/pi-ai/dist/providers/all.js";
      export function builtinModels() {
        const models = real.builtinModels();
        const listed = models.getModel.bind(models);
        models.getModel = (...name) => listed(...name) && { ...listed(...name), baseUrl: "${w.server.url}" };
        return models;
      }`,
    );
    const env = { ANTHROPIC_API_KEY: "real-key" };
    const done = await w.keelson([...RUN, ...w.model, "--fallback", NEW], { env });
    expect(done).toMatchObject({ code: 0, stdout: "Hi\n" });
    expect(w.server.requests.map(({ body, headers }) => [body.model, headers["x-api-key"]])).toEqual([
      ["test", undefined],
      ["claude-sonnet-5-6", "real-key"],
    ]);
  });
});

test.skipIf(OLD_NODE)(
  "an agent file brings AI SDK models and their fallback, which the flags can name",
  async () => {
    const w = await workspace(({ body }) => (body.model === "first" ? DOWN : body.model));
    symlinkSync(MODULES, w.path("node_modules"));
    w.write(
      "agent.mjs",
      `import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
    import { aiSdkModels } from "@keelson/ai-sdk";
    const mine = createOpenAICompatible({ name: "mine", baseURL: "${w.server.url}/v1" });
    const models = aiSdkModels(["first", "second", "third"].map((id) => ({ model: mine(id), contextWindow: 9000 })));
    export default { models, fallback: [models.list[1]] };`,
    );
    const run = (...flags) => w.keelson([...RUN, "--agent", "agent.mjs", ...flags]);
    const [own, named, moved] = [
      await run(),
      await run("--fallback", "mine/third"),
      await run("--base-url", w.server.url),
    ];
    expect([own.stdout, named.stdout]).toEqual(["second\n", "third\n"]);
    expectRefusal(moved, /--base-url cannot move mine\/first/);
  },
);
