import type { Model, ModelCost, ModelRequest, Models } from "@keelson/core";
import { attempt, failed } from "@keelson/providers";
import { checkOptions, InvalidInput } from "@keelson/session";
import { type LanguageModel, wrapLanguageModel } from "ai";
import { callOptions, type Served } from "./call-options.ts";
import { PartReader } from "./part-reader.ts";
import type { ProviderOptions } from "./sdk-types.ts";
import { isWatched, transport, watchOwnFetch } from "./transport.ts";

/** A provider's model, and what the AI SDK does not know of it. */
export interface AiSdkModel {
  /** Such as `anthropic("claude-sonnet-4-6")`. */
  readonly model: Exclude<LanguageModel, string>;
  /** In tokens. Compaction goes by it. */
  readonly contextWindow: number;
  /** The most tokens that one response can hold. Defaults to the provider's own limit, or 32,000 in Anthropic's format. */
  readonly maxTokens?: number;
  /** In US dollars per million tokens. `limits.maxCostUsd` needs it. */
  readonly cost?: ModelCost;
  /** Sent with each request, as `streamText` sends them. They win over Keelson's own. */
  readonly providerOptions?: ProviderOptions;
}

/** The model port over the AI SDK. */
export interface AiSdkModels<Given extends readonly AiSdkModel[] = readonly AiSdkModel[]> extends Models {
  /** The models in the order given, for `model`, `fallback` and `setModel`. */
  readonly list: { readonly [Index in keyof Given]: Model };
}

const OWN_FETCH =
  "Nothing was sent, because before_payload cannot see this model's requests: its provider does not use the global fetch. Have its `fetch` option call globalThis.fetch, or check requests in before_request.";

/**
 * A model port over AI SDK provider objects. The first is the default.
 * @throws InvalidInput if one is not described whole, or if two have the same name.
 */
export function aiSdkModels<const Given extends readonly AiSdkModel[]>(given: Given): AiSdkModels<Given> {
  if (!Array.isArray(given) || given.length === 0)
    throw new InvalidInput(
      "aiSdkModels needs a list of models. Write: aiSdkModels([{ model, contextWindow }])",
    );
  const served = given.map(describe);
  const lookUp = (provider: string, id: string) =>
    served.find(({ model }) => model.provider === provider && model.id === id);
  const list = served.map(({ model }) => model);
  const twin = list.find((model) => lookUp(model.provider, model.id)?.model !== model);
  if (twin) {
    throw new InvalidInput(
      `Two models are named ${twin.provider}/${twin.id}. Give one's provider another name, as in createOpenAI({ name }).`,
    );
  }

  return {
    list: list as AiSdkModels<Given>["list"],
    defaultModel: list[0],
    find: ({ provider, modelId }) => lookUp(provider, modelId)?.model,
    async stream(request, onFrame) {
      const { provider, id } = request.model;
      const found = lookUp(provider, id);
      if (!found) return refuse(request, `The model ${provider}/${id} is unknown. Add it to aiSdkModels.`);
      const { sdk } = found;
      if (request.onPayload && !(await isWatched(sdk, request))) return refuse(request, OWN_FETCH);
      const reader = new PartReader(request, onFrame);
      const response = await attempt(request, {
        ...transport(sdk, request, () => callOptions(request, found)),
        read: (started) => reader.read(started),
      });
      return response.failure && reader.failure ? { ...response, failure: reader.failure } : response;
    },
  };
}

function describe(given: AiSdkModel, index: number): Served {
  const what = `model ${index + 1} of aiSdkModels`;
  if (typeof given?.model?.doStream !== "function") {
    throw new InvalidInput(
      `The \`model\` of ${what} is not a provider's object. Write: { model: anthropic(id), contextWindow }, or gateway(id) for a name.`,
    );
  }
  checkOptions(given, what, ["model", "contextWindow", "maxTokens", "cost", "providerOptions"]);
  watchOwnFetch(given.model);
  // With no middleware, this only brings a provider of an earlier interface up to the current one.
  const sdk = wrapLanguageModel({ model: given.model, middleware: [] });
  if (sdk.specificationVersion !== "v4")
    throw new InvalidInput("This is not version 7 of the AI SDK. Run: npm install ai@7");
  // Anthropic's format needs a limit. The others are told a guessed one only when the window is nearly full.
  const needsLimit = sdk.provider.endsWith(".messages");
  const { contextWindow, cost, providerOptions = {} } = given;
  const { maxTokens = Math.min(needsLimit ? 32_000 : 8192, Math.ceil(contextWindow / 4)) } = given;
  for (const [name, tokens] of Object.entries({ contextWindow, maxTokens })) {
    if (!(Number.isInteger(tokens) && tokens > 0))
      throw new InvalidInput(`The ${name} of ${what} is ${tokens}. Pass a whole number of tokens from 1 up.`);
  }
  checkOptions(cost ?? ({} as ModelCost), `the cost of ${what}`, [
    "input",
    "output",
    "cacheRead",
    "cacheWrite",
    "tiers",
    "known",
  ]);
  if (cost && ![cost.input, cost.output].every((price) => Number.isFinite(price) && price >= 0))
    throw new InvalidInput(
      `The cost of ${what} needs \`input\` and \`output\`, in US dollars per million tokens.`,
    );

  const api = `ai-sdk:${sdk.provider}`;
  const model: Model = {
    // "anthropic.messages" becomes "anthropic", as pi-ai has it, so that a session's choice of model holds under both.
    provider: sdk.provider.replace(/\.[^.]+$/, ""),
    id: sdk.modelId,
    api,
    // The SDK keeps the address to itself. A session needs some name under which to remember that it has answered.
    baseUrl: api,
    contextWindow,
    maxTokens,
    cost,
    takesFiles: true,
  };
  return { model, sdk, providerOptions, sendsLimit: needsLimit || given.maxTokens !== undefined };
}

function refuse(request: ModelRequest, text: string) {
  return failed(request, { text, failure: { retryable: false } });
}
