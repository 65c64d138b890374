import type { ModelResponse } from "@keelson/core";
import type { PiModel } from "./pi-types.ts";
import { isCatalogueProvider } from "./providers.ts";

// pi-ai chooses these settings by the names of the models that it knew.
const NEWER_SETTING =
  /thinking\.type|adaptive thinking|thinking[_ ](?:level|budget)|reasoning[_.]effort|temperature/i;
const ADVICE = "Use @earendil-works/pi-ai or @keelson/ai-sdk: see docs/models.md.";

/** The response of `@mariozechner/pi-ai`, whose error says so if the age of that library may be the cause. */
export function withAgeExplained(model: PiModel, response: ModelResponse): ModelResponse {
  const { message, failure } = response;
  const explained = (limit: string, rest = failure): ModelResponse => ({
    message: {
      ...message,
      errorMessage: `${message.errorMessage} (The built-in pi-ai is no longer updated, and ${limit}. ${ADVICE})`,
    },
    failure: rest,
  });
  if (failure?.status === 404 && isCatalogueProvider(model.provider))
    return explained("its catalogue has models that have been retired");
  if (failure?.refused && model.provider !== "local" && NEWER_SETTING.test(message.errorMessage ?? ""))
    return explained("does not know which settings a newer model takes");
  // It says the same of a malformed answer. A filter is the safe reading, since that is never asked again or elsewhere.
  if (model.api === "bedrock-converse-stream" && message.errorMessage === "An unknown error occurred")
    return explained(
      "drops Bedrock's reason for ending a response: a guardrail, a content filter or a malformed answer",
      { retryable: false, filtered: true },
    );
  return response;
}
