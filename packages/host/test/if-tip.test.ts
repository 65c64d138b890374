import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { BACKENDS, gate } from "../../runtime/test/support.ts";
import { hosting, send, snapshotOf } from "./support.ts";

describe.each(BACKENDS)("on %s", (backend) => {
  test("ifTip refuses a lane that is busy or has gone on, but not a repeat", async () => {
    const site = await hosting(backend);
    const reply = gate();
    const host = site.start({ script: [() => reply, "again", "edited"] });
    const refusals = async (ifTip) => [
      (await host.send("s", "no", { at: null, ifTip })).error?.name,
      (await host.continue("s", { ifTip })).error?.name,
    ];
    const first = await send(host, "s", "hi", { ifTip: null });
    expect(await refusals(first.entryId)).toEqual(["LaneMoved", "LaneMoved"]);
    reply.resolve("hello");
    const { tipId } = await first.answer();
    expect(await refusals(first.entryId)).toEqual(["LaneMoved", "LaneMoved"]);

    const again = { at: first.entryId, ifTip: tipId, operationId: "again" };
    const result = await unwrap(await host.continue("s", again)).result();
    const edit = { id: "edit", at: null, ifTip: result.tipId };
    await (await send(host, "s", "ho", edit)).answer();
    expect(await unwrap(await host.continue("s", again)).result()).toEqual(result);
    expect((await send(host, "s", "ho", edit)).duplicate).toBe(true);
    expect(host.models.requests).toHaveLength(3);
    expect((await host.send("s", "no", { ifTip: null, notBefore: 1 })).error.message).toMatch(
      /ifTip or notBefore/,
    );
    expect((await host.continue("s", { ifTip: null, failedRun: "r" })).error.message).toMatch(
      /ifTip or failedRun/,
    );
  });

  test("clientData stays with a message that starts a run, queues or is delayed, and reaches no model", async () => {
    const site = await hosting(backend);
    const reply = gate();
    const host = site.start({ script: [() => reply, "two", "three"] });
    const notBefore = site.clock.now() + 5000;
    await send(host, "s", "a", { clientData: { note: "first" } });
    const queued = await send(host, "s", "b", { clientData: { note: "queued" } });
    const delayed = await send(host, "s", "c", { clientData: { note: "delayed" }, notBefore });
    reply.resolve("one");
    await queued.answer();
    await site.timerIn(5000);
    await site.clock.advance(5000);
    await delayed.answer();
    const { transcript } = await snapshotOf(host, "s");
    expect(transcript.flatMap(({ clientData }) => clientData?.note ?? [])).toEqual([
      "first",
      "queued",
      "delayed",
    ]);
    expect(JSON.stringify(host.models.requests)).not.toContain("note");
    for (const clientData of [[], { note: "x".repeat(16_384) }])
      expect((await host.send("s", "d", { clientData })).error.message).toMatch(/^clientData is /);
  });
});
