import type { ModelCall, ModelRequest, ToolDeclaration } from "@keelson/core";
import { unobserved } from "@keelson/providers";

/** pi-ai's options for any call. */
export function callOptions({ options, signal }: ModelCall, apiKey: string | undefined): object {
  // The runtime retries, durably. The SDKs' own retries would multiply its attempts and sleep through an abort.
  return { ...options, apiKey, signal, maxRetries: 0 };
}

/** pi-ai's options for a streamed request. */
export function streamOptions(request: ModelRequest, apiKey: string | undefined): object {
  const { model, onPayload, sessionId, thinkingLevel, tools } = request;
  return {
    ...callOptions(request, apiKey),
    sessionId,
    reasoning: thinkingLevel === "off" ? undefined : thinkingLevel,
    onPayload(payload: object) {
      if (model.api === "anthropic-messages") restoreSchemas(payload, tools);
      return onPayload && unobserved(() => onPayload(payload));
    },
  };
}

// For Anthropic, pi-ai keeps little of a schema but its `properties` and `required`. That leaves each `$ref` dangling,
// and a record with no description of its values.
function restoreSchemas(payload: { tools?: { input_schema?: object }[] }, tools: readonly ToolDeclaration[]) {
  // Anthropic refuses these three at the root.
  tools.forEach(({ parameters: { anyOf: _anyOf, oneOf: _oneOf, allOf: _allOf, ...schema } }, index) => {
    const sent = payload.tools?.[index];
    if (sent?.input_schema) sent.input_schema = { ...schema, ...sent.input_schema };
  });
}
