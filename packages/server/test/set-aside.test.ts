import { AgentHarness, memoryRepo, value } from "keelson";
import { fakeClock, scriptedModels } from "keelson/testing";
import { expect, test, vi } from "vitest";
import { calls, DAY, gate, openChat, openPage, served, tool } from "./support.ts";

/** A server whose sessions have the record that six deaths leave. Each is set aside when it gets a message. */
async function servedWithKillers(...ids) {
  const repo = await memoryRepo();
  for (const id of ids) {
    const session = await repo.create({ id });
    await session.setValue(value("keelson.exits"), { count: 6, alone: 2 });
    await session.close();
  }
  return served(() => "Answered", { repo });
}

test("the API and a chat say that a session is set aside, and continue releases it", async () => {
  const world = await servedWithKillers("chat/1");
  const { client } = world;
  const chat = openChat(world);
  await chat.sendMessage({ text: "Hello" });
  expect(chat.error.message).toMatch(/set aside.*messages are kept/);
  const setAside = { exits: 6, reason: expect.stringMatching(/died 6 times/) };
  expect((await client.sessions()).sessions).toMatchObject([{ status: "set_aside", setAside }]);
  expect(await client.session("chat/1")).toMatchObject({ setAside, lanes: [{ status: "set_aside" }] });
  await expect(client.compact("chat/1")).rejects.toMatchObject({ status: 409, name: "SessionSetAside" });

  const { operationId } = await client.continue("chat/1");
  await vi.waitFor(
    async () =>
      expect((await client.runs("chat/1")).runs).toMatchObject([{ runId: operationId, kind: "completed" }]),
    20_000,
  );
});

test("the inspector does not show the tool of a session that is set aside as at work", async (context) => {
  const { page, problems } = await openPage(context);
  const [repo, started] = [await memoryRepo(), gate()];
  const agent = { tools: [tool("heavy", () => new Promise(() => started.resolve()), { replay: "safe" })] };
  const clock = fakeClock(Date.now() - 3 * DAY);
  const { harness } = await AgentHarness.create({
    ...agent,
    session: await repo.create({ id: "s" }),
    models: scriptedModels([calls("heavy")]),
    clock,
  });
  void harness.prompt("Go").catch(() => {});
  await started;
  await harness.close();
  const session = await repo.open("s");
  await session.setValue(value("keelson.exits"), { count: 6, alone: 2 });
  await session.close();

  const { server } = await served([], { repo, agent });
  await page.goto(`${server.url}/#token=${server.token}&session=s`);
  await page.locator("article.tool", { hasText: "outcome unknown" }).waitFor();
  await page.getByRole("link", { name: "Timeline" }).click();
  await page.getByText(/No sign of life since/).waitFor();
  expect(await page.locator(".figures").textContent()).toContain("Working0 msDowntime3 d 0 h");
  expect(problems).toEqual([]);
});

test("the inspector says why a session is set aside, and continues it", async (context) => {
  const { page, problems } = await openPage(context);
  const { server, client } = await servedWithKillers("s");
  await client.send("s", "Hello");
  await page.goto(`${server.url}/#${new URLSearchParams({ token: server.token, session: "s" })}`);
  await page.locator(".notice", { hasText: "died 6 times in a row" }).waitFor();
  await page.locator("main .badge", { hasText: "set aside" }).waitFor();
  await page.getByRole("button", { name: "Continue" }).click();
  await page.getByText("Answered").waitFor();
  expect([await page.locator(".notice").count(), problems]).toEqual([0, []]);
});
