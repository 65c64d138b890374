import { AgentHarness, memoryRepo, newEntryId, write } from "keelson";
import { laneHead } from "keelson/core";
import { scriptedModels } from "keelson/testing";
import { expect, test } from "vitest";
import {
  calls,
  clerkWith,
  DAY,
  gate,
  idle,
  linkTo,
  openPage,
  paced,
  served,
  tool,
  until,
  waiting,
} from "../support.ts";

const button = (page, name) => page.getByRole("button", { name, exact: true });
const card = (page, hasText) => page.locator("article.tool", { hasText });

/** An open card's fields, by their titles. */
async function fieldsOf(card) {
  await card.locator("dl").waitFor();
  const [titles, texts] = [
    await card.locator("dt").allTextContents(),
    await card.locator("dd").allTextContents(),
  ];
  return Object.fromEntries(titles.map((title, index) => [title, texts[index].replace(/\s+/g, " ")]));
}

test("a call's card is whole from its question to its entry, whatever order the calls end in", async (context) => {
  const { page, problems } = await openPage(context);
  await page.setViewportSize({ width: 390, height: 800 });
  const tools = [
    tool("refund", ({ cents }) => `Paid ${cents}`, { approval: true }),
    tool("fetch", () =>
      Promise.reject(new Error("fetch failed", { cause: new Error("No route to db.internal") })),
    ),
    tool("nap", (_, call) => call.sleep("settle", DAY), { replay: "safe" }),
    tool("pay", (_, call) => call.waitFor("paid/7"), { replay: "safe" }),
  ];
  const refunds = [100, 200, 300].map((cents) => ({ name: "refund", args: { cents } }));
  const script = [{ toolCalls: [...refunds, { name: "fetch" }] }, calls("nap", "pay")];
  const start = gate();
  const onOpen = (harness) =>
    harness.hooks.on("before_tool", ({ args }) => (args.cents === 150 ? start : undefined));
  const { server, client, host } = await served(script, { agent: { tools }, onOpen });
  await client.send("s", "Go");
  const [first, second, third] = (await waiting(client, "s")).map(({ invocationId }) => invocationId);
  await page.goto(linkTo(server, { session: "s" }));

  const cards = page.locator("article.tool");
  await cards.nth(1).locator("summary", { hasText: '"cents": 200' }).press("Enter");
  await host.approve("s", second, { by: "ann", args: { cents: 150 } });
  await cards.nth(1).getByText("decided, and yet to start").waitFor();
  start.resolve();
  await host.deny("s", third, { by: "bob", reason: "Too much" });
  const areWhole = async () => {
    await cards.nth(1).locator("dd", { hasText: "Paid 150" }).waitFor();
    await cards.nth(1).getByText("Edited and approved by ann").waitFor();
    expect(await fieldsOf(cards.nth(1))).toMatchObject({
      "Model wrote": '{ "cents": 200 }',
      "Edited to": '{ "cents": 150 }',
    });
    await cards.nth(2).getByText("Denied by bob").waitFor();
    expect(await fieldsOf(cards.nth(2))).toMatchObject({
      Arguments: '{ "cents": 300 }',
      Decided: expect.stringContaining("Too much"),
    });
    expect(await fieldsOf(cards.nth(3))).toMatchObject({ "Caused by": "No route to db.internal" });
  };
  await areWhole();
  await cards.first().getByText("undecided").waitFor();

  await host.approve("s", first, { by: "cy" });
  await cards.first().getByText("Approved by cy").waitFor();
  await card(page, "nap")
    .getByText(/sleeps until .*\d/)
    .waitFor();
  await card(page, "pay").getByText("awaits a signal · paid/7").waitFor();
  await areWhole();
  expect(await cards.nth(1).locator("summary:focus").count()).toBe(1);
  const overflow = (element) => element.scrollWidth - element.clientWidth;
  expect(await page.getByLabel("Conversation").evaluate(overflow)).toBe(0);
  expect(problems).toEqual([]);
});

test("earlier entries come in above the reader, and a link leads to a call however old it is", async (context) => {
  const { page, problems } = await openPage(context);
  const repo = await memoryRepo();
  const callIds = [];
  for (const order of ["far", "near"]) {
    const session = await (order === "far" ? repo.create({ id: "s" }) : repo.open("s"));
    const models = scriptedModels([{ toolCalls: [{ name: "look", args: { order } }] }, "Seen"]);
    const { harness } = await AgentHarness.create({ session, models, tools: [tool("look", () => "Found")] });
    const { tipId } = (await harness.prompt("Look")).value;
    callIds.push((await session.getEntry(tipId)).parentId);
    await harness.close();
    const ids = Array.from({ length: 400 }, () => newEntryId(1));
    const entries = ids.map((id, index) => {
      const message = { role: "user", content: `${order} ${index}`, timestamp: 1 };
      return write.entry({ id, parentId: ids[index - 1] ?? tipId, timestamp: 1, type: "message", message });
    });
    const writer = await repo.open("s");
    await writer.commit([...entries, write.set(laneHead("main"), { tipId: ids.at(-1) })]);
    await writer.close();
  }
  const { server, host, client } = await served(() => "Hello", { repo });
  await page.goto(linkTo(server, { session: "s" }));
  const row = (text) => page.getByText(text, { exact: true });
  const top = async () => (await row("near 280").boundingBox()).y;

  await button(page, "Show earlier entries").scrollIntoViewIfNeeded();
  const before = await top();
  await (await host.send("s", "Meanwhile")).value.answer();
  await row("Hello").waitFor();
  expect(Math.abs((await top()) - before)).toBeLessThan(2);
  await button(page, "Show earlier entries").click();
  await row("near 160").waitFor();
  expect(Math.abs((await top()) - before)).toBeLessThan(2);

  const { entries } = await client.entries("s", { limit: 300 });
  await client.redact("s", entries.find(({ message }) => message.content === "near 160").id);
  await page.getByText(/Redacted at .*\d/).waitFor();
  expect(await row("near 160").count()).toBe(0);

  const marked = page.locator("article.tool[aria-current]");
  for (const [call, order, isLive] of [
    [callIds[0], "far", false],
    [callIds[1], "near", true],
  ]) {
    await page.goto(`${server.url}/#session=s&call=${call}`);
    await marked.locator("summary:focus", { hasText: order }).waitFor();
    expect((await fieldsOf(marked)).Arguments).toBe(`{ "order": "${order}" }`);
    const { y } = await marked.boundingBox();
    expect([y > 80 && y < 600, await row("Hello").count()]).toEqual([true, isLive ? 1 : 0]);
  }
  await page.goto(`${server.url}/#session=s&call=nothing`);
  await page.getByText("This cannot be shown").waitFor();
  await page.getByRole("link", { name: "Back to the live lane" }).click();
  await row("Hello").waitFor();
  expect(problems).toEqual([]);
});

test("a retry, a stop and a failure each say so, and a long answer stays open until it is redacted", async (context) => {
  const { page, problems } = await openPage(context);
  const end = gate();
  const script = [
    { error: { message: "The key was revoked." } },
    { text: paced("Secret ".repeat(2000), "The end.", end) },
    { error: { message: "Slow down", status: 429, retryable: true } },
  ];
  const retry = { baseDelayMs: DAY / 24, maxDelayMs: DAY / 24 };
  const { server, client } = await served(script, { agent: { retry } });
  await client.send("s", "Go");
  await page.goto(linkTo(server, { session: "s" }));
  const badge = (hasText) => page.locator("main header .badge", { hasText }).waitFor();
  await badge("failed");
  const failure = page.locator(".notice", { hasText: "The last run failed" });
  expect(await failure.textContent()).toContain("The key was revoked.");
  const refusal = { status: 403, json: { error: { name: "Forbidden", message: "Not for you." } } };
  await page.route("**/continue", (route) => route.fulfill(refusal), { times: 1 });
  await button(page, "Retry").click();
  await failure.getByRole("alert").getByText("Not for you.").waitFor();
  await button(page, "Retry").click();

  await page.locator(".streaming", { hasText: "The end." }).waitFor();
  end.resolve();
  await badge("idle");
  expect(await page.locator(".assistant.stop .text").textContent()).toMatch(/The end\.$/);

  await client.redact("s", (await until(client, "s", idle)).tipId);
  await page.getByText(/Redacted at .*\d/).waitFor();
  expect(await page.locator("main").textContent()).not.toContain("Secret");

  await client.send("s", "Again");
  await badge(/retrying at .*\d/);
  await button(page, "Stop").click();
  await badge("stopped");
  await page.getByText(/The run was stopped at .*\d/).waitFor();
  expect(problems).toEqual([]);
});

test("an open timeline, tree or past branch forgets what is redacted", async (context) => {
  const { page } = await openPage(context);
  const { server, host } = await served(() => "Noted");
  for (const view of ["timeline", "branches", undefined]) {
    const session = view ?? "past";
    const sent = (await host.send(session, "My secret")).value;
    await sent.answer();
    await page.goto(linkTo(server, { session, ...(view ? { view } : { tip: sent.entryId }) }));
    await page.getByText("My secret").waitFor();
    await host.redact(session, sent.entryId);
    await page
      .locator("main")
      .getByText(/redacted/i)
      .waitFor();
    expect(await page.content()).not.toContain("My secret");
  }
});

test("it marks a fallback's responses and requests, and no others", async (context) => {
  const { page } = await openPage(context);
  const spare = { ...scriptedModels([]).defaultModel, id: "spare" };
  const down = { error: { message: "Overloaded", status: 503, retryable: true } };
  const { server, host } = await served(["First", down, "Second", "Third"], { agent: { fallback: [spare] } });
  for (const text of ["One", "Two", "Three"]) await (await host.send("s", text)).value.answer();
  await page.goto(linkTo(server, { session: "s" }));
  await page.getByText("Third").waitFor();
  const flagged = page.locator(".assistant", { has: page.getByText("fallback", { exact: true }) });
  expect(await flagged.locator(".text").allTextContents()).toEqual(["Second", "Third"]);

  await page.getByRole("link", { name: "Timeline" }).press("Enter");
  await page
    .getByRole("navigation", { name: "Runs", includeHidden: true })
    .locator("a")
    .nth(2)
    .waitFor({ state: "attached" });
  await page.locator("summary", { hasText: "Run" }).focus();
  for (const key of ["ArrowDown", "ArrowDown", "Enter"]) await page.keyboard.press(key);
  await page.getByRole("heading", { name: "Two" }).waitFor();
  expect(await page.getByRole("list", { name: "Steps" }).getByRole("listitem").allTextContents()).toEqual([
    expect.stringMatching(/^Request model.*Overloaded$/),
    expect.stringMatching(/^Fallback spare.*In place of scripted\/model$/),
  ]);
});

test("Branches opens a branch that was left, with no composer, and leads back to the lane", async (context) => {
  const { page, problems } = await openPage(context);
  const { server, host } = await served(["Hello", "Red", "Blue"]);
  const ask = async (text, options) => (await host.send("s", text, options)).value.answer();
  const { tipId } = await ask("Hi");
  await ask("Left");
  await ask("Right", { at: tipId });
  await page.goto(linkTo(server, { session: "s", view: "branches" }));
  const texts = () => page.locator(".text").allTextContents();
  const hasComposer = () => page.getByLabel("Message", { exact: true }).isVisible();
  await page.getByRole("link", { name: /^Left/ }).press("Enter");
  await page.getByText("Red", { exact: true }).waitFor();
  expect([await texts(), await hasComposer()]).toEqual([["Hi", "Hello", "Left", "Red"], false]);
  await page.getByRole("link", { name: "Back to the live lane" }).press("Enter");
  await page.getByText("Blue", { exact: true }).waitFor();
  expect([await texts(), await hasComposer()]).toEqual([["Hi", "Hello", "Right", "Blue"], true]);
  expect(problems).toEqual([]);
});

test("a subagent's card follows its status, and leads to its lane and back", async (context) => {
  const { page, problems } = await openPage(context);
  const task = "Refund <b>order 7</b>";
  const script = [
    { toolCalls: [{ name: "clerk", args: { task } }] },
    calls("refund"),
    { error: { message: "No." } },
    "Sorry",
  ];
  const tools = [clerkWith(tool("refund", () => "Paid", { approval: true }))];
  const { server, client } = await served(script, { agent: { tools } });
  await client.send("s", "Go");
  const { invocationId } = (await waiting(client, "s")).find(({ kind }) => kind === "approval");
  await page.goto(linkTo(server, { session: "s" }));
  const clerk = card(page, "clerk");
  await clerk.locator(".badge", { hasText: "waiting" }).waitFor();
  expect(await page.locator("article.tool").count()).toBe(1);
  await client.approve("s", invocationId);
  await clerk.locator(".badge", { hasText: "failed" }).waitFor();

  await clerk.getByRole("link", { name: task }).press("Enter");
  await page.getByText("The last run failed").waitFor();
  await page.getByRole("link", { name: "Back to its call" }).waitFor();
  expect(await button(page, "Retry").count()).toBe(0);
  await page.getByRole("link", { name: "Back to its call" }).click();
  await page.locator("article.tool[aria-current]", { hasText: task }).waitFor();
  expect(problems).toEqual([]);
});

test("the lane menu says how each lane's last run ended", async (context) => {
  const { page } = await openPage(context);
  const refused = { error: { message: "No." } };
  const script = [{ toolCalls: [{ name: "clerk", args: { task: "Look" } }] }, "Seen", refused, refused];
  const { server, host, client } = await served(script, {
    agent: { tools: [clerkWith(tool("refund", () => ""))] },
  });
  await (await host.send("s", "Go")).value.answer();
  await page.goto(linkTo(server, { session: "s" }));
  const badges = () => page.locator(".menu .badge").allTextContents();
  await expect.poll(badges).toEqual(["failed", "completed"]);
  await host.send("s", "Again", { lane: (await client.session("s")).lanes[1].name });
  await expect.poll(badges, { timeout: 20_000 }).toEqual(["failed", "failed"]);
});

test("a subagent that waits to try again says when, wherever it is named, and never by its id", async (context) => {
  const { page, problems } = await openPage(context);
  await page.setViewportSize({ width: 390, height: 800 });
  const session = "customers/okafor/ticket-42";
  const script = [
    { toolCalls: [{ name: "clerk", args: { task: "Refund 7" } }] },
    { error: { message: "Slow down", retryable: true, retryAfter: { delayMs: 3_600_000 } } },
  ];
  const { server, client } = await served(script, {
    agent: { tools: [clerkWith(tool("refund", () => ""))] },
  });
  await client.send(session, "Go");
  await page.goto(linkTo(server, { session }));
  const isRetrying = (selector) =>
    page
      .locator(selector)
      .getByText(/retrying at .*\d/)
      .waitFor();
  for (const selector of [".session-header > .title", "article.tool"]) await isRetrying(selector);
  const { width } = await page.getByRole("heading", { name: session }).boundingBox();
  expect(width).toBeGreaterThan(200);
  const notice = page.locator(".notice", { hasText: "Waiting to try again" });
  expect(await notice.textContent()).toMatch(/clerk: Refund 7.*Attempt 2 of \d+ is due in/);
  expect(await page.locator("main").textContent()).not.toMatch(/unfinished|[\da-f-]{36}/);

  await notice.getByRole("link").press("Enter");
  await isRetrying(".subagent-banner");
  expect(await page.locator(".user .who").allTextContents()).toEqual(["Task"]);
  await page.locator("summary", { hasText: "Lane" }).click();
  await page.getByRole("link", { name: /^main retrying at/ }).click();
  await page.locator("article.tool").waitFor();
  await page.getByRole("link", { name: "Timeline" }).click();
  for (const selector of [".timeline > .title", ".span .child"]) await isRetrying(selector);
  expect(problems).toEqual([]);
});
