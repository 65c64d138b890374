import type { Model, ModelRequest } from "@keelson/core";
import { toPrompt } from "./prompt.ts";
import type { CallOptions, PromptMessage, ProviderOptions, SdkModel } from "./sdk-types.ts";

// For these the SDK knows the least thinking that each model allows. Others get "none" as it is, and many refuse it.
const KNOWS_ITS_LEAST =
  /^ai-sdk:(?:anthropic\.messages\/claude|openai\.responses\/|google\.generative-ai\/gemini-(?:2\.5|[3-9]))/;

/** A model, and what reaches it. */
export interface Served {
  readonly model: Model;
  readonly sdk: SdkModel;
  readonly providerOptions: ProviderOptions;
  /** Whether `model.maxTokens` goes out with each request. */
  readonly sendsLimit: boolean;
}

/** A request as a provider object takes it. */
export function callOptions(
  request: ModelRequest,
  { sdk, providerOptions: given, sendsLimit }: Served,
): CallOptions {
  const { model, options, systemPrompt, thinkingLevel, tools } = request;
  const least = KNOWS_ITS_LEAST.test(`${model.api}/${model.id}`) ? "none" : undefined;
  const system: PromptMessage[] = systemPrompt ? [{ role: "system", content: systemPrompt }] : [];
  const prompt = [...system, ...toPrompt(request.messages, model)];
  if (options.cacheRetention !== "none" && !given.anthropic?.cacheControl) {
    const cacheControl = { type: "ephemeral", ...(options.cacheRetention === "long" && { ttl: "1h" }) };
    // Anthropic caches only up to a mark. Other providers do not read these.
    for (const message of [system[0], prompt.at(-1)])
      if (message) message.providerOptions = { anthropic: { cacheControl } };
  }
  return {
    prompt,
    tools:
      tools.length > 0
        ? tools.map(({ name, description, parameters, portOptions }) => ({
            ...(portOptions?.aiSdk as object | undefined),
            type: "function",
            name,
            description,
            inputSchema: parameters,
          }))
        : undefined,
    maxOutputTokens: options.maxTokens ?? (sendsLimit ? model.maxTokens : undefined),
    temperature: options.temperature,
    reasoning: thinkingLevel === "off" ? least : thinkingLevel,
    headers: options.headers,
    providerOptions: mergeOptions(ownOptions(request, sdk.provider), given),
  };
}

function ownOptions({ options, sessionId }: ModelRequest, provider: string): ProviderOptions {
  const { cacheRetention, metadata } = options;
  if (provider.endsWith(".responses")) {
    const openai = {
      // Otherwise the history goes out as references to what OpenAI has stored, and a session outlives that.
      store: false,
      promptCacheKey: cacheRetention === "none" ? undefined : sessionId,
      promptCacheRetention: cacheRetention === "long" ? "24h" : undefined,
    };
    return { [provider.includes("azure") ? "azure" : "openai"]: openai };
  }
  const userId = metadata?.user_id;
  return typeof userId === "string" ? { anthropic: { metadata: { userId } } } : {};
}

/** `first`, with each provider's options in `second` laid over its own. */
export function mergeOptions(first: ProviderOptions, second: ProviderOptions): ProviderOptions {
  const merged = Object.entries(second).map(([name, options]) => [name, { ...first[name], ...options }]);
  return { ...first, ...Object.fromEntries(merged) };
}
