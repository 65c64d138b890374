import { unwrap } from "keelson";
import { expect, test } from "vitest";
import { z } from "zod";
import { approvalOf, hosting, send } from "../../../host/test/support.ts";
import { IMAGE } from "../../../runtime/test/machine/support.ts";
import { tool } from "../support.ts";

const INVALID = { name: "InvalidInput" };

test("under a host, a call that a deploy has changed waits for the second decision", async () => {
  const site = await hosting("sqlite");
  const ran = [];
  const start = (parameters) =>
    site.start({
      options: { tools: [tool("refund", (args) => void ran.push(args), { parameters, approval: true })] },
    });
  let host = start(z.object({ task: z.string() }));
  await send(host, "s", "call refund");
  const first = await approvalOf(host, "s");
  await host.close();

  host = start(z.object({ amount: z.string().default("full") }));
  unwrap(await host.approve("s", first.invocationId));
  await expect.poll(async () => (await approvalOf(host, "s")).args).toEqual({ amount: "full" });
  expect(ran).toEqual([]);
  unwrap(await host.approve("s", (await approvalOf(host, "s")).invocationId));
  await expect.poll(() => site.results).toMatchObject([{ kind: "completed" }]);
  expect(ran).toEqual([{ amount: "full" }]);
});

test("a host refuses another message under a used id, and an argument too many", async () => {
  const host = (await hosting()).start();
  await send(host, "s", "Refund order 7", { id: "m" });
  expect((await host.send("s", "Refund order 8", { id: "m" })).error.name).toBe("SendConflict");
  expect((await host.send("new", "Look", {}, [IMAGE])).error).toMatchObject(INVALID);
  expect((await host.repo.list()).map(({ id }) => id)).toEqual(["s"]);
});
