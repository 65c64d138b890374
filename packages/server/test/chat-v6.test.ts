// The set-up that the manual of release 0.1.0 gave, on the AI SDK of its time.
import {
  AbstractChat,
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  validateUIMessages,
} from "ai-v6";
import { expect, test, vi } from "vitest";
import { calls, chatState, gate, paced, served, tool } from "./support.ts";

const shown = ({ messages }) =>
  messages.map(({ parts }) =>
    parts.flatMap(
      (part) => part.text ?? (part.toolCallId ? `${part.type} ${part.output ?? part.state}` : []),
    ),
  );
const expectChat = (chat, status, expected) =>
  vi.waitFor(() => expect([chat.error ?? chat.status, shown(chat)]).toEqual([status, expected]), 20_000);

/** A page as it loads: `useChat` with the history, and with `resume`. */
async function load({ server, headers, request }, transport = {}) {
  const messages = await (await request("/api/chat/ticket-42/messages")).json();
  if (messages.length > 0) await validateUIMessages({ messages });
  const state = chatState(messages);
  const chat = new AbstractChat({
    id: "ticket-42",
    state,
    sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
    transport: new DefaultChatTransport({ api: `${server.url}/api/chat`, headers, ...transport }),
    onToolCall: () => expect.unreachable("The browser must not be asked to run a tool."),
  });
  return Object.assign(chat, { resumed: chat.resumeStream() });
}

const approve = (chat) => {
  const { approval } = chat.lastMessage.parts.find(({ state }) => state === "approval-requested");
  return chat.addToolApprovalResponse({ id: approval.id, approved: true });
};
const tools = [tool("look", () => "Seen"), tool("refund", () => "Refunded", { approval: true })];
const lastTwo = {
  prepareSendMessagesRequest: ({ id, messages }) => ({ body: { id, messages: messages.slice(-2) } }),
};

test.each([
  ["its whole history", {}],
  ["its last two messages", lastTwo],
])("a page that posts %s chats, is reloaded in mid-answer, and approves", async (_, transport) => {
  const go = gate();
  const script = [calls("look"), "Found", { text: paced("One ", go, "moment"), ...calls("refund") }, "Paid"];
  const world = await served(script, { agent: { tools } });
  const chat = await load(world, transport);
  await chat.resumed;
  await chat.sendMessage({
    text: "Find",
    files: [{ type: "file", mediaType: "image/png", url: "data:image/png;base64,AAAA" }],
  });
  const before = [["Find"], ["tool-look Seen", "Found"], ["Refund"]];
  const sent = chat.sendMessage({ text: "Refund" });
  await expectChat(chat, "streaming", [...before, ["One "]]);
  await chat.stop();
  await sent;

  const reloaded = await load(world, transport);
  await expectChat(reloaded, "streaming", [...before, ["One "]]);
  go.resolve();
  await expectChat(reloaded, "ready", [...before, ["One moment", "tool-refund approval-requested"]]);
  await approve(reloaded);
  const whole = [...before, ["One moment", "tool-refund Refunded", "Paid"]];
  await expectChat(reloaded, "ready", whole);
  await expectChat(await load(world), "ready", whole);
  expect([world.models.requests.length, world.errors]).toEqual([4, []]);
});

test("a page that is reloaded with a queued message can still approve, and then edit and regenerate", async () => {
  const world = await served([calls("refund"), "Paid", "Hello", "Hi", "Bye"], { agent: { tools } });
  const chat = await load(world);
  await chat.resumed;
  await chat.sendMessage({ text: "Refund" });
  await chat.sendMessage({ text: "Well?" });
  const queued = await load(world);
  await expectChat(queued, "ready", [["Refund"], ["Well?"], ["tool-refund approval-requested"]]);
  await approve(queued);
  await vi.waitFor(async () => expect(shown(await load(world)).at(-1)).toEqual(["Hello"]), 20_000);

  const done = await load(world);
  await done.resumed;
  const before = [["Refund"], ["tool-refund Refunded", "Paid"]];
  await done.regenerate();
  await expectChat(done, "ready", [...before, ["Well?"], ["Hi"]]);
  await done.sendMessage({ text: "Thanks", messageId: done.messages[2].id });
  await expectChat(done, "ready", [...before, ["Thanks"], ["Bye"]]);
});
