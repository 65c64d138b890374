// A page on useKeelsonChat, in Chromium, while it or its server stops.
import { fork } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { calls, gate, idle, openPage, paced, served, tempDir, tool, until } from "../support.ts";
import { showChat } from "./support.ts";

test("only Stop stops a run, and it leaves the queued messages on the page", {
  timeout: 120_000,
}, async (context) => {
  const { page, problems } = await openPage(context);
  const [more, never] = [gate(), gate()];
  const script = [{ text: paced("One ", more, "two", never) }, calls("refund"), "Fine"];
  const tools = [tool("refund", () => expect.unreachable("It was stopped."), { approval: true })];
  const { server, client, models } = await served(script, { agent: { tools } });
  const chat = await showChat(page, server);
  await chat.shows("ready");
  await chat.say("Count");
  await chat.shows("streaming", "user: Count", "assistant: One ");
  await chat.click("Toggle");
  await chat.click("Toggle");
  await chat.shows("streaming", "user: Count", "assistant: One ");
  await page.reload();
  await chat.shows("streaming", "user: Count", "assistant: One ");
  await chat.say("Faster");
  await chat.shows("submitted", "user: Count", "assistant: One ", "user: Faster (queued)");
  more.resolve();
  await chat.shows("streaming", "user: Count", "assistant: One two", "user: Faster (queued)");

  await chat.click("Stop");
  const first = ["user: Count", "assistant: One two"];
  await chat.shows("ready", ...first, "user: Faster (unsent)");
  expect((await until(client, "chat/1", idle)).lastResult.kind).toBe("aborted");
  expect(models.requests).toHaveLength(1);

  await chat.say("Refund");
  const asked = "user: Faster Refund";
  await chat.shows("ready", ...first, asked, "assistant: <refund approval-requested> (approval)");
  await chat.click("Stop");
  await chat.shows("ready", ...first, asked, "assistant: <refund output-error>");

  // The page goes to another chat while one message is on its way, and a second waits its turn.
  const slow = gate();
  const writtenIn = [];
  await page.route("**/api/chat", async (route) => {
    writtenIn.push(route.request().postDataJSON().writtenIn);
    await slow;
    await route.continue();
  });
  await chat.say("One");
  await chat.say("Two");
  await expect.poll(() => page.locator("li").last().textContent()).toBe("user: Two");
  await page.evaluate(`setId("chat/2")`);
  await chat.shows("ready");
  slow.resolve();
  await expect.poll(() => writtenIn).toEqual(["chat/1", "chat/1"]);
  await chat.shows("ready");
  expect(problems).toEqual([]);
});

test("an answer ends whole after its server is killed, and a message sent meanwhile runs once", {
  timeout: 120_000,
}, async (context) => {
  const { page, problems } = await openPage(context);
  const store = join(await tempDir(), "store.db");
  async function start(port, ending) {
    const child = fork(join(import.meta.dirname, "server.mjs"), [store, port, ending]);
    onTestFinished(() => void child.kill("SIGKILL"));
    const [url] = await once(child, "message");
    return { url, token: "secret", kill: () => child.kill("SIGKILL") && once(child, "exit") };
  }
  let server = await start("0", "");
  const { port } = new URL(server.url);
  const chat = await showChat(page, server);
  await chat.shows("ready");
  await chat.say("One");
  await chat.shows("streaming", "user: One", "assistant: Looking <look output-available> Draft");
  await server.kill();
  server = await start(port, "Final");
  const first = ["user: One", "assistant: Looking <look output-available> Final"];
  await chat.shows("ready", ...first);

  await server.kill();
  await chat.say("Two");
  await chat.shows("submitted", ...first, "user: Two");
  await start(port, "Last");
  await chat.shows("ready", ...first, "user: Two", "assistant: Looking <look output-available> Last");
  expect(problems).toEqual([]);
});
