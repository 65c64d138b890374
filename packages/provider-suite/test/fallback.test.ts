import { expect, test } from "vitest";
import { connect } from "../mock/sources.mjs";
import { attach, eachSource, looking, refusals, serve, tool } from "./support.ts";

const SPENT = { error: { type: "insufficient_quota", code: "insufficient_quota", message: "No credit" } };

/** An agent whose first provider makes a call and then gives `reply`, and whose fallback is another provider's. */
async function failing(source, from, to, reply) {
  const first = await serve((request, index) => (index === 0 ? looking(request) : reply));
  const second = await serve(looking);
  const port = await connect(source, { url: first.url, format: from }, { url: second.url, format: to });
  const look = tool("look");
  const options = { fallback: port.all.slice(1), tools: look.tools, thinkingLevel: "low" };
  return { first, second, ran: look.ran, ...(await attach(port, options)) };
}

eachSource((source) => {
  test.each([
    ["anthropic", "responses", { status: 529, message: "Overloaded" }],
    ["anthropic", "gemini", { text: "Half", error: { type: "overloaded_error", message: "Overloaded" } }],
    ["chat", "anthropic", { status: 429, body: SPENT }],
    ["responses", "anthropic", { toolCalls: [{ name: "look" }], cut: "reset" }],
    ["gemini", "chat", { status: 503, message: "Unavailable" }],
  ])("a run goes from %s to %s with no wait, after %j", async (from, to, reply) => {
    const { ask, first, second, ran, waits } = await failing(source, from, to, reply);
    expect([await ask("Look"), await ask("Again")]).toEqual(["Fine", "Fine"]);
    expect([first.requests.length, second.requests.length, ran.length, waits]).toEqual([2, 2, 1, []]);
    expect(second.requests[0].messages.map(({ role }) => role)).toEqual(["user", "assistant", "tool"]);
    expect(refusals(second.requests)).toEqual([]);
  });

  test.each([
    ["anthropic", { status: 401, message: "invalid x-api-key" }],
    ["chat", { text: "Half", finish: "filtered" }],
  ])("a run does not fall back from %s after %j", async (from, reply) => {
    const { ask, second } = await failing(source, from, "gemini", reply);
    expect(await ask("Look")).toMatchObject({ code: "provider_error" });
    expect(second.requests).toEqual([]);
  });
});
