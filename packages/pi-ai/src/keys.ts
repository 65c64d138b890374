import { InvalidInput } from "@keelson/session";
import type { PiModel } from "./pi-types.ts";
import { keyVariables } from "./providers.ts";

/** Keys by provider: a record, or a function that is asked before each request. */
export type ApiKeys =
  | Readonly<Record<string, string | undefined>>
  | ((provider: string) => string | undefined | Promise<string | undefined>);

/** Stands in for the key of a server that needs none. Given nothing, pi-ai would look in the environment. */
const NO_KEY = "keelson-no-key";

// Their SDKs also find credentials in files and roles, so only a request can tell that there are none.
const AMBIENT_CREDENTIALS = new Set(["amazon-bedrock", "google-vertex"]);

/** Ties a bare key to the one provider of `models`. Guessing its owner any other way could leak it. */
export function keysByProvider(apiKey: string | ApiKeys | undefined, models: readonly PiModel[]): ApiKeys {
  if (typeof apiKey !== "string") return apiKey ?? {};
  const provider = models[0]?.provider;
  if (provider === undefined || models.some((model) => model.provider !== provider)) {
    throw new InvalidInput(
      "It is not clear which provider this apiKey is for. Name it, as in piModels({ apiKey: { anthropic: key } }).",
    );
  }
  return { [provider]: apiKey };
}

/** The key that the application gave for a provider. */
export async function givenKey(keys: ApiKeys, provider: string): Promise<string | undefined> {
  const key = typeof keys === "function" ? await keys(provider) : keys[provider];
  // A key read from a file often ends in a line break, which no header can hold.
  return (typeof key === "string" && key.trim()) || undefined;
}

/** The key to use when the application gave none. */
export function defaultKey(model: PiModel): string | undefined {
  const variables = keyVariables(model);
  return variables ? variables.map((name) => process.env[name]?.trim()).find(Boolean) : NO_KEY;
}

/** One line that says which variable to set, if this model needs a key and the environment has none. */
export function missingKey(model: PiModel): string | undefined {
  if (defaultKey(model) || AMBIENT_CREDENTIALS.has(model.provider)) return undefined;
  const variables = keyVariables(model) ?? [];
  const variable = variables.find((name) => name.endsWith("_KEY")) ?? variables[0];
  const remedy = variable ? `Set ${variable}, or pass` : "Pass";
  return `No API key for ${model.provider}. ${remedy} apiKey to piModels().`;
}

/** Header values that must not reach this model: the SDKs add them from the environment for any server. */
export function withheldValues(model: PiModel, key: string | undefined): string[] {
  const { ANTHROPIC_AUTH_TOKEN, OPENAI_ORG_ID, OPENAI_PROJECT_ID } = process.env;
  const owner = keyVariables(model) && model.provider;
  return [
    NO_KEY,
    owner !== "anthropic" && ANTHROPIC_AUTH_TOKEN,
    owner !== "openai" && OPENAI_ORG_ID,
    owner !== "openai" && OPENAI_PROJECT_ID,
  ]
    .map((value) => (value || "").trim())
    .filter((value) => value === NO_KEY || (value !== "" && value !== key));
}
