import { cpSync } from "node:fs";
import { join } from "node:path";
import { createHandler, serve } from "@keelson/server";
import { messageText, sqliteRepo } from "keelson";
import { fakeClock } from "keelson/testing";
import { expect, onTestFinished, test } from "vitest";
import { SAMPLES } from "../../../keelson/test/formats/sample.ts";
import { DAY, gate, openPage, served, tempDir, withMethods } from "../support.ts";

const MARKUP = "<img src=x onerror=alert(1)>";

/** A server on which a run fails if it is asked to, and its retry succeeds. */
async function shop(options) {
  const retried = [];
  const failed = new Set();
  const script = ({ messages }) => {
    const text = messageText(messages.findLast(({ role }) => role === "user"));
    if (failed.has(text)) retried.push(text.replace("fail ", ""));
    if (!text.startsWith("fail") || failed.has(text)) return "Done";
    failed.add(text);
    return { error: { message: `Bad key ${MARKUP}`, status: 401, retryable: false } };
  };
  const world = await served(script, options);
  const run = async (id, text, actor) =>
    (await world.host.send(id, `${text} ${id}`, { actor })).value.answer();
  return { ...world, run, retried };
}

const sessionsOn = (page) => page.locator(".run-table td:nth-child(2) > a").allInnerTexts();
const shows = (page, ids) => expect.poll(() => sessionsOn(page)).toEqual(ids);

test("an operator narrows the runs, reads why one failed, and retries it once", async (context) => {
  const { page, problems } = await openPage(context);
  const clock = fakeClock(Date.now() - 3 * DAY);
  const { server, run, retried } = await shop({ clock });
  await run("acme/old", "fail", "ann");
  await clock.advance(3 * DAY - 60_000);
  const crowd = Array.from({ length: 50 }, (_, count) => `crowd/${count}`);
  for (const id of [...crowd, "acme/1", "acme/2", "zeta/1"]) {
    await run(id, crowd.includes(id) ? "hi" : "fail", id === "zeta/1" ? MARKUP : "ann");
    await clock.advance(1);
  }

  await page.goto(`${server.url}/#token=${server.token}&view=runs`);
  await page.getByRole("link", { name: "Older runs" }).click();
  await shows(page, ["crowd/2", "crowd/1", "crowd/0", "acme/old"]);
  await page.getByLabel("Status").selectOption("Failed");
  await shows(page, ["zeta/1", "acme/2", "acme/1", "acme/old"]);
  await page.getByRole("link", { name: MARKUP }).click();
  await shows(page, ["zeta/1"]);
  await page.goBack();
  await page.getByLabel("Session starts with").fill("acme/");
  await page.getByRole("button", { name: "Refresh" }).click();
  await shows(page, ["acme/2", "acme/1", "acme/old"]);
  await page.getByLabel("Time", { exact: true }).selectOption("Between…");
  await shows(page, ["acme/2", "acme/1"]);
  await page.getByLabel("To (your time)").fill("2001-01-01T00:00");
  await page.getByRole("alert").getByText("From is after To").waitFor();
  await page.getByLabel("Time", { exact: true }).selectOption("Last hour");
  await page.setViewportSize({ width: 390, height: 800 });
  await page.getByLabel("Actor is").pressSequentially("an");
  await page.reload();
  await page.getByText("No run matches").waitFor();
  await page.getByLabel("Actor is").press("End");
  await page.keyboard.type("n\n");
  await shows(page, ["acme/2", "acme/1"]);
  expect(await page.getByLabel("Actor is").inputValue()).toBe("ann");

  const row = page.getByRole("row").filter({ hasText: "acme/1" });
  await row.getByText("provider_error").press("Enter");
  await row.getByText(`Bad key ${MARKUP}`).waitFor();
  expect(await page.locator(".page").evaluate((box) => box.scrollWidth - box.clientWidth)).toBe(0);
  await row.getByRole("button", { name: "Retry acme/1" }).dblclick();
  await row.getByRole("button", { name: "Retried acme/1" }).waitFor();

  // The customer writes again while the list still offers a retry.
  await run("acme/2", "hi", "ann");
  await page.getByRole("button", { name: "Retry acme/2" }).click();
  await page.getByRole("alert").getByText("Retry acme/2: The session has gone on").waitFor();
  await page.getByRole("button", { name: "Dismiss" }).click();
  await expect.poll(() => retried).toEqual(["acme/1"]);

  await row.getByRole("link", { name: "Timeline" }).click();
  await page.locator(".figures").waitFor();
  // It is the failed run's timeline, though its retry is newer.
  await page.locator("main").getByText(`Bad key ${MARKUP}`).first().waitFor();
  await page.goBack();
  await row.getByText("Session went on").waitFor();

  // What is half typed stays with its page, and does not filter the one that Back leads to.
  await page.goto(`${server.url}/#view=spend`);
  await page.getByLabel("Period").waitFor();
  await page.getByLabel("Actor is").pressSequentially("bob");
  await page.goBack();
  await row.getByText("Session went on").waitFor();
  await page.goForward();
  await page.getByText("Nothing was spent").waitFor();
  expect(await page.getByLabel("Actor is").inputValue()).toBe("bob");
  expect(problems).toEqual([]);
});

test("retrying all covers what was counted and no more, can be stopped, and names each refusal", async (context) => {
  const { page, problems } = await openPage(context);
  const started = [];
  let held = gate();
  const wrap = (host) =>
    withMethods(host, {
      async execute(id, ...rest) {
        started.push(id);
        await held;
        if (id === "acme/7")
          throw Object.assign(new Error("Another process has it."), { name: "SessionInUse" });
        return host.execute(id, ...rest);
      },
    });
  const { server, run, retried } = await shop({ wrap });
  const ids = Array.from({ length: 60 }, (_, count) => `acme/${count}`);
  for (const id of [...ids, "acme/gone-on", "zeta/1"]) await run(id, "fail");
  await run("acme/gone-on", "hi");

  await page.goto(`${server.url}/#token=${server.token}&view=runs&prefix=acme/`);
  const retryAll = page.getByRole("button", { name: "Retry all failed" });
  await retryAll.waitFor();
  await run("acme/late", "fail");
  await retryAll.click();
  const dialog = page.getByRole("dialog");
  await dialog.getByText("60 runs in 60 sessions").waitFor();
  await dialog.getByText("1 is left out").waitFor();
  await page.keyboard.press("Escape");
  await dialog.waitFor({ state: "detached" });
  expect(started).toEqual([]);

  await retryAll.click();
  await dialog.getByRole("button", { name: "Retry 60 runs" }).click();
  await expect.poll(() => started.length).toBe(4);
  await dialog.getByText("0 retried, 60 to go").waitFor();
  const asked = page.waitForEvent("dialog");
  await page.evaluate(() => void setTimeout(() => location.reload()));
  await (await asked).dismiss();
  await page.keyboard.press("Escape");
  await dialog.getByRole("button", { name: "Stopping" }).waitFor();
  expect(await dialog.getByRole("button", { name: "Close" }).isEnabled()).toBe(true);
  held.resolve();
  await dialog.getByText("Stopped. 4 retried, 56 not tried.").waitFor();
  expect(started).toHaveLength(4);
  await dialog.getByRole("button", { name: "Close" }).click();

  await retryAll.click();
  const confirm = dialog.getByRole("button", { name: "Retry 56 runs" });
  await confirm.waitFor();
  await run("acme/3", "hi");
  await confirm.click();
  await dialog.getByText("Done. 54 retried, 1 skipped, 1 refused.").waitFor();
  expect(await dialog.getByLabel("Refused").innerText()).toBe("acme/7 Another process has it.");
  expect(await dialog.getByLabel("Skipped").innerText()).toMatch(/^acme\/3 The session has gone on/);
  const expected = ids.filter((id) => id !== "acme/3" && id !== "acme/7");
  await expect.poll(() => retried.toSorted()).toEqual(expected.sort());
  await dialog.getByRole("button", { name: "Close" }).click();
  await page.getByText("Refresh for newer runs").waitFor();

  // A refusal that comes after its page was left is still told.
  held = gate();
  await retryAll.click();
  await dialog.getByRole("button", { name: "Retry 1 run" }).click();
  await dialog.getByText("1 to go").waitFor();
  await page.goto(`${server.url}/#view=spend`);
  await dialog.waitFor({ state: "detached" });
  held.resolve();
  await page.getByRole("alert").getByText("Stopped. 0 retried, 1 refused. Another process has it.").waitFor();
  expect(problems).toEqual([]);
});

test("both pages say when a right is missing, the server has gone, or the store needs migrating", async (context) => {
  const { page, problems } = await openPage(context);
  const { server, host, repo, run, retried } = await shop();
  for (const id of ["acme/1", "acme/2", "zeta/1"]) await run(id, "fail");
  let grant = { prefix: "acme/" };
  const handler = createHandler({ host, authorize: () => grant });
  await page.route(`${server.url}/api/**`, async (route) => {
    if (!grant) return route.abort();
    const asked = route.request();
    const init = { method: asked.method(), headers: asked.headers(), body: asked.postData() };
    const response = await handler(new Request(asked.url(), init));
    await route.fulfill({ status: response.status, json: await response.json() });
  });
  const visit = ({ url, token }, view) => page.goto(`${url}/#token=${token}&view=${view}`);
  const alert = (text) => page.getByRole("main").getByRole("alert").getByText(text).waitFor();

  await visit(server, "runs");
  await shows(page, ["acme/2", "acme/1"]);
  await page.getByRole("button", { name: "Retry acme/1" }).click();
  await page.getByRole("alert").getByText("needs mayOperate").waitFor();
  await page.getByRole("button", { name: "Retry all failed" }).click();
  const confirm = page.getByRole("button", { name: "Retry 2 runs" });
  await confirm.waitFor();
  grant = undefined;
  await confirm.click();
  await page.getByLabel("Refused").getByText("may or may not have begun").first().waitFor();
  expect(retried).toEqual([]);

  grant = { prefix: "acme/" };
  await page.goto(`${server.url}/#view=spend`);
  await alert("needs mayOperate");
  grant = true;
  await page.goto(`${server.url}/#view=runs`);
  await alert("You may not ask for runs here");

  const path = join(tempDir(), "store.db");
  cpSync(join(SAMPLES, "0.1.0/store.db"), path);
  const old = await sqliteRepo(path);
  const [readOnly, unmigrated] = [await serve({ repo }), await serve({ repo: old })];
  onTestFinished(async () => {
    await Promise.all([readOnly.close(), unmigrated.close()]);
    await old.close();
  });
  await visit(readOnly, "runs");
  await shows(page, ["zeta/1", "acme/2", "acme/1"]);
  await page.getByText("read-only").waitFor();
  expect(await page.getByRole("button", { name: "Retry" }).count()).toBe(0);
  await visit(unmigrated, "runs");
  await alert("run keelson migrate");
  await page.goto(`${unmigrated.url}/#view=spend`);
  await page.getByLabel("Period").waitFor();
  await alert("run keelson migrate");
  expect(problems).toEqual([]);
});
