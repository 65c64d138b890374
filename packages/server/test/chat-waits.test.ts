import { createHandler } from "@keelson/server";
import { lastAssistantMessageIsCompleteWithApprovalResponses as wouldPost } from "ai";
import { memoryRepo } from "keelson";
import { describe, expect, test, vi } from "vitest";
import { calls, DAY, external, openChat, resyncOnly, served, tool, until, waiting } from "./support.ts";

const eventually = (check) => vi.waitFor(check, 20_000);
const partsOf = (chat) =>
  chat.lastMessage.parts.flatMap(({ type, text, output, state }) =>
    type === "step-start" ? [] : (text ?? [type, output ?? state].join(" ").trim()),
  );
const waitsOf = (chat) => chat.lastMessage.parts.at(-1).data.waits;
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
  /** Unless a test says otherwise, a chat that sat through a wait would outlast the test. */
  async function start(tools, more = {}) {
    const script = [calls(...tools.map(({ name }) => name)), "Done"];
    const world = await served(script, { ...options, agent: { tools }, chatWaitMs: DAY, ...more });
    return { ...world, chat: openChat(world) };
  }

  test("a chat stays open for a signal and a result that come soon", async () => {
    const { chat, client } = await start([pay, external("ask")]);
    const sent = chat.sendMessage({ text: "Go" });
    await eventually(() => expect(chat.status).toBe("streaming"));
    const [, { invocationId }] = await waiting(client, "chat/1");
    await client.signal("chat/1", "paid", "Paid");
    await client.resolve("chat/1", invocationId, "Yes");
    await sent;
    expect(partsOf(chat)).toEqual(["tool-pay Paid", "tool-ask Yes", "Done"]);
  });

  test("it ends once they have not, and says so of a message that queues behind them", async () => {
    const { chat, client } = await start([pay], { chatWaitMs: 20 });
    await chat.sendMessage({ text: "Go" });
    expect([chat.status, partsOf(chat)]).toEqual(["ready", ["tool-pay input-available", "data-waiting"]]);
    await chat.sendMessage({ text: "Well?" });
    expect(chat.error.message).toMatch(/queued behind a tool call that is waiting/);
    expect((await until(client, "chat/1", () => true)).queues.followUp).toHaveLength(1);
  });

  test("it ends at once at a long sleep, and a message that interrupts that is answered", async () => {
    const { chat, client } = await start([nap({ interruptible: true })]);
    await chat.sendMessage({ text: "Go" });
    const [wait] = await waiting(client, "chat/1");
    expect(waitsOf(chat)).toEqual([{ ...wait, name: "" }]);
    await chat.sendMessage({ text: "Wake up" });
    expect([chat.error, partsOf(chat)]).toEqual([undefined, ["Done"]]);
  });

  test("a call that is approved and then sleeps does not make the page post its decision for ever", async () => {
    const { chat } = await start([nap({ approval: true })]);
    await chat.sendMessage({ text: "Go" });
    await approve(chat);
    await eventually(() =>
      expect([chat.status, partsOf(chat)]).toEqual(["ready", ["tool-nap input-available", "data-waiting"]]),
    );
    expect(wouldPost(chat)).toBe(false);
  });

  test("an approval beside a call that goes on waiting is still posted", async () => {
    const { chat } = await start([tool("refund", () => "Refunded", { approval: true }), nap()]);
    await chat.sendMessage({ text: "Go" });
    await approve(chat);
    await eventually(() =>
      expect(partsOf(chat)).toEqual(["tool-nap input-available", "tool-refund Refunded", "data-waiting"]),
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

test("a chatWaitMs that is no length of time is refused", async () => {
  const options = { repo: await memoryRepo(), authorize: () => true, chatWaitMs: -1 };
  expect(() => createHandler(options)).toThrow(/chatWaitMs is -1/);
});
