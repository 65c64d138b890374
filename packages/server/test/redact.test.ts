import { expect, test } from "vitest";
import { clientUnder, served } from "./support.ts";

test("only an operator may redact, and an open stream forgets the text", async () => {
  const { host, client } = await served(["ok"]);
  const sent = (await host.send("s", "4111-secret")).value;
  await sent.answer();
  const stream = client.watch("s");
  expect(JSON.stringify((await stream.next()).value.snapshot)).toContain("4111-secret");

  const decider = clientUnder(host, () => ({ mayDecide: true }));
  await expect(decider.redact("s", sent.entryId)).rejects.toMatchObject({ status: 403 });
  await expect(client.redact("s", "none")).rejects.toMatchObject({ status: 404, name: "EntryNotFound" });
  expect(await client.redact("s", sent.entryId)).toEqual({ entryIds: [sent.entryId], summaries: [] });
  for await (const { snapshot } of stream) if (!JSON.stringify(snapshot).includes("4111-secret")) break;
  expect((await client.entry("s", sent.entryId)).message.content).toEqual([
    { type: "text", text: "[redacted]" },
  ]);
});
