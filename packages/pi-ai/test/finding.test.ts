import { execFileSync } from "node:child_process";
import { findPiModel, localModel, piModels } from "@keelson/pi-ai";
import { expect, test } from "vitest";
import { ask, serve } from "./support.ts";

const sonnet = { provider: "anthropic", modelId: "claude-sonnet-4-6" };

test("importing the package and finding a listed model load no SDK; load() brings the catalogue", () => {
  const hook = `export function resolve(name, context, next) {
    if (name.includes("mariozechner")) throw new Error("SDK requested");
    return next(name, context);
  }`;
  const script = `
    import { register } from "node:module";
    register(${JSON.stringify(`data:text/javascript,${encodeURIComponent(hook)}`)});
    const { piModels, localModel, missingKey } = await import("@keelson/pi-ai");
    const model = localModel({ baseUrl: "http://127.0.0.1", id: "a" });
    const port = piModels({ models: [model] });
    console.log(port.find({ provider: "local", modelId: "a" }) === model, missingKey(model));
    console.log(port.find(${JSON.stringify(sonnet)}), await port.load().catch((error) => error.message));`;
  const output = execFileSync(process.execPath, ["--input-type=module", "-e", script], {
    cwd: import.meta.dirname,
    env: {},
  });
  expect(`${output}`).toBe("true undefined\nundefined SDK requested\n");
});

test("the supplied model comes first, then the listed, then the catalogue", async () => {
  const [supplied, listed] = [1, 2].map((port) =>
    localModel({ baseUrl: `http://127.0.0.1:${port}`, provider: "anthropic", id: sonnet.modelId }),
  );
  const port = piModels({ models: [listed] });
  await port.load();
  expect(port.find(sonnet, supplied)).toBe(supplied);
  expect(port.find(sonnet)).toBe(listed);
  expect(piModels().find(sonnet)).toMatchObject({ id: sonnet.modelId, api: "anthropic-messages" });
  expect(piModels().find(sonnet)).toBe(await findPiModel("anthropic", sonnet.modelId));
  expect(port.find({ provider: "anthropic", modelId: "none" })).toBeUndefined();
  expect(await findPiModel("constructor", "name")).toBeUndefined();
  expect(port.poll).toBeUndefined();
});

test("a local model sends the plain fields that compatible servers know", async () => {
  const server = await serve("ok");
  await ask(localModel({ baseUrl: `${server.url}/v1/`, id: "qwen", reasoning: true, contextWindow: 8000 }));
  const { body } = server.requests[0];
  expect(body).toMatchObject({ model: "qwen", max_tokens: 2000, messages: [{ role: "system" }, {}] });
  expect(body).not.toHaveProperty("store");
});

test.each([
  [{ baseUrl: "localhost:11434", id: "a" }, /HTTP URL/],
  [{ baseUrl: "http://", id: "a" }, /HTTP URL/],
  [{ baseUrl: "http://127.0.0.1", id: "" }, /id is empty/],
])("localModel refuses %j", (options, text) => {
  expect(() => localModel(options)).toThrow(text);
});
