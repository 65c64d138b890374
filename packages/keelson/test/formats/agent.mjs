import { defineTool, subagent } from "keelson";

/** The id of the session in each stored sample. */
export const SESSION_ID = "Sample";

const tool = (name, execute, more) =>
  defineTool({ name, description: name, parameters: { type: "object" }, execute, ...more });

/** The agent that wrote the samples and resumes them. Each side effect awaits `effect(name)`. */
export function agent(effect) {
  const refund = tool("refund", ({ order }) => effect(`refund ${order}`), { approval: true });
  const ship = async (_args, call) => {
    const parcel = await call.step("pack", () => effect("pack"));
    await effect("post");
    return `Shipped: ${parcel}`;
  };
  const charge = async (_args, call) => {
    await call.update("Card accepted", { checkpoint: true });
    return effect("charge");
  };
  return {
    outbox: true,
    retry: { baseDelayMs: 0 },
    compaction: { keepRecentTokens: 1 },
    tools: [
      tool("look", () => effect("look")),
      tool("ship", ship, { replay: "safe" }),
      tool("charge", charge),
      refund,
      subagent({ name: "clerk", description: "clerk", systemPrompt: "clerk", tools: [refund] }),
    ],
  };
}
