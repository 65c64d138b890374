// The three sources of models, each with its real adapters pointed at a provider on loopback.
import { piModels } from "keelson";

export const SOURCES = ["pi-ai", "successor", "ai-sdk"];
export const FORMATS = ["anthropic", "chat", "responses", "gemini"];
export const API_KEY = "sk-loopback-0123456789abcdef";
/** In US dollars per million tokens. */
export const PRICES = { input: 2, output: 10, cacheRead: 0.2, cacheWrite: 2.5 };

// pi-ai sends some fields only if the URL holds the provider's host name, so the path holds it.
const DEFAULTS = {
  anthropic: { provider: "anthropic", id: "claude-sonnet-4-6", api: "anthropic-messages", path: "" },
  chat: { provider: "openai", id: "gpt-5.1", api: "openai-completions", path: "/api.openai.com/v1" },
  responses: { provider: "openai", id: "gpt-5.4", api: "openai-responses", path: "/api.openai.com/v1" },
  gemini: { provider: "google", id: "gemini-3.1-pro-preview", api: "google-generative-ai", path: "/v1beta" },
};

/**
 * A source's port and models. Each model is `{ url, format }` with any fields of a pi-ai model, which are laid over what
 * the source's catalogue says of it. `model` is the first, and `all` has them in order.
 * @param {"pi-ai" | "successor" | "ai-sdk"} source
 */
export function connect(source, ...wanted) {
  const described = wanted.map(({ url, format, ...fields }) => {
    const { path, ...defaults } = DEFAULTS[format];
    const own = (fields.provider ?? defaults.provider) === defaults.provider;
    const baseUrl = url + (own ? path : path.replace("/api.openai.com", ""));
    return { ...defaults, baseUrl, contextWindow: 200_000, maxTokens: 8192, cost: PRICES, ...fields };
  });
  return { "pi-ai": viaPiAi, successor: viaSuccessor, "ai-sdk": viaAiSdk }[source](described);
}

function piModel(model, catalogued) {
  const known = catalogued?.api === model.api && catalogued;
  return { name: model.id, reasoning: true, input: ["text", "image"], ...known, ...model };
}

const keysOf = (all) => Object.fromEntries(all.map(({ provider }) => [provider, API_KEY]));

async function viaPiAi(described) {
  const { getModel } = await import("@mariozechner/pi-ai");
  const all = described.map((model) => piModel(model, getModel(model.provider, model.id)));
  return { models: piModels({ models: all, apiKey: keysOf(all) }), model: all[0], all };
}

let catalogue;

async function viaSuccessor(described) {
  const { builtinModels } = await import("@earendil-works/pi-ai/providers/all");
  const { createModels, createProvider } = await import("@earendil-works/pi-ai");
  catalogue ??= builtinModels();
  const all = described.map((model) => piModel(model, catalogue.getModel(model.provider, model.id)));
  const api = {};
  for (const model of all) api[model.api] = await import(`@earendil-works/pi-ai/api/${model.api}`);
  // A collection of only these models, so that no name can lead to a real provider.
  const collection = createModels();
  const { auth } = catalogue.getProvider("openai");
  for (const id of new Set(all.map((model) => model.provider))) {
    collection.setProvider(
      createProvider({ id, auth, api, models: all.filter((model) => model.provider === id) }),
    );
  }
  return { models: piModels({ models: collection, apiKey: keysOf(all) }), model: all[0], all };
}

async function viaAiSdk(described) {
  const { aiSdkModels } = await import("@keelson/ai-sdk");
  const entries = [];
  for (const { contextWindow, maxTokens, cost, ...model } of described) {
    entries.push({ model: await languageModel(model), contextWindow, maxTokens, cost });
  }
  const models = aiSdkModels(entries);
  return { models, model: models.list[0], all: models.list };
}

async function languageModel({ provider, id, api, baseUrl: baseURL, headers }) {
  const settings = { baseURL, apiKey: API_KEY, headers };
  if (api === "anthropic-messages") {
    return (await import("@ai-sdk/anthropic")).createAnthropic({ ...settings, baseURL: `${baseURL}/v1` })(id);
  }
  if (api === "google-generative-ai")
    return (await import("@ai-sdk/google")).createGoogleGenerativeAI(settings)(id);
  if (api === "openai-completions" && provider !== "openai") {
    const { createOpenAICompatible } = await import("@ai-sdk/openai-compatible");
    return createOpenAICompatible({ ...settings, name: provider, includeUsage: true })(id);
  }
  const openai = (await import("@ai-sdk/openai")).createOpenAI(settings);
  return api === "openai-completions" ? openai.chat(id) : openai.responses(id);
}
