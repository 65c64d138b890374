import { messageText } from "keelson";
import { fakeClock, scriptedModels } from "keelson/testing";
import { expect, test } from "vitest";
import { DAY, openPage, served } from "../support.ts";

const NOON = Date.UTC(2030, 0, 10, 12);

test("spend is shown by model, actor and day as the store sums it, and no unpriced token looks free", async (context) => {
  const { page, problems } = await openPage(context);
  const clock = fakeClock(NOON - 9 * DAY);
  const script = ({ messages }) => ({ text: "Done", usage: JSON.parse(messageText(messages[0])) });
  const agent = {};
  const { server, host, repo } = await served(script, { clock, agent });
  let sessions = 0;
  const spend = async (id, actor, input, total) => {
    agent.model = { ...scriptedModels([]).defaultModel, id, ...(id === "local" && { cost: undefined }) };
    const usage = JSON.stringify({ input, cost: { total } });
    await (await host.send(`session-${sessions++}`, usage, { actor })).value.answer();
  };
  await spend("large", "ann", 9000, 100);
  await clock.advance(8 * DAY);
  await spend("large", "ann", 1000, 8);
  await spend("local", "<b>bob</b>", 500, 0);
  await clock.advance(DAY);
  await spend("small", "ann", 200, 2);
  for (let count = 0; count < 30; count++) await spend("large", `guest-${count}`, 10, 1);

  const rowsOf = (selector) =>
    page
      .locator(`${selector} tr`)
      .evaluateAll((rows) => rows.map(({ cells }) => [...cells].map((cell) => cell.textContent)));
  await page.clock.setFixedTime(NOON);
  await page.goto(`${server.url}/#token=${server.token}&view=spend&period=7d`);
  await page.getByText("No price is known for 500 tokens").waitFor();
  const { total } = await repo.spend({ since: Date.UTC(2030, 0, 4) });
  const totals = [
    "Total",
    `$${total.cost.total.toFixed(2)}+`,
    total.totalTokens.toLocaleString("en-US"),
    "500",
  ];
  expect((await rowsOf(".share-table")).slice(1)).toEqual([
    ["scripted/large", "$38.00", "1,300", ""],
    ["scripted/small", "$2.00", "200", ""],
    ["scripted/local", "no price", "500", "500"],
    totals,
  ]);
  await page.getByText("The chart as a table").press("Enter");
  expect((await rowsOf(".time-table")).slice(0, 4)).toEqual([
    ["Day (UTC)", "Total", "scripted/large", "scripted/small", "scripted/local"],
    ["Jan 10, 2030", "$32.00", "$30.00", "$2.00", "$0"],
    ["Jan 9, 2030", "$8.00+", "$8.00", "$0", "no price"],
    ["Jan 8, 2030", "$0", "$0", "$0", "$0"],
  ]);

  const chart = page.getByRole("slider", { name: "Spend by day" });
  const bars = await chart
    .locator("[data-colour]")
    .evaluateAll((all) =>
      all.map((bar) => [bar.getBoundingClientRect().height, getComputedStyle(bar).backgroundImage]),
    );
  expect(bars.map(([height]) => Math.round((8 * height) / bars[0][0]))).toEqual([8, 30, 2]);
  // Two models differ in pattern, and so without their colours.
  expect(bars[2][1]).not.toBe(bars[1][1]);
  await chart.press("ArrowLeft");
  await page.locator("figcaption").getByText("Jan 9, 2030").waitFor();
  expect(await chart.getAttribute("aria-valuetext")).toBe(
    "Jan 9, 2030 UTC: scripted/large $8.00, scripted/small $0, scripted/local no price, Total $8.00+",
  );

  await page.setViewportSize({ width: 390, height: 800 });
  await page.getByLabel("Split by").selectOption("Actor");
  await page.getByRole("link", { name: "ann", exact: true }).waitFor();
  expect((await rowsOf(".share-table")).slice(-2)).toEqual([
    ["7 other actors", "$6.00+", "560", "500"],
    totals,
  ]);
  expect(await page.locator(".page").evaluate((box) => box.scrollWidth - box.clientWidth)).toBe(0);
  await page.getByRole("link", { name: "ann", exact: true }).click();
  await page.locator(".run-table").waitFor();
  expect(await page.locator(".run-table td:nth-child(2)").allInnerTexts()).toEqual([
    "session-3",
    "session-1",
  ]);

  await spend("free", "cy", 70, 0);
  for (const [filters, words] of [
    ["actor=cy", "scripted/free$070"],
    ["view=runs&actor=cy", "$070 tokens"],
    ["view=runs&prefix=session-2&actor=<b>bob</b>", "no price500 tokens"],
    ["period=24h", "Total$32.00570"],
    ["period=month&actor=ann", "Total$110.0010,200"],
    [
      "by=actor&prefix=session-2&show=tokens&period=between&from=2030-01-09&to=2030-01-09",
      "<b>bob</b>no price500",
    ],
    ["period=last-month", "Nothing was spent"],
    ["period=between&from=2030-01-09&to=2030-01-01", "The first day is after the last"],
    ["period=9999d", "A chart has at most 366 days"],
  ]) {
    await page.goto(`${server.url}/#view=spend&${filters}`);
    await expect.poll(() => page.getByRole("main").textContent()).toContain(words);
  }
  await page.goto(`${server.url}/#view=timeline&session=session-2`);
  await page.locator(".figures").getByText("no price").waitFor();
  expect(problems).toEqual([]);
});
