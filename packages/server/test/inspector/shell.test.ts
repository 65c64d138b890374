import { copyFileSync } from "node:fs";
import { join } from "node:path";
import { serve } from "@keelson/server";
import { messageText, Repo, sqliteStore } from "keelson";
import { expect, onTestFinished, test } from "vitest";
import { calls, openPage, served, tempDir, tool, until, waiting } from "../support.ts";

test("it says what is wrong with a token or an address, and takes the printed address for a token", async (context) => {
  const { page, problems } = await openPage(context);
  const { server, client, repo } = await served(() => "Hello");
  await client.send("ticket-1", "Hi");

  await page.goto(`${server.url}/#token=%D0%BA%D0%BB%D1%8E%D1%87&session=ticket-1`);
  await page.getByText("The server refused that token").waitFor();
  const field = page.getByLabel("Token");
  for (const [typed, answer] of [
    ["two words", "That is not a token"],
    ["wrong", "The server refused that token"],
  ]) {
    await field.fill(typed);
    await field.press("Enter");
    await page.getByRole("alert").getByText(answer).waitFor();
    expect(await field.inputValue()).toBe(typed);
  }
  await field.fill(` ${server.url}/#token=${server.token} `);
  await field.press("Enter");
  await page.getByText("Hello", { exact: true }).waitFor();
  expect(page.url()).toBe(`${server.url}/#session=ticket-1`);

  for (const [fragment, answer] of [
    ["session=ticket-l", "There is no such session"],
    ["session=ticket-1&view=foo", 'A session has no view named "foo"'],
    ["session=ticket-1&lane=foo", "This cannot be shown"],
    ["view=foo", 'There is no page named "foo"'],
  ]) {
    await page.goto(`${server.url}/#${fragment}`);
    await page.getByText(answer).waitFor();
    expect(await page.getByLabel("Message", { exact: true }).isVisible()).toBe(false);
  }
  expect(await repo.list()).toHaveLength(1);
  expect(problems).toEqual([]);

  await page.route("**/api/runs?*", (route) => route.fulfill({ json: { runs: [null] } }));
  await page.getByRole("link", { name: "Runs" }).click();
  await page.getByText("This view could not be drawn").waitFor();
  await page.getByRole("link", { name: "ticket-1" }).click();
  await page.getByText("Hello", { exact: true }).waitFor();
});

test("a session that needs a person is on top of any crowd, and a retry and a failure are marked", async (context) => {
  const { page, problems } = await openPage(context);
  const tools = [
    tool("refund", () => "Refunded", { approval: true }),
    tool("nap", (_, call) => call.sleep("nap", 3_600_000), { replay: "safe" }),
  ];
  const replies = {
    refund: calls("refund"),
    refunds: { toolCalls: Array(12).fill({ name: "refund", args: {} }) },
    nap: calls("nap"),
    busy: { error: { message: "Try later", status: 429, retryable: true } },
    fail: { error: "No." },
    idle: "Done",
  };
  const script = ({ messages }) => replies[messageText(messages[0])];
  const retry = { baseDelayMs: 3_600_000, maxDelayMs: 3_600_000 };
  const { server, client, host } = await served(script, { agent: { tools, retry } });
  const ask = async (id, text) => {
    await client.send(id, text);
    await waiting(client, id);
  };
  await ask("many", "refunds");
  await ask("zed", "refund");
  for (const [id, text] of [
    ["broken", "fail"],
    ["a-older", "idle"],
    ["b-newer", "idle"],
  ])
    await (await host.send(id, text)).value.answer();
  for (let count = 0; count < 60; count++) await client.send(`sleeping-${count}`, "nap");
  await waiting(client, "sleeping-59");
  for (let count = 0; count < 60; count++) await client.send(`retrying-${count}`, "busy");
  const { operation } = await until(client, "retrying-59", ({ operation }) => operation?.retry);

  await page.goto(`${server.url}/#token=${server.token}&session=retrying-59`);
  const time = await page.evaluate(
    (at) => new Date(at).toLocaleTimeString(undefined, { timeStyle: "short" }).slice(0, 4),
    operation.waits[0].until,
  );
  await page
    .locator("main header")
    .getByText(new RegExp(`retrying at .*${time}`))
    .waitFor();
  const list = page.getByRole("navigation", { name: "Sessions" });
  await list.getByRole("link", { name: /^retrying-59 retrying at/ }).waitFor();
  const rows = await list.getByRole("link").allInnerTexts();
  expect(rows.slice(0, 3)).toEqual(["many\nwaiting", "zed\nwaiting", "broken\nfailed"]);
  expect(rows.slice(-2).map((row) => row.split("\n")[0])).toEqual(["b-newer", "a-older"]);

  const active = list.getByRole("region", { name: "Active" });
  await active.getByRole("button", { name: "Show more" }).click();
  await expect.poll(() => active.getByRole("link").count()).toBe(60);

  await page.getByRole("link", { name: "Runs" }).click();
  expect(await page.locator("tbody tr", { hasText: "retrying-59" }).locator(".badge").innerText()).toBe(
    "active",
  );

  // Those that do not fit the first group must not pass for sleepers.
  for (let count = 0; count < 10; count++) await ask(`asking-${count}`, "refund");
  const group = (name) => list.getByRole("region", { name });
  await group("Need a person").getByRole("button", { name: "Show more" }).waitFor();
  expect(await group("On hold").getByRole("link").allInnerTexts()).toEqual(
    Array(5).fill(expect.stringMatching(/^sleeping-/)),
  );
  expect(problems).toEqual([]);
});

test("a store of format 1 is shown as it is, and a page that needs its index says to migrate", async (context) => {
  const { page } = await openPage(context);
  const path = join(tempDir(), "store.db");
  copyFileSync(join(import.meta.dirname, "../../../keelson/test/formats/samples/0.1.0/store.db"), path);
  const repo = new Repo(await sqliteStore(path));
  const server = await serve({ repo });
  onTestFinished(async () => {
    await server.close();
    await repo.close();
  });

  await page.goto(`${server.url}/#token=${server.token}`);
  await page.locator("main").getByText("keelson migrate").waitFor();
  const list = page.getByRole("navigation", { name: "Sessions" });
  await list.getByRole("link", { name: /^Sample/i }).click();
  await page.getByText("Compacted").waitFor();
  expect(await list.getByRole("alert").count()).toBe(0);
});
