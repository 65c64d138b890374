import { localModel } from "@keelson/pi-ai";
import { expect, test, vi } from "vitest";
import { ask, serve, serveRaw } from "./support.ts";

test.each([
  [404, "model: claude-2", true],
  [400, "thinking.type.enabled is not supported for this model", true],
  [400, "E17", false],
])("after %i %s, the error points to the other sources: %s", async (status, message, points) => {
  const server = await serve({ status, body: { error: { message } } });
  const response = await ask({ ...server.model("anthropic"), provider: "anthropic" });
  expect(response.message.errorMessage.includes("@earendil-works/pi-ai or @keelson/ai-sdk")).toBe(points);
});

// Bedrock's client does not use `fetch`, so its errors have no status.
test.each([
  [400, "ValidationException", "The connection between two blocks is wrong", { refused: true }],
  [400, "ValidationException", "Input is too long for requested model.", { overflow: true }],
  [400, "ValidationException", "The provided model identifier is invalid.", {}],
  [403, "AccessDeniedException", "No.", {}],
  [403, "UnrecognizedClientException", "The security token included in the request is invalid.", {}],
  [404, "ResourceNotFoundException", "No.", {}],
])("Bedrock's %i %s: %s", async (status, type, message, expected) => {
  vi.stubEnv("AWS_BEDROCK_SKIP_AUTH", "1");
  vi.stubEnv("AWS_BEDROCK_FORCE_HTTP1", "1");
  vi.stubEnv("AWS_EC2_METADATA_DISABLED", "true");
  for (const name in process.env) if (/_proxy$/i.test(name)) vi.stubEnv(name, undefined);
  const baseUrl = await serveRaw((response) =>
    response.writeHead(status, { "x-amzn-errortype": type }).end(JSON.stringify({ message })),
  );
  const model = localModel({ baseUrl, provider: "amazon-bedrock", id: "a", api: "bedrock-converse-stream" });
  const response = await ask(model);
  expect(response.message.errorMessage).toContain(message);
  expect(response.failure).toEqual({ retryable: false, ...expected });
});
