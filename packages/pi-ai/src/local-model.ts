import { checkOptions, InvalidInput } from "@keelson/session";
import type { PiModel } from "./pi-types.ts";

/** Where a server is and which of its models to use. Any other field of a pi-ai model overrides its default. */
export type LocalModelOptions = Pick<PiModel, "baseUrl" | "id"> & Partial<PiModel>;

/**
 * Describes a model on a server of your own, such as Ollama, llama.cpp or vLLM. By default its provider is `local`,
 * it speaks OpenAI chat completions, takes text only, has no known price and has a window of 32,768 tokens.
 * @throws InvalidInput if `baseUrl` is not an HTTP URL, or `id` is empty.
 */
export function localModel(options: LocalModelOptions): PiModel {
  checkOptions(options, "localModel", [
    "baseUrl",
    "id",
    "provider",
    "api",
    "name",
    "reasoning",
    "thinkingLevelMap",
    "input",
    "cost",
    "contextWindow",
    "maxTokens",
    "headers",
    "compat",
  ]);
  const { baseUrl, id, api = "openai-completions", contextWindow = 32_768 } = options;
  if (!/^https?:\/\//i.test(baseUrl) || !URL.canParse(baseUrl)) {
    throw new InvalidInput("The base URL is not an HTTP URL. Write it like http://localhost:11434/v1.");
  }
  if (!id) throw new InvalidInput("The model id is empty. Give the name that the server knows the model by.");
  if (options.cost && !(options.cost.input + options.cost.output >= 0)) {
    throw new InvalidInput("The cost needs `input` and `output`, in US dollars per million tokens.");
  }
  // Compatible servers know the older, plainer spellings of OpenAI's format best.
  const plain = { supportsStore: false, supportsDeveloperRole: false, maxTokensField: "max_tokens" };
  return {
    ...options,
    api,
    contextWindow,
    provider: options.provider ?? "local",
    name: options.name ?? id,
    reasoning: options.reasoning ?? false,
    input: options.input ?? ["text"],
    cost: {
      input: 0,
      output: 0,
      cacheRead: options.cost?.input ?? 0,
      cacheWrite: 0,
      ...(options.cost ?? { known: false }),
    },
    maxTokens: options.maxTokens ?? Math.min(8192, Math.floor(contextWindow / 4)),
    compat: api === "openai-completions" ? { ...plain, ...options.compat } : options.compat,
  };
}
