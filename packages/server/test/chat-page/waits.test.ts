// A page on useKeelsonChat, in Chromium, while its run waits.
import { subagent } from "keelson";
import { fakeClock } from "keelson/testing";
import { afterAll, describe, expect, test } from "vitest";
import { canTestPostgres, startPostgres } from "../../../../scripts/postgres.mjs";
import { calls, DAY, external, gate, openPage, paced, served, tool, until, waiting } from "../support.ts";
import { showChat } from "./support.ts";

const postgres = canTestPostgres("a chat page on a cluster") ? await startPostgres() : undefined;
afterAll(() => postgres?.remove());

const refund = tool("refund", () => "Refunded", { approval: true });
const pay = tool("pay", (_, call) => call.waitFor("paid"), { replay: "safe" });
const ASKING = "assistant: <refund approval-requested> (approval)";

describe.each([["a host", {}], ...(postgres ? [["a cluster", { postgresUrl: postgres.url }]] : [])])(
  "on %s",
  (_, options) => {
    test("a message typed behind an approval is queued, and the chat goes on whoever wakes it", {
      timeout: 120_000,
    }, async (context) => {
      const { page, problems } = await openPage(context);
      const script = [
        calls("refund"),
        "Paid back",
        "Welcome",
        calls("refund"),
        calls("pay"),
        "Settled",
        "Yes",
      ];
      const { server, client } = await served(script, { ...options, agent: { tools: [refund, pay] } });
      const chat = await showChat(page, server);
      await chat.shows("ready");
      await chat.say("Refund");
      await chat.shows("ready", "user: Refund", ASKING);
      await chat.say("Thanks");
      await chat.shows("ready", "user: Refund", ASKING, "user: Thanks (queued)");
      await page.reload();
      await chat.shows("ready", "user: Refund", ASKING, "user: Thanks (queued)");
      await chat.click("Approve refund");
      const first = [
        "user: Refund",
        "assistant: <refund output-available> Paid back",
        "user: Thanks",
        "assistant: Welcome",
      ];
      await chat.shows("ready", ...first);

      await chat.say("Again");
      await chat.shows("ready", ...first, "user: Again", ASKING);
      const [{ invocationId }] = await waiting(client, "chat/1");
      await client.approve("chat/1", invocationId);
      await chat.shows(
        "ready",
        ...first,
        "user: Again",
        "assistant: <refund output-available> <pay input-available> (signal)",
      );
      await client.signal("chat/1", "paid", "Paid");
      const second = ["user: Again", "assistant: <refund output-available> <pay output-available> Settled"];
      await chat.shows("ready", ...first, ...second);

      const otherTab = await showChat(await page.context().browser().newPage(), server);
      await otherTab.shows("ready", ...first, ...second);
      await otherTab.say("Done?");
      await chat.shows("ready", ...first, ...second, "user: Done?", "assistant: Yes");
      expect(problems).toEqual([]);
    });
  },
);

test("a timer, an outage's end, a schedule and a background subagent each move the page", {
  timeout: 120_000,
}, async (context) => {
  const { page, problems } = await openPage(context);
  const clock = fakeClock(Date.now() + DAY);
  const nap = tool("nap", (_, call) => call.sleep("rest", DAY), { replay: "safe" });
  const clerk = subagent({
    name: "clerk",
    description: "Refunds",
    systemPrompt: "CLERK",
    tools: [refund],
    background: true,
  });
  const [toAsk, toFinish] = [gate(), gate()];
  const own = [
    calls("nap"),
    { error: { message: "Overloaded", retryable: true, status: 503, retryAfter: { delayMs: DAY / 4 } } },
    { text: paced("Good ", toFinish, "morning") },
    { toolCalls: [{ name: "clerk", args: { task: "Refund" } }] },
    "On it",
    "Refund made",
  ];
  const clerks = [{ text: paced(toAsk, "Asking"), ...calls("refund") }, "Made"];
  const script = ({ systemPrompt }) => (systemPrompt?.includes("CLERK") ? clerks : own).shift();
  const { server, client } = await served(script, { clock, agent: { tools: [nap, clerk] } });
  const chat = await showChat(page, server);
  await chat.shows("ready");
  await chat.say("Rest");
  await chat.shows("ready", "user: Rest", "assistant: <nap input-available> (sleep)");
  await clock.advance(DAY);
  await chat.shows("ready", "user: Rest", "assistant: <nap output-available> (retry)");
  await clock.advance(DAY / 4);
  await chat.shows("streaming", "user: Rest", "assistant: <nap output-available> Good ");
  toFinish.resolve();
  const first = ["user: Rest", "assistant: <nap output-available> Good morning"];
  await chat.shows("ready", ...first);

  await client.schedule("chat/1", "yearly", { cron: "0 0 1 1 *", timezone: "UTC", message: "Refunds" });
  await clock.advance(new Date(Date.UTC(new Date(clock.now()).getUTCFullYear() + 1)).getTime() - clock.now());
  const second = ["user: Refunds", "assistant: <clerk output-available> On it"];
  await chat.shows("ready", ...first, ...second);
  toAsk.resolve();
  await chat.shows("ready", ...first, ...second, "assistant: <refund approval-requested>");
  await chat.click("Approve refund");
  await chat.shows("ready", ...first, ...second, "assistant: Refund made");
  expect(problems).toEqual([]);
});

test("a page's tool is called once, and a refusal is shown and leaves the chat usable", {
  timeout: 120_000,
}, async (context) => {
  const { page, problems } = await openPage(context);
  const tools = [external("locate", { external: "client" }), pay];
  const { server, client } = await served([calls("locate", "pay"), { error: { message: "No" } }, "Here"], {
    agent: { tools },
  });
  const chat = await showChat(page, server);
  await chat.shows("ready");
  await chat.say("Where?");
  await chat.shows(
    "ready",
    "user: Where?",
    "assistant: <pay input-available> <locate input-available> (external) (signal)",
  );
  await client.signal("chat/1", "paid", "Paid");
  const asking = ["user: Where?", "assistant: <pay output-available> <locate input-available> (external)"];
  await chat.shows("ready", ...asking);
  const [{ toolCallId }, ...more] = await page.evaluate("called");
  expect(more).toEqual([]);

  await page.evaluate(`void chat.sendMessage({ text: "When?", messageId: chat.messages[0].id })`);
  await chat.shows(expect.stringMatching(/^error .*Stop the answer/), ...asking, "user: When? (unsent)");
  await page.evaluate(`chat.setMessages(chat.messages.slice(0, -1))`);
  await page.evaluate(
    (toolCallId) => void window.chat.addToolOutput({ toolCallId, output: "Oslo" }),
    toolCallId,
  );
  await chat.shows(
    expect.stringMatching(/^error The run failed/),
    "user: Where?",
    "assistant: <locate output-available> <pay output-available>",
  );

  // An operator retries while the tab is in the background.
  const setVisibility = (value) =>
    page.evaluate((value) => {
      Object.defineProperty(document, "visibilityState", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, value);
  await setVisibility("hidden");
  await client.continue("chat/1");
  await until(client, "chat/1", ({ lastResult }) => lastResult.kind === "completed");
  await setVisibility("visible");
  await chat.shows(
    "ready",
    "user: Where?",
    "assistant: <locate output-available> <pay output-available> Here",
  );

  await showChat(page, { url: server.url, token: "wrong" });
  await chat.shows(expect.stringMatching(/^error .*token/));
  expect(problems).toEqual([]);
});
