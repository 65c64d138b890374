import { text } from "node:stream/consumers";
import { AgentHarness, newEntryId, subagent, write } from "keelson";
import { laneHead } from "keelson/core";
import { standIn } from "keelson/hosting";
import { scriptedModels } from "keelson/testing";
import { expect, test } from "vitest";
import { storeLargeRun } from "../../../scripts/faults/large-run.mjs";
import { calls, DAY, external, gate, linkTo, openPage, served, tool, until, waiting } from "./support.ts";

const MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>';
const click = (page, name) => page.getByRole("button", { name, exact: true }).click();

test("it asks for the token, starts a session, denies and stops, and shows all text as text", async (context) => {
  const { page, problems } = await openPage(context);
  const go = gate();
  const slow = tool("slow", (_, call) => {
    call.update(`Halfway ${MARKUP}`);
    return go.then(() => MARKUP);
  });
  const gated = tool("gated", () => "ran", { approval: true });
  const script = [
    { text: MARKUP, ...calls("slow") },
    { toolCalls: [{ name: "gated", args: { note: MARKUP, to: "a\u202eb" } }] },
    { text: "On and on", hang: true },
  ];
  const { server } = await served(script, { agent: { tools: [slow, gated] } });

  await page.goto(server.url);
  await page.getByLabel("Token").fill(server.token);
  await click(page, "Open");
  await click(page, "New session");
  await page.getByLabel("Message").fill(MARKUP);
  await page.keyboard.press("Enter");
  await page.getByText(`Halfway ${MARKUP}`).waitFor();
  go.resolve();
  await page.locator(".notice", { hasText: "a\\u202eb" }).waitFor();
  await page.getByLabel("Reason").fill("not today");
  await click(page, "Deny");
  await page.getByText("denied: not today").waitFor();
  await page.getByText("On and on").waitFor();
  await click(page, "Stop");
  await page.getByText("Stopped", { exact: true }).waitFor();
  expect(await page.locator(".text").allTextContents()).toEqual([MARKUP, MARKUP, "On and on"]);

  for (const view of ["Timeline", "Branches"]) {
    expect(await page.locator("main img, main b").count()).toBe(0);
    await page.getByRole("link", { name: view }).click();
    await page.locator(`.${view.toLowerCase()} .name`, { hasText: MARKUP }).waitFor();
  }
  expect(await page.locator("main img, main b").count()).toBe(0);
  expect(problems).toEqual([]);
});

test("it offers a file to save under its name, whatever its type", async (context) => {
  const { page, problems } = await openPage(context);
  const models = scriptedModels(["Read"], { model: { takesFiles: true } });
  const { server, client } = await served([], { agent: { models } });
  await client.send("s", [
    { type: "file", data: btoa(MARKUP), mimeType: "text/html", filename: "<b>a</b>\u202e.html" },
  ]);
  await page.goto(linkTo(server, { session: "s" }));
  const link = page.getByRole("link", { name: "<b>a</b>.html" });
  const [download] = await Promise.all([page.waitForEvent("download"), link.click()]);
  expect(await text(await download.createReadStream())).toBe(MARKUP);
  expect([await page.locator("main img, main b").count(), problems]).toEqual([0, []]);
});

test("it says whose each message is, in the history and in the queue", async (context) => {
  const { page } = await openPage(context);
  const { server, host } = await served([{ text: "On and on", hang: true }]);
  await host.send("s", "Go", { actor: "ann" });
  await host.send("s", "Me too", { actor: MARKUP });
  await page.goto(linkTo(server, { session: "s" }));
  await page.locator(".user:not(.queued) .note", { hasText: "as ann" }).waitFor();
  expect(await page.locator(".queued .note").textContent()).toContain(`as ${MARKUP}`);
  await host.abort("s");
});

test("it says what a blocked lane lacks", async (context) => {
  const { page } = await openPage(context);
  const { server, repo, client } = await served();
  const tools = [tool("refund", () => "ok", { approval: true })];
  const models = scriptedModels([calls("refund")]);
  const { harness } = await AgentHarness.create({ session: await repo.create({ id: "s" }), models, tools });
  const { approvals } = (await harness.prompt("Go")).value;
  await harness.close();
  await client.approve("s", approvals[0].invocationId);
  await page.goto(linkTo(server, { session: "s" }));
  expect(await page.locator(".notice", { hasText: "Blocked" }).textContent()).toContain("the tool refund");
  await page.locator(".sidebar .badge", { hasText: "blocked" }).waitFor();
  expect(page.url()).not.toContain(server.token);
});

test("of 10,000 entries it draws the last page, and earlier ones on request", async (context) => {
  const { page } = await openPage(context);
  const { server, repo } = await served();
  const ids = Array.from({ length: 10_000 }, () => newEntryId(1));
  const entries = ids.map((id, index) => {
    const message = { role: "user", content: `${index}`, timestamp: 1 };
    return write.entry({ id, parentId: ids[index - 1] ?? null, timestamp: 1, type: "message", message });
  });
  const session = await repo.create({ id: "s" });
  await session.commit([...entries, write.set(laneHead("main"), { tipId: ids.at(-1) })]);
  await session.close();
  await page.goto(linkTo(server, { session: "s" }));
  await click(page, "Show earlier entries");
  await page.getByText("9760", { exact: true }).waitFor();
  expect(await page.locator(".text").allTextContents()).toEqual(
    Array.from({ length: 240 }, (_, index) => `${9760 + index}`),
  );
});

test("it fetches large details on request, and pages on after a page that was cut by bytes", async (context) => {
  const { page } = await openPage(context);
  const { server, repo, client } = await served();
  await storeLargeRun(repo, "s", { count: 5, bytes: 3e6, kinds: ["details"] });
  await page.goto(linkTo(server, { session: "s" }));
  await page.locator(".tool summary").nth(2).click();
  await click(page, "Load 3.0 MB");
  await page.getByText('"filler": "2AAA').waitFor();

  const [{ tipId }] = (await client.tree("s")).branches;
  await page.goto(linkTo(server, { session: "s", tip: tipId }));
  await page.getByRole("button", { name: "Show earlier entries" }).waitFor();
  expect(await page.locator(".tool").count()).toBe(3);
  await click(page, "Show earlier entries");
  await page.getByText("Fetch them all").waitFor();
  expect(await page.locator(".tool").count()).toBe(5);
});

test("it says what a run waits for, and signals, resolves, edits and cancels", async (context) => {
  const { page, problems } = await openPage(context);
  const tools = [
    tool("nap", (_, call) => call.sleep(MARKUP, DAY), { replay: "safe" }),
    tool("pay", (_, call) => call.waitFor("paid", { timeoutMs: DAY }), { replay: "safe" }),
    external("ask"),
    tool("refund", ({ cents }) => `Paid ${cents}`, { approval: true }),
  ];
  const { server, client } = await served([calls("pay", "ask", "refund", "nap")], { agent: { tools } });
  await client.send("s", "Go");
  await client.send("s", MARKUP, { notBefore: Date.now() + DAY });
  await client.schedule("s", "yearly", { cron: "0 0 1 1 *", message: "Report" });
  await page.goto(linkTo(server, { session: "s" }));
  const notice = (hasText) => page.locator(".notice", { hasText });
  expect(await notice("A tool is sleeping").textContent()).toMatch(/<b>bold<\/b>" ends at .*\d/);
  expect(await notice('the signal "paid"').textContent()).toMatch(/The wait ends at .*\d/);
  expect(await page.locator("main img, main b").count()).toBe(0);

  await page.getByLabel("Value").fill("{cents");
  await click(page, "Signal");
  await page.getByText("That is not JSON").waitFor();
  await page.getByLabel("Value").fill("9007199254740993");
  await click(page, "Signal");
  await page.getByText("too large to keep all its digits").waitFor();
  await page.getByLabel("Value").fill('{ "cents": 5 }');
  await click(page, "Signal");
  await page.getByRole("textbox", { name: "Answer" }).fill("Red");
  await click(page, "Answer");
  await click(page, "Edit");
  await page.getByLabel("Arguments").fill('{ "cents": 7 }');
  await click(page, "Approve edited");
  for (const hasText of [MARKUP, 'Schedule "yearly" (0 0 1 1 *, UTC)'])
    await page.locator(".timers li", { hasText }).getByRole("button").click();

  const { transcript } = await until(client, "s", (lane) => !lane.timers && lane.transcript.length === 5);
  expect(transcript.slice(2).map(({ message }) => message.content.at(-1).text)).toEqual([
    '{"cents":5}',
    "Red",
    "Paid 7",
  ]);
  await page.locator(".transcript").getByText("edited and approved").waitFor();
  expect(await page.locator(".tool.waiting").last().textContent()).toContain("nap");
  expect(problems).toEqual([]);
});

test("it says why a call asks again after an edit that nobody could check", async (context) => {
  const { page } = await openPage(context);
  const parameters = { type: "object", properties: { cents: { type: "integer" } } };
  const agent = { tools: [tool("refund", () => "Paid", { approval: true, parameters })] };
  const { client, repo, close } = await served([calls("refund")], { agent });
  await client.send("s", "Go");
  const [{ invocationId }] = await waiting(client, "s");
  await close();
  const stand = await standIn(await repo.open("s"));
  await stand.approve(invocationId, { args: { cents: "many" } });
  await stand.close();
  const { server } = await served([], { agent, repo });
  await page.goto(linkTo(server, { session: "s" }));
  expect(await page.getByRole("alert").textContent()).toMatch(/last edit was refused.*cents/);
});

test("it leads to a background subagent, and shows its report as that subagent's", async (context) => {
  const { page } = await openPage(context);
  const scout = subagent({ name: "scout", description: "Looks", background: true, tools: [external("ask")] });
  const script = ({ messages, tools }) => {
    if (tools.some(({ name }) => name === "ask")) return messages.length === 1 ? calls("ask") : "Found";
    return messages.length === 1 ? { toolCalls: [{ name: "scout", args: { task: "Look" } }] } : "Fine";
  };
  const { server, client } = await served(script, { agent: { tools: [scout] } });
  await client.send("s", "Go");
  await page.goto(linkTo(server, { session: "s" }));
  await page.getByRole("link", { name: "scout" }).click();
  await page.getByRole("textbox", { name: "Answer" }).fill("Here");
  await click(page, "Answer");
  await page.getByText("Found", { exact: true }).waitFor();
  await page.goBack();
  expect(await page.locator(".row.user", { hasText: "Found" }).locator(".who").textContent()).toBe(
    "Subagent",
  );
});
