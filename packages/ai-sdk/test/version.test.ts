import { expect, test, vi } from "vitest";
import { OLD_NODE } from "../../../scripts/old-node.mjs";
import { aiSdkModels } from "../src/models.ts";

// Earlier versions wrap a model in the interface of their own time.
vi.mock("ai", () => ({ wrapLanguageModel: ({ model }) => ({ ...model, specificationVersion: "v3" }) }));

test.skipIf(OLD_NODE)("an earlier version of the AI SDK is refused, with the command that mends it", () => {
  const model = { specificationVersion: "v3", provider: "acme.chat", modelId: "a", doStream() {} };
  expect(() => aiSdkModels([{ model, contextWindow: 1000 }])).toThrow("npm install ai@7");
});
