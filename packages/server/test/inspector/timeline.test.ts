import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { sqliteRepo, subagent } from "keelson";
import { fakeClock, scriptedModels } from "keelson/testing";
import { expect, onTestFinished, test } from "vitest";
import { calls, clerkWith, DAY, idle, openPage, served, tempDir, tool, until, waiting } from "../support.ts";

const stepsOn = (page) => page.getByRole("list", { name: "Steps" }).getByRole("listitem");
const figure = (page, title) =>
  page.locator(".figures > div", { hasText: title }).locator("dd").textContent();

test("after a SIGKILL, a `never` tool's outcome is unknown, a `safe` one is replayed, and the downtime is neither's", async (context) => {
  const { page, problems } = await openPage(context);
  const path = join(tempDir(), "store.db");
  const script = join(import.meta.dirname, "killed-host.mjs");
  const child = spawn(process.execPath, [script, path], { stdio: ["pipe", "pipe", "inherit"] });
  onTestFinished(() => void child.kill("SIGKILL"));
  await once(child.stdout, "data");
  child.kill("SIGKILL");
  expect(await once(child, "exit")).toEqual([null, "SIGKILL"]);

  const clock = fakeClock(Date.now() + 3 * DAY);
  const tools = [
    tool("charge", () => expect.unreachable("It must not run again.")),
    tool("look", () => clock.advance(2000).then(() => "Seen"), { replay: "safe" }),
  ];
  const { server, client } = await served(["Done"], {
    repo: await sqliteRepo(path),
    agent: { tools },
    clock,
  });
  await until(client, "s", idle);
  await page.goto(`${server.url}/#token=${server.token}&session=s&view=timeline`);
  const steps = stepsOn(page);
  await steps.first().waitFor();
  expect(await steps.allTextContents()).toEqual([
    expect.stringMatching(/^Request/),
    expect.stringMatching(/^Tool chargeunknownOutcome unknown\. .* not run again/),
    expect.stringMatching(/^Tool lookunknownCut off when its process stopped$/),
    expect.stringMatching(/^Downtime 3 d 0 hIts process stopped/),
    expect.stringMatching(/^Replay look2\.0 sRun again/),
    expect.stringMatching(/^Request/),
  ]);
  expect([await figure(page, "Downtime"), await figure(page, "Tools")]).toEqual(["3 d 0 h", "2"]);
  expect(await figure(page, "Working")).toMatch(/^[\d.]+ s$/);
  // Two seconds of work keep more room than three days of nothing.
  const widthOf = async (index) => (await steps.nth(index).locator(".mark").boundingBox()).width;
  expect(await widthOf(4)).toBeGreaterThan(await widthOf(3));
  await steps.getByRole("link", { name: "charge" }).click();
  await page.locator("article.tool[aria-current] summary", { hasText: "outcome unknown" }).waitFor();
  expect(problems).toEqual([]);
});

test("a cost that leaves out tokens has a plus, and a free model's has none", async (context) => {
  const { page } = await openPage(context);
  const modelAt = (id, cost) => ({ ...scriptedModels([]).defaultModel, id, cost });
  const helper = (name, model) => subagent({ name, description: name, systemPrompt: "Help.", model });
  const tools = [
    helper("local", modelAt("local", undefined)),
    helper("free", modelAt("free", { input: 0, output: 0 })),
  ];
  const paid = { input: 10, cost: { total: 2 } };
  const ask = (name) => ({ toolCalls: [{ name, args: { task: `Ask ${name}` } }], usage: paid });
  const script = [ask("local"), "Yes", ask("free"), "No", { text: "Done", usage: paid }];
  const { server, host } = await served(script, { agent: { tools } });
  await (await host.send("s", "Go")).value.answer();
  const costs = () => stepsOn(page).locator(".cost").allTextContents();

  await page.goto(`${server.url}/#token=${server.token}&session=s`);
  await expect
    .poll(() => page.locator(".delegated .note").allTextContents())
    .toEqual(["subagent · no price", "subagent"]);
  for (const [task, row, whole] of [
    ["Ask local", "no price", "no price"],
    ["Ask free", "", "$0"],
  ]) {
    await page.goto(`${server.url}/#session=s&view=timeline`);
    await expect.poll(costs).toEqual(["$2.00", "no price", "$2.00", "", "$2.00"]);
    expect(await figure(page, "Cost")).toBe("$6.00+");
    await page.getByRole("link", { name: task }).click();
    await expect.poll(costs).toEqual([row]);
    expect(await figure(page, "Cost")).toBe(whole);
  }
});

test("on a phone and by keyboard, a subagent is found by its task, and links lead both ways", async (context) => {
  const { page, problems } = await openPage(context);
  await page.setViewportSize({ width: 390, height: 800 });
  const task = `Refund <b>order</b> 7 for ${"a-very-long-name-".repeat(6)}`;
  const reply = ({ systemPrompt, messages }) => {
    if (messages.length > 1) return "Done";
    return systemPrompt === "Refund." ? calls("refund") : { toolCalls: [{ name: "clerk", args: { task } }] };
  };
  const tools = [clerkWith(tool("refund", () => "Refunded", { approval: true }))];
  const { server, client } = await served(reply, { agent: { tools } });
  await client.send("s", "Please refund");
  const [{ invocationId: call, lane }, approval] = await waiting(client, "s");
  const fitsScreen = async () => {
    const overflowing = await page
      .locator("html, main, .timeline, .span, .menu[open] nav")
      .evaluateAll((all) =>
        all
          .filter((each) => {
            const { left, right } = each.getBoundingClientRect();
            return left < 0 || right > 390 || each.scrollWidth > each.clientWidth;
          })
          .map((each) => each.className || each.tagName),
      );
    expect(overflowing).toEqual([]);
  };
  const focused = () => page.locator(":focus").textContent();

  await page.goto(`${server.url}/#token=${server.token}&session=s&view=timeline`);
  await stepsOn(page).getByText("Its subagent waits").waitFor();
  expect((await stepsOn(page).first().locator(".track").boundingBox()).width).toBeGreaterThan(300);
  await fitsScreen();

  await page.locator("summary", { hasText: "Lane" }).focus();
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Escape");
  expect(await page.getByRole("navigation", { name: "Lanes" }).isVisible()).toBe(false);
  for (const key of ["Enter", "ArrowDown", "ArrowDown"]) await page.keyboard.press(key);
  expect(await focused()).toBe(`clerk: ${task}waiting`);
  await fitsScreen();
  await page.keyboard.press("Enter");
  const banner = page.getByRole("complementary", { name: "Subagent" });
  await banner.getByText(task).waitFor();
  await expect.poll(focused).toBe(`Lane clerk: ${task}`);

  await stepsOn(page).getByText("Still waiting").waitFor();
  await client.approve("s", approval.invocationId, { by: "Ann" });
  await stepsOn(page)
    .getByText(/^Approved/)
    .waitFor();
  await banner.getByText("completed").waitFor();
  await fitsScreen();

  const route = () => Object.fromEntries(new URLSearchParams(new URL(page.url()).hash.slice(1)));
  await banner.getByRole("link", { name: "Back to its call" }).press("Enter");
  await page.locator("article.tool", { hasText: "clerk" }).waitFor();
  expect(route()).toEqual({ session: "s", lane: "main", call });
  await page.getByRole("link", { name: "Timeline" }).press("Enter");
  await stepsOn(page).getByRole("link", { name: task }).press("Enter");
  await banner.waitFor();
  expect(route()).toEqual({ session: "s", lane, view: "timeline", run: call });
  expect(problems).toEqual([]);
});
