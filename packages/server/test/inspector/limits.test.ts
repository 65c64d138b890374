import { serve } from "@keelson/server";
import { messageText } from "keelson";
import { fakeClock } from "keelson/testing";
import { expect, onTestFinished, test } from "vitest";
import { clerkWith, DAY, external, linkTo, openPage, served, tool, waiting } from "../support.ts";

const MARKUP = "<img src=x onerror=alert(1)>";
const sidewaysScroll = (page) => page.locator(".page").evaluate((box) => box.scrollWidth - box.clientWidth);

test("quotas show their use against their limits, the fullest first, and follow it", async (context) => {
  const { page, problems } = await openPage(context);
  const agent = (id) => ({
    quotas: [
      { key: "provider", per: "hour", requests: 100, tokens: 1_000_000 },
      { key: `${MARKUP}/${id}`, per: "hour", requests: id === "acme" ? 1 : 200 },
    ],
  });
  const { server, host, client } = await served(() => ({ text: "Done", usage: { input: 90, output: 10 } }), {
    agent,
  });
  await page.goto(linkTo(server, { view: "quotas" }));
  await page.getByText("No quota is in use").waitFor();

  for (const id of ["acme", ...Array.from({ length: 50 }, (_, count) => `other-${count}`)])
    await (await host.send(id, "Go")).value.answer();
  await client.send("acme", "Again");
  await waiting(client, "acme");
  const rows = page.locator(".quotas > li");
  await rows.getByText("1 run waits").waitFor();
  expect(await rows.getByRole("heading").first().innerText()).toBe(`${MARKUP}/acme`);
  expect(await rows.nth(0).innerText()).toMatch(
    /any hour.*1 of 1.*Tokens\s+100\s+Cost\s+none reported.*full.*Room at .*\d/s,
  );
  expect(await rows.nth(1).innerText()).toMatch(/provider.*51 of 100.*5,100 of 1,000,000.*has room/s);
  expect(await rows.nth(1).getByRole("progressbar", { name: "Requests" }).getAttribute("value")).toBe("0.51");

  await page.setViewportSize({ width: 390, height: 800 });
  expect(await sidewaysScroll(page)).toBe(0);
  await page.getByRole("link", { name: "Less full" }).click();
  await expect.poll(() => rows.count()).toBe(2);
  await page.getByLabel("Key starts with").fill("prov");
  await page.keyboard.press("Enter");
  await expect
    .poll(() => rows.getByRole("heading").allInnerTexts(), { timeout: 30_000 })
    .toEqual(["provider"]);
  expect(await page.locator("main img").count()).toBe(0);
  expect(problems).toEqual([]);
});

test("timers are listed with what is overdue, and each press takes back one, or says why not", async (context) => {
  const { page, problems } = await openPage(context);
  // The host lives two days behind the server, so it has yet to act on some of what is due.
  const clock = fakeClock(Date.now() - 2 * DAY);
  const nap = tool("nap", (_, call) => call.sleep("settle", DAY), { replay: "safe" });
  const tools = [clerkWith(nap), external("ask")];
  const script = ({ messages }) =>
    messages.length > 1 ? "Done" : { toolCalls: [{ name: messageText(messages[0]), args: { task: "nap" } }] };
  const { server, client, repo } = await served(script, { agent: { tools }, clock });
  await client.schedule("stuck", "often", { cron: "* * * * *", message: "ask" });
  await clock.advance(60_000);
  await waiting(client, "stuck");
  await client.send("sleeper", "clerk");
  await waiting(client, "sleeper");
  const later = {};
  for (const [days, text] of [MARKUP, "second", "third", "fourth"].entries())
    later[text] = await client.send("later", text, { notBefore: Date.now() + (days + 1.5) * DAY });
  const left = async () => (await client.upcoming()).upcoming.map((item) => item.preview ?? item.kind);

  await page.goto(linkTo(server, { view: "schedules" }));
  const rows = page.locator(".timers > li");
  const row = (hasText) => rows.filter({ hasText });
  await row("fourth").waitFor();
  expect((await rows.allInnerTexts()).slice(0, 3)).toEqual([
    expect.stringMatching(
      /overdue by .*stuck.*Schedule "often" \(\* \* \* \* \*, UTC\).*waits for the answer/s,
    ),
    expect.stringMatching(
      /overdue by .*sleeper subagent clerk\s+The sleep "settle" ends.*No host is keeping up/s,
    ),
    expect.stringMatching(/in 3\d h .*later.*Delayed message.*<img src=x/s),
  ]);
  expect(await row("sleeper").getByRole("button").count()).toBe(0);

  // The next row's button slides under the pointer, and takes the second click.
  const cancel = row("second").getByRole("button", { name: "Cancel", disabled: false });
  await cancel.hover();
  const { x, y, width, height } = await cancel.boundingBox();
  await cancel.click();
  await row("second").waitFor({ state: "detached" });
  expect(await page.evaluate(() => document.activeElement.className)).toBe("live-list");
  expect(await row("third").getByRole("button").boundingBox()).toEqual({ x, y, width, height });
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await page.locator(".ignored").getByText("ignored").waitFor();

  await page.route("**/cancelQueued", async (route) => {
    await client.cancelQueued("later", later.fourth.entryId);
    await route.continue();
  });
  await row("fourth").getByRole("button", { name: "Cancel" }).click();
  await page.locator(".refusals").getByText("had already been cancelled").waitFor();
  await row("stuck")
    .getByRole("button", { name: 'Unschedule "often" in stuck', disabled: false })
    .press("Enter");
  await row("stuck").waitFor({ state: "detached" });
  expect(await left()).toEqual(["sleep", MARKUP, "third"]);

  const bare = await serve({ repo });
  onTestFinished(() => bare.close());
  await page.setViewportSize({ width: 390, height: 800 });
  await page.goto(linkTo(bare, { view: "schedules" }));
  await row("third").waitFor();
  expect([
    await rows.getByRole("button").count(),
    await page.locator("main img").count(),
    await sidewaysScroll(page),
  ]).toEqual([0, 0, 0]);
  // 0.1.0 stored any timeout that it was given.
  await page.route("**/upcoming?kind=timeout*", async (route) => {
    const [sleep] = (await client.upcoming()).upcoming;
    await route.fulfill({ json: { upcoming: [{ ...sleep, at: Number.MAX_SAFE_INTEGER }], now: Date.now() } });
  });
  await page.getByLabel("Kind").selectOption("Timeouts");
  await row("a time out of range").waitFor();
  await page.getByLabel("Kind").selectOption("Sleeps");
  await row("overdue by").waitFor();
  expect(await rows.count()).toBe(1);
  await page.locator("main").getByRole("link", { name: "sleeper" }).click();
  await page.getByText("A tool is sleeping").waitFor();
  expect(problems).toEqual([]);
});
