import { serve } from "@keelson/server";
import { messageText } from "keelson/core";
import { expect, onTestFinished, test } from "vitest";
import { gate, idle, openPage, served, until } from "../support.ts";

const SOON = { timeout: 30_000 };
const button = (page, name) => page.getByRole("button", { name, exact: true });
const composerOf = (page) => page.getByLabel("Message", { exact: true });
const holds = (page, text) => expect.poll(() => composerOf(page).inputValue(), SOON).toBe(text);
const script = ({ messages }) =>
  messageText(messages.at(-1)) === "Go" ? { text: "On and on", hang: true } : "Done";

async function queue(page, text, how = "Send") {
  await composerOf(page).fill(text);
  await button(page, how).click();
  await page.locator(".queued", { hasText: text }).waitFor();
  await holds(page, "");
}

/** The server gets the next such command, and the page gets no reply. */
function loseReply(page, kind, before = () => {}) {
  const lose = async (route) => {
    await before();
    await route.fetch();
    await route.abort();
  };
  return page.route(`**/${kind}`, lose, { times: 1 });
}

test("messages that get no answer come back to the composer, once, however the run was stopped", async (context) => {
  const { page, problems } = await openPage(context);
  const { server, client, host } = await served(script);
  await client.send("other", "Hi");
  await client.send("s", "Go");
  await page.goto(`${server.url}/#token=${server.token}&session=s`);

  // A receipt can come before the snapshot that has its message. That must not pass for the message's loss.
  const queued = gate();
  await page.route("**/entries/*", (route) => queued.then(() => route.continue()));
  await queue(page, "Be brief", "Steer");
  await queue(page, "Then sum up");
  queued.resolve();
  await client.send("s", "From elsewhere");
  await composerOf(page).fill("Half a thou");
  await button(page, "Stop").click();
  const all = "Be brief\n\nThen sum up\n\nFrom elsewhere\n\nHalf a thou";
  await holds(page, all);
  await page.getByText("3 unanswered messages came back").waitFor();
  await page.reload();
  await expect.poll(() => page.getByText("Not delivered").count(), SOON).toBe(3);
  await holds(page, all);

  // A colleague's Stop gives back only what this tab sent.
  await client.send("s", "Go");
  await page.locator(".streaming", { hasText: "On and on" }).waitFor();
  await queue(page, "Second thoughts");
  await button(page, "Take back").click();
  await holds(page, "Second thoughts");
  await queue(page, "Mine");
  await client.send("s", "Theirs");
  await client.abort("s");
  await holds(page, "Mine");

  // The reply is lost, the page is elsewhere, and by the time it looks again another run has come and gone.
  await until(client, "s", idle);
  await client.send("s", "Go");
  await page.locator(".streaming", { hasText: "On and on" }).waitFor();
  await queue(page, "Still wanted");
  await loseReply(page, "abort", async () => {
    await page.getByRole("link", { name: /^other/ }).click();
    await page.getByRole("heading", { name: "other" }).waitFor();
  });
  await button(page, "Stop").click();
  await page.getByRole("alert").getByText("Stopping s: The server cannot be reached").waitFor();
  await until(client, "s", idle);
  await (await host.send("s", "Something else")).value.answer();
  await page.reload();
  await page.goBack();
  await holds(page, "Still wanted");

  // One that was answered stays where it is.
  await composerOf(page).press("Enter");
  await page.locator(".user:not(.queued)", { hasText: "Still wanted" }).waitFor();
  await expect
    .poll(() => page.evaluate(() => Object.keys(sessionStorage).join()), SOON)
    .not.toContain("draft");
  await holds(page, "");
  expect(problems).toEqual([]);
});

test("a draft outlasts another session, a reload and an outage, and is never sent twice", async (context) => {
  const { page, problems } = await openPage(context);
  const { server, client, host } = await served(script);
  const said = async () =>
    (await until(client, "s", idle)).transcript.flatMap(({ message }) =>
      message.role === "user" ? messageText(message) : [],
    );
  await client.send("s", "Hi");
  await page.goto(`${server.url}/#token=${server.token}&session=s`);

  await composerOf(page).fill("Refund order 7");
  await button(page, "New session").click();
  await page.getByText("A new session").waitFor();
  await holds(page, "");
  await composerOf(page).fill("A first word");
  await page.goBack();
  await holds(page, "Refund order 7");
  await button(page, "New session").click();
  await holds(page, "A first word");
  await page.goBack();
  await page.reload();
  await holds(page, "Refund order 7");

  const outage = page.getByRole("alert").getByText("The server cannot be reached");
  await loseReply(page, "send");
  await composerOf(page).press("Enter");
  await outage.waitFor();
  await page.reload();
  await holds(page, "Refund order 7");
  await composerOf(page).press("Enter");
  await page.getByText("was not sent twice").waitFor();
  await holds(page, "");

  await loseReply(page, "send");
  await composerOf(page).fill("And order 8");
  await composerOf(page).press("Enter");
  await outage.waitFor();
  await composerOf(page).fill("And order 8, and 9");
  await composerOf(page).press("Enter");
  await page.getByRole("alert").getByText("your earlier try did arrive").waitFor();
  await holds(page, "And order 8, and 9");

  await server.close();
  await composerOf(page).fill("And 9");
  await composerOf(page).press("Enter");
  await outage.waitFor();
  const again = await serve({ host, token: server.token, port: Number(new URL(server.url).port) });
  onTestFinished(() => again.close());
  await outage.waitFor({ state: "detached" });
  await composerOf(page).press("Enter");
  await holds(page, "");
  expect(await said()).toEqual(["Hi", "Refund order 7", "And order 8", "And 9"]);
  expect(problems).toEqual([]);
});
