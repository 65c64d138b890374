// What spans and metrics both take from OpenTelemetry's GenAI conventions.
import type { ModelResponse } from "@keelson/core/internal";
import type { Usage } from "@keelson/session";
import type { Attributes } from "@opentelemetry/api";

/** The conventions' names for the providers that either pi-ai or the AI SDK calls something else. */
const PROVIDER_NAMES: readonly (readonly [ids: RegExp, name: string])[] = [
  [/^(?:amazon-bedrock|bedrock(?:-mantle)?)(?:\.|$)/, "aws.bedrock"],
  [/^azure(?:-openai-responses)?$/, "azure.ai.openai"],
  [/^(?:google[-.]vertex|googleVertex|vertex)(?:\.|$)/, "gcp.vertex_ai"],
  [/^google$/, "gcp.gemini"],
  [/^mistral$/, "mistral_ai"],
  [/^(?:moonshotai(?:-cn)?|kimi-coding)$/, "moonshot_ai"],
  [/^openai-codex$/, "openai"],
  [/^xai$/, "x_ai"],
];

/** The attributes of a request to this model. */
export function requestAttributes(provider: string, model: string): Attributes {
  return {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": PROVIDER_NAMES.find(([ids]) => ids.test(provider))?.[1] ?? provider,
    "gen_ai.request.model": model,
  };
}

/** The `error.type` of a request that failed. */
export function requestErrorType({ failure }: ModelResponse): string | undefined {
  return failure && String(failure.status ?? "_OTHER");
}

/** The conventions count cached tokens as input too. */
export function inputTokens({ input, cacheRead, cacheWrite }: Usage): number {
  return input + cacheRead + cacheWrite;
}
