import { once } from "node:events";
import { serve as listen } from "@hono/node-server";
import { createHandler, serve, Unauthorized } from "@keelson/server";
import { Hono } from "hono";
import { fakeClock } from "keelson/testing";
import { expect, onTestFinished, test } from "vitest";
import { clerkWith, DAY, external, gate, openPage, served, tool, waiting } from "../support.ts";

const MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>';
const parameters = { type: "object", properties: { cents: { type: "integer" } } };

/** A desk whose sessions each make the calls that they are started with, and a page that is open on it. */
async function desk(context, sessions, { route = {}, name, clock } = {}) {
  const paid = [];
  const refund = tool("refund", ({ cents }) => `Paid ${paid.push(cents)}`, {
    approval: true,
    approvalTimeoutMs: DAY,
    parameters,
  });
  const tools = [refund, external("ask", { external: "client" }), clerkWith(refund)];
  const script = ({ messages }) =>
    messages.length > 1
      ? "Done"
      : { toolCalls: JSON.parse(messages[0].content[0].text ?? messages[0].content) };
  const world = await served(script, { agent: { tools }, clock });
  const start = async (id, toolCalls) => {
    await world.host.send(id, JSON.stringify(toolCalls), { actor: `${id}@mail` });
    return waiting(world.client, id);
  };
  const waits = {};
  for (const [id, toolCalls] of Object.entries(sessions)) waits[id] = await start(id, toolCalls);
  const { page, problems } = await openPage(context, { name });
  await page.goto(`${world.server.url}/#${new URLSearchParams({ token: world.server.token, ...route })}`);
  const card = (hasText) => page.locator(".question", { hasText });
  const results = async (id) =>
    (await world.client.entries(id)).entries.filter(({ message }) => message.role === "toolResult").reverse();
  return { ...world, page, problems, paid, waits, start, card, results };
}

const refundOf = (cents, more) => ({ name: "refund", args: { cents, ...more } });
const ask = (question) => ({ name: "ask", args: { question } });
const button = (within, name) => within.getByRole("button", { name, exact: true });
const ready = (locator) => locator.click({ trial: true });

/** Holds the page's next such command on its way, until `release`. */
async function holdBack(page, command) {
  const [arrived, released] = [gate(), gate()];
  const hold = async (route) => {
    arrived.resolve();
    await released;
    await route.continue();
  };
  await page.route(`**/${command}`, hold, { times: 1 });
  return { arrived, release: () => released.resolve() };
}

test("a double click on the lower of two approvals runs that one, in a session and in the list", async (context) => {
  const sessions = {
    s: [refundOf(111), refundOf(222)],
    t: [refundOf(333), refundOf(444)],
    u: [refundOf(555)],
  };
  const { page, client, paid, card, start } = await desk(context, sessions, { route: { session: "s" } });
  const clickTwice = async (cents) => {
    const approve = button(card(`"cents": ${cents}`), "Approve");
    await ready(approve);
    const { x, y, width, height } = await approve.boundingBox();
    // As two single clicks, which the browser does not mark as a double.
    await page.mouse.click(x + width / 2, y + height / 2);
    await page.waitForTimeout(150);
    await page.mouse.click(x + width / 2, y + height / 2);
    await card(`"cents": ${cents}`).getByText("Approved by Ann").waitFor();
  };
  const places = () =>
    page.locator(".question").evaluateAll((cards) => cards.map((each) => each.getBoundingClientRect().top));
  await clickTwice(222);
  await page.setViewportSize({ width: 1280, height: 1200 });
  await page.getByRole("navigation", { name: "Pages" }).getByText("Waiting").click();
  await card('"cents": 555').waitFor();
  const before = await places();
  await clickTwice(444);
  const [first] = (await client.waits()).waits;
  await client.deny("s", first.invocationId, { by: "Bob" });
  await start("v", [refundOf(666)]);
  await card('"cents": 111').getByText("Denied by Bob").waitFor();
  await card('"cents": 666').waitFor();
  expect((await places()).slice(0, 4)).toEqual(before);
  await expect.poll(() => paid).toEqual([222, 444]);
  expect((await client.waits()).waits.map(({ args }) => args.cents)).toEqual([333, 555, 666]);

  // The cards slide up as a click is on its way. Both happen in the page, so that no delay can come between them.
  const aimedAt = button(card('"cents": 333'), "Approve");
  await ready(aimedAt);
  await ready(button(card('"cents": 555'), "Approve"));
  const hit = await button(page, "Clear 2 ended").evaluate(
    async (clear, { x, y }) => {
      clear.click();
      await Promise.resolve();
      const target = document.elementFromPoint(x + 9, y + 9);
      target.dispatchEvent(new MouseEvent("click", { detail: 1, bubbles: true }));
      return target.closest(".question").textContent;
    },
    await aimedAt.boundingBox(),
  );
  expect(hit).toContain('"cents": 555');
  await page.getByText("the button had only just moved").waitFor();

  // A second tap on a dialog's button lands on what the dialog had covered.
  await ready(aimedAt);
  await button(page, "Change name").click();
  await button(page, "Cancel").evaluate(
    async (cancel, approve) => {
      const closed = new Promise((resolve) => cancel.closest("dialog").addEventListener("close", resolve));
      cancel.click();
      await closed;
      while (cancel.isConnected) await new Promise(requestAnimationFrame);
      approve.dispatchEvent(new MouseEvent("click", { detail: 1, bubbles: true }));
    },
    await aimedAt.elementHandle(),
  );
  await ready(aimedAt);
  expect([await page.locator(".question").count(), (await client.waits()).waits.length]).toEqual([3, 3]);
});

test("by keyboard at 390 px, a person gives their name once, edits, denies and answers, and text stays text", async (context) => {
  const task = JSON.stringify([refundOf(30)]);
  const sessions = {
    [MARKUP]: [refundOf(10, { note: MARKUP, to: "a\u202eb", link: "x".repeat(1500) })],
    child: [{ name: "clerk", args: { task } }],
    asks: [ask("Colour?"), ask("Size?"), ask("Stock?")],
  };
  const { page, problems, paid, card, results, client, waits } = await desk(context, sessions, {
    route: { view: "waiting" },
    name: null,
  });
  await page.setViewportSize({ width: 390, height: 800 });
  const tabTo = async (target) => {
    await target.waitFor();
    while (!(await target.evaluate((element) => element === document.activeElement)))
      await page.keyboard.press("Tab");
  };
  const press = async (target) => {
    await tabTo(target);
    await expect.poll(() => target.isEnabled(), { timeout: 10_000 }).toBe(true);
    await page.keyboard.press("Enter");
  };
  const type = async (target, text) => {
    await tabTo(target);
    await page.keyboard.press("Control+A");
    await page.keyboard.insertText(text);
  };

  const first = card("a\\u202eb");
  expect(await first.textContent()).toMatch(/<b>bold<\/b>@mail.*asked .* ago.*times out in 23 h 5\d min/);
  expect(await page.locator(".scroller.page").evaluate((list) => list.scrollWidth - list.clientWidth)).toBe(
    0,
  );
  expect(await first.locator(".code").evaluate((args) => args.scrollHeight - args.clientHeight)).toBe(0);
  await press(button(first, "Edit"));
  const editing = page.locator(".question").first();
  const edit = editing.getByLabel("Arguments");
  for (const [text, error] of [
    ["{cents", "That is not JSON"],
    ["[7]", "must be a JSON object"],
  ]) {
    await type(edit, text);
    await press(button(editing, "Approve edited"));
    await editing.getByRole("alert").getByText(error).waitFor();
  }
  await type(edit, '{ "cents": "many" }');
  await press(button(editing, "Approve edited"));
  await type(page.getByRole("textbox", { name: "Your name" }), ` ${MARKUP} `);
  await page.keyboard.press("Enter");
  await editing.getByRole("alert").getByText(/cents/).waitFor();
  expect(await edit.getAttribute("aria-invalid")).toBe("true");

  await type(edit, '{ "cents": 7 }');
  await type(card("clerk").getByLabel("Reason"), "Too late");
  await type(card("Colour?").getByLabel("Answer", { exact: true }), "Red");
  await page.reload();
  await press(button(editing, "Approve edited"));
  await editing.getByText(`Edited and approved by ${MARKUP}`).waitFor();
  await press(button(card("clerk"), "Deny"));
  expect(await card("Colour?").textContent()).toContain("meant for the person who is chatting");
  await press(button(card("Colour?"), "Answer"));
  await press(button(card("Size?"), "Answer"));
  await card("Size?").getByText("Type an answer first.").waitFor();
  await type(card("Size?").getByRole("textbox"), '{ "eu": 42 }');
  await tabTo(card("Size?").getByLabel("JSON"));
  await page.keyboard.press("Space");
  await press(button(card("Size?"), "Answer"));
  await type(card("Stock?").getByRole("textbox"), "No idea");
  await press(button(card("Stock?"), "Report failure"));
  await card("Stock?").getByText(`Answered by ${MARKUP}`).waitFor();

  await expect
    .poll(async () =>
      (await results("asks")).map(({ message }) => [message.content[0].text, message.isError]),
    )
    .toEqual([
      ["Red", false],
      ['{"eu":42}', false],
      ["No idea", true],
    ]);
  expect(paid).toEqual([7]);
  expect((await results(MARKUP))[0].approval).toMatchObject({ decision: "approved", by: MARKUP });
  expect(await client.waitOutcome("child", waits.child[1])).toMatchObject({ by: MARKUP, reason: "Too late" });
  expect([await page.locator("main img, main b").count(), problems]).toEqual([0, []]);
  await press(card("clerk").getByRole("link"));
  expect(new URLSearchParams(new URL(page.url()).hash).get("lane")).toBe(waits.child[1].lane);
}, 120_000);

test("a reply that loses is told who won, and keeps its text until it is dismissed", async (context) => {
  const sessions = {
    s: [refundOf(111)],
    same: [refundOf(222)],
    asks: [ask("Colour?")],
    stop: [refundOf(333)],
    cut: [refundOf(444)],
    slow: [refundOf(555)],
  };
  const clock = fakeClock(Date.now());
  const { page, client, waits, card } = await desk(context, sessions, { route: { session: "s" }, clock });
  const race = async (hasText, [label, command], rival) => {
    await card(hasText).getByRole("textbox").fill(`Mine for ${hasText}`);
    const request = await holdBack(page, command);
    await button(card(hasText), label).click();
    await request.arrived;
    await rival();
    request.release();
  };
  const idOf = (id) => waits[id][0].invocationId;
  const told = async (hasText, words) => {
    await card(hasText).getByRole("alert").filter({ hasText: words }).waitFor();
    expect(await card(hasText).getByRole("textbox").inputValue()).toBe(`Mine for ${hasText}`);
  };

  await race(": 111", ["Deny", "deny"], async () => {
    await client.approve("s", idOf("s"), { by: "Bob" });
    await page.getByText("Done", { exact: true }).waitFor();
  });
  await told(": 111", /Your denial came too late.*Approved by Bob/);
  await page.getByRole("navigation", { name: "Pages" }).getByText("Waiting").click();
  await race(": 222", ["Deny", "deny"], () =>
    client.deny("same", idOf("same"), { by: "Cat", reason: "Twice" }),
  );
  await told(": 222", /came too late.*Denied by Cat.*Twice/);
  await race("Colour?", ["Answer", "resolve"], () =>
    client.resolve("asks", idOf("asks"), "Blue", { by: "Dan" }),
  );
  await told("Colour?", /Your answer came too late.*Answered by Dan/);
  await card(": 333").getByRole("textbox").fill("Mine for : 333");
  await client.abort("stop");
  await told(": 333", /ended before you replied.*Its run was stopped/);

  await card(": 444").getByRole("textbox").fill("Mine for : 444");
  await page.route("**/deny", (route) => route.abort(), { times: 1 });
  await button(card(": 444"), "Deny").click();
  await card(": 444").getByText("The server cannot be reached").waitFor();
  await page.route("**/waits/approval/*", (route) => route.fulfill({ status: 404, body: "A proxy's page" }));
  await page.reload();
  await card(": 444").getByText("Your denial is not confirmed yet").waitFor();
  await card(": 444").getByText("The server answered 404").waitFor();
  await page.unroute("**/waits/approval/*");
  const failure = { status: 500, json: { error: { name: "ServerError", message: "The server failed." } } };
  await page.route("**/approve", (route) => route.fetch().then(() => route.fulfill(failure)));
  await button(card(": 444"), "Approve").click();
  await told(": 444", /did not confirm your approval.*Approved by Ann/);
  await race(": 555", ["Deny", "deny"], () => clock.advance(DAY));
  await told(": 555", /Your denial came too late.*Timed out/);

  await client.delete("same");
  await page.reload();
  await told(": 111", /Your denial came too late.*Approved by Bob/);
  await told(": 222", /No longer in the store/);
  for (const hasText of [": 111", ": 222", "Colour?", ": 333", ": 444", ": 555"])
    await button(card(hasText), "Dismiss").click();
  await page.reload();
  await page.getByText("Nothing waits for a person").waitFor();
}, 120_000);

test("behind an application's sign-in, its name is stored, a tenant pages through its own, and a refusal is shown", async (context) => {
  const many = Array.from({ length: 26 }, (_, index) => refundOf(1000 + index));
  const sessions = { "zeta/1": [refundOf(9)], "acme/1": many };
  const { page, host, server, card, client, waits } = await desk(context, sessions, { name: "Mallory" });
  const api = createHandler({
    host,
    basePath: "/ops/api",
    authorize(request, { call }) {
      const by = request.headers.get("cookie")?.replace("user=", "");
      if (!by) throw new Unauthorized("Sign in at /login.");
      return by === "ann@acme" && { by, prefix: "acme/", mayDecide: call?.args.cents === 1025 };
    },
  });
  // As the manual has it.
  const app = new Hono()
    .all("/ops/api/*", (http) => api(http.req.raw))
    .get("/ops", (http) => http.redirect("/ops/"))
    .get("/ops/*", (http) => fetch(server.url + http.req.path.slice("/ops".length)));
  const site = listen({ fetch: app.fetch, hostname: "127.0.0.1", port: 0, overrideGlobalObjects: false });
  onTestFinished(() => site.close().closeAllConnections());
  await once(site, "listening");
  const url = `http://127.0.0.1:${site.address().port}`;
  const signIn = (value) => page.context().addCookies([{ name: "user", value, url }]);

  await page.goto(`${url}/ops`);
  await page.getByText("Sign in at /login.").waitFor();
  await signIn("guest");
  await button(page, "Try again").click();
  await page.getByText("You may not info here").waitFor();
  await signIn("ann@acme");
  await page.reload();
  await page.getByText("Deciding as ann@acme").waitFor();
  expect([await page.locator(".question").count(), await card("zeta").count()]).toEqual([25, 0]);
  expect(await button(page, "Change name").count()).toBe(0);
  await button(card(": 1000"), "Approve").click();
  await card(": 1000").getByText("needs mayDecide").waitFor();
  await page.getByRole("link", { name: "Newer questions" }).click();
  await button(card(": 1025"), "Approve").click();
  await page.getByText("Approved by ann@acme").waitFor();
  expect((await client.waitOutcome("acme/1", waits["acme/1"][25])).by).toBe("ann@acme");
});

test("on a bare store it has no buttons, and a page that is left alone clears what has ended", async (context) => {
  const { page, repo, client, waits, card } = await desk(context, { s: [refundOf(111)] });
  const bare = await serve({ repo });
  onTestFinished(() => bare.close());
  await page.clock.install();
  // It is opened in the background, as a link from an alert may be.
  await page.addInitScript(() => Object.defineProperty(document, "hidden", { value: true, writable: true }));
  await page.goto(`${bare.url}/#token=${bare.token}`);
  await page.clock.runFor(1000);
  await page.evaluate(() => {
    document.hidden = false;
    document.dispatchEvent(new Event("visibilitychange"));
  });
  await card(": 111").getByText("keelson approve or keelson deny").waitFor();
  expect(await page.locator(".questions :is(button, textarea)").count()).toBe(0);
  await client.deny("s", waits.s[0].invocationId, { by: "Bob" });
  await card(": 111").getByText("Denied by Bob").waitFor();
  await page.clock.fastForward(60_000);
  await page.getByText("Nothing waits for a person").waitFor();
});
