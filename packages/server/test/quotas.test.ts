import { expect, test } from "vitest";
import { calls, clientUnder, openChat, openPage, served, tool, waiting } from "./support.ts";

test("a chat ends at a wait for a quota, whose key only operators see", async () => {
  const agent = {
    tools: [tool("look", () => "seen")],
    quotas: [{ key: "SECRET", per: "hour", requests: 1 }],
  };
  const world = await served([calls("look")], { agent });
  const chat = openChat(world);
  await chat.sendMessage({ text: "Go" });
  const [wait] = await waiting(world.client, "chat/1");
  expect(wait).toEqual({ kind: "quota", key: "SECRET", until: expect.any(Number) });
  expect(chat.status).toBe("ready");
  expect(chat.lastMessage.parts.slice(-2)).toMatchObject([
    { type: "tool-look", output: "seen" },
    { type: "data-waiting", data: { waits: [{ ...wait, key: "" }] } },
  ]);
  const customer = clientUnder(world.host, () => true);
  expect(await waiting(customer, "chat/1")).toEqual([{ ...wait, key: "" }]);

  await chat.sendMessage({ text: "Well?" });
  expect(chat.error.message).toMatch(/queued behind a run that is waiting/);
});

test("the inspector shows a wait for a quota, with its key as text, and can stop it", async (context) => {
  const { page, problems } = await openPage(context);
  const quotas = [{ key: "<b>acme</b>", per: "hour", requests: 0 }];
  const { server, host } = await served([], { agent: { quotas } });
  await host.send("s", "Go");
  await page.goto(`${server.url}/#${new URLSearchParams({ token: server.token, session: "s" })}`);
  const notice = page.locator(".notice", { hasText: /Waiting for a quota.*<b>acme<\/b>/ });
  await notice.waitFor();
  await page.getByRole("button", { name: "Stop", exact: true }).click();
  await notice.waitFor({ state: "detached" });
  expect(problems).toEqual([]);
});
