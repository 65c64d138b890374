import { expect, test } from "vitest";
import { calls, clientUnder, gate, openChat, served, tool } from "./support.ts";

test("delete needs mayOperate, and ends a chat and a watch with an error", async () => {
  const started = gate();
  const tools = [tool("work", () => started.resolve() ?? new Promise(() => {}))];
  const site = await served([calls("work")], { agent: { tools } });
  const { host, client, repo, errors } = site;
  const chat = openChat({ ...site, chatId: "s" });
  const chatting = chat.sendMessage({ text: "Work" });
  await started;
  const watch = client.watch("s");
  await watch.next();

  for (const verdict of [true, { mayDecide: true }])
    await expect(clientUnder(host, () => verdict).delete("s")).rejects.toMatchObject({ status: 403 });
  expect(await repo.list()).toHaveLength(1);
  expect(await clientUnder(host, () => ({ mayOperate: true })).delete("s")).toEqual({ deleted: true });

  await chatting;
  expect(chat.error?.message).toMatch(/deleted/);
  await expect(async () => {
    for await (const _update of watch);
  }).rejects.toMatchObject({ status: 404 });
  await expect(client.delete("s")).rejects.toMatchObject({ status: 404 });
  expect([await repo.list(), errors]).toEqual([[], []]);
});
