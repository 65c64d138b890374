import { localModel, missingKey, piModels } from "@keelson/pi-ai";
import { getEnvApiKey, getModel, getModels, getProviders } from "@mariozechner/pi-ai";
import { describe, expect, test, vi } from "vitest";
import { ask, confineFetch, FORMATS, serve } from "./support.ts";

const keySent = ({ headers }) => headers["x-api-key"] ?? headers.authorization?.replace("Bearer ", "");

describe.each([
  [getModel("anthropic", "claude-sonnet-4-6"), "ANTHROPIC_API_KEY"],
  [getModels("groq")[0], "GROQ_API_KEY"],
])("a hosted model %#", (model, variable) => {
  async function standIn() {
    const server = await serve("ok");
    confineFetch(server.url);
    return server;
  }

  test("without its key fails in one line, with no request", async () => {
    const server = await standIn();
    vi.stubEnv("OPENAI_API_KEY", "of-openai");
    vi.stubEnv(variable, " ");
    const { message, failure } = await ask(model, { port: piModels({ apiKey: { openai: "of-openai" } }) });
    expect(failure).toEqual({ retryable: false });
    expect(message.errorMessage).toBe(
      `No API key for ${model.provider}. Set ${variable}, or pass apiKey to piModels(). This run has ended: then call continue(), or prompt with a new operationId.`,
    );
    expect(server.requests).toEqual([]);
  });

  test("takes the given key before the environment's, and reads both live", async () => {
    const server = await standIn();
    const given = [undefined, "first\r\n", "second"];
    const port = piModels({
      apiKey: async (provider) => (provider === model.provider ? given.shift() : "wrong"),
    });
    vi.stubEnv(variable, "of-environment");
    for (const _ of [1, 2, 3]) await ask(model, { port });
    expect(server.requests.map(keySent)).toEqual(["of-environment", "first", "second"]);
  });
});

describe.each(FORMATS)("%s", (format) => {
  test.each(["local", "openai", "anthropic"])(
    "a server of ours called %s gets no credential",
    async (provider) => {
      const names = "OPENAI_API_KEY OPENAI_ORG_ID OPENAI_PROJECT_ID ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN";
      for (const name of names.split(" ")) vi.stubEnv(name, `private-${name}`);
      const server = await serve("ok");
      const { failure } = await ask(server.model(format, { provider }));
      expect(failure).toBeUndefined();
      expect(JSON.stringify(server.requests[0].headers)).not.toContain("private-");
      expect(keySent(server.requests[0])).toBeUndefined();
    },
  );

  test("a bare key goes to the provider of `models` and no other", async () => {
    const server = await serve("ok");
    const port = piModels({ apiKey: "ours", models: [server.model(format)] });
    await ask(server.model(format, { provider: "other" }), { port });
    await ask(server.model(format), { port });
    expect(server.requests.map(keySent)).toEqual([undefined, "ours"]);
  });

  test("keys, header values and URLs are redacted, and the text is one bounded line", async () => {
    const server = await serve(() => ({
      status: 401,
      body: `Bad\n\u001b[2J sk-(a+b)/c, token-of-model, acme at ${server.url}/v1?key=1 ${"x".repeat(9000)}`,
    }));
    const model = server.model(format, { headers: { "x-proxy": "Bearer token-of-model", "x-try": "1" } });
    const { message } = await ask(model, {
      port: piModels({ apiKey: { [model.provider]: "sk-(a+b)/c" } }),
      options: { headers: { "x-tenant": "acme" } },
    });
    expect(message.errorMessage).toMatch(
      /^401 Bad \[2J \[redacted\], \[redacted\], \[redacted\] at \[redacted\] x{1,2000}…$/,
    );
  });

  test("a model without a URL is refused, not sent to the format's maker", async () => {
    const server = await serve("ok");
    confineFetch(server.url);
    const { message, failure } = await ask(server.model(format, { baseUrl: "" }));
    expect([failure, server.requests]).toEqual([{ retryable: false }, []]);
    expect(message.errorMessage).toContain("localModel");
  });
});

test("a bare key whose provider is not certain is refused", () => {
  const models = ["a", "b"].map((provider) => localModel({ baseUrl: "http://127.0.0.1", id: "m", provider }));
  const refused = expect.objectContaining({ name: "InvalidInput" });
  expect(() => piModels({ apiKey: "key" })).toThrow(refused);
  expect(() => piModels({ apiKey: "key", models })).toThrow(refused);
});

const AMBIENT = ["amazon-bedrock", "google-vertex"];

test.each(getProviders().filter((name) => !AMBIENT.includes(name)))(
  "missingKey names the variable that pi-ai reads for %s",
  (provider) => {
    const lines = new Set(getModels(provider).map((model) => missingKey(model)));
    expect([...lines]).toEqual([expect.stringContaining(`No API key for ${provider}.`)]);
    if (provider === "openai-codex") return;
    vi.stubEnv(/Set (\w+),/.exec([...lines][0])[1], "key");
    expect(getEnvApiKey(provider)).toBe("key");
    expect(missingKey(getModels(provider)[0])).toBeUndefined();
  },
);

test.each(AMBIENT)("%s is left to find its own credentials", (provider) => {
  expect(missingKey(getModels(provider)[0])).toBeUndefined();
});
