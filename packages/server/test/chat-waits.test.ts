import { waitsOf } from "@keelson/server/chat";
import { lastAssistantMessageIsCompleteWithApprovalResponses as wouldPost } from "ai";
import { describe, expect, test } from "vitest";
import { calls, DAY, eventually, openChat, resyncOnly, served, tool, until, waiting } from "./support.ts";

const partsOf = (chat) =>
  chat.lastMessage.parts.flatMap(({ type, text, output, state, data }) => {
    if (type === "data-waiting") return data.waits.map(({ kind }) => `waits for ${kind}`);
    return type === "step-start" ? [] : (text ?? `${type} ${output ?? state}`);
  });
const approve = (chat) => {
  const { approval } = chat.lastMessage.parts.find(({ state }) => state === "approval-requested");
  return chat.addToolApprovalResponse({ id: approval.id, approved: true });
};
const nap = (options) =>
  tool("nap", (_, call) => call.sleep("SECRET", 3 * DAY), { replay: "safe", ...options });
const pay = tool("pay", (_, call) => call.waitFor("paid"), { replay: "safe" });

describe.each([
  ["a host that sends every event", {}],
  ["a host that sends only late snapshots", { wrap: resyncOnly }],
])("on %s", (_, options) => {
  async function start(tools) {
    const script = [calls(...tools.map(({ name }) => name)), "Done"];
    const world = await served(script, { ...options, agent: { tools } });
    return { ...world, chat: openChat(world) };
  }

  test("a stream ends at a signal, and says so of a message that queues behind it", async () => {
    const { chat, client } = await start([pay]);
    await chat.sendMessage({ text: "Go" });
    expect([chat.status, partsOf(chat)]).toEqual(["ready", ["tool-pay input-available", "waits for signal"]]);
    await chat.sendMessage({ text: "Well?" });
    expect(chat.error.message).toMatch(/queued behind a tool call that is waiting/);
    expect((await until(client, "chat/1", () => true)).queues.followUp).toHaveLength(1);
  });

  test("it ends at a sleep, and a message that interrupts that is answered", async () => {
    const { chat, client } = await start([nap({ interruptible: true })]);
    await chat.sendMessage({ text: "Go" });
    const [wait] = await waiting(client, "chat/1");
    expect(waitsOf(chat.lastMessage)).toEqual([{ ...wait, name: "" }]);
    await chat.sendMessage({ text: "Wake up" });
    expect([chat.error, partsOf(chat)]).toEqual([undefined, ["Done"]]);
  });

  test("a call that is approved and then sleeps does not make the page post its decision for ever", async () => {
    const { chat } = await start([nap({ approval: true })]);
    await chat.sendMessage({ text: "Go" });
    await approve(chat);
    await eventually(() =>
      expect([chat.status, partsOf(chat)]).toEqual([
        "ready",
        ["tool-nap input-available", "waits for sleep"],
      ]),
    );
    expect(wouldPost(chat)).toBe(false);
  });

  test("an approval beside a call that goes on waiting is still posted", async () => {
    const { chat } = await start([tool("refund", () => "Refunded", { approval: true }), nap()]);
    await chat.sendMessage({ text: "Go" });
    await approve(chat);
    await eventually(() =>
      expect(partsOf(chat)).toEqual(["tool-nap input-available", "tool-refund Refunded", "waits for sleep"]),
    );
  });

  test("a call that someone else edited is shown with the arguments that ran", async () => {
    const { chat, client } = await start([
      tool("refund", ({ cents }) => `Paid ${cents}`, { approval: true }),
    ]);
    await chat.sendMessage({ text: "Go" });
    const [{ invocationId }] = await waiting(client, "chat/1");
    await client.approve("chat/1", invocationId, { args: { cents: 5 } });
    await approve(chat);
    await eventually(() => expect(partsOf(chat)).toEqual(["tool-refund Paid 5", "Done"]));
    expect(chat.lastMessage.parts.find(({ output }) => output).input).toEqual({ cents: 5 });
  });
});
