import { scriptedModels } from "@keelson/runtime/testing";
import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  BACKENDS,
  BUSY,
  enters,
  eventually,
  expectUsable,
  gate,
  holdCommit,
  storedAt,
  world,
} from "./support.ts";

const GO = { prompt: "Go", operationId: "run" };

describe.each(BACKENDS)("races around drives on %s", (backend) => {
  describe("a retry timer", () => {
    async function waiting(w) {
      const opened = await w.open([BUSY, { hang: true }]);
      const run = opened.harness.prompt(GO);
      await eventually(() => expect(w.clock.timers).toEqual([w.clock.now() + 1000]));
      return { ...opened, run };
    }

    test("fires while an abort commits: no request follows", async () => {
      const w = world(backend);
      const { harness, models, run } = await waiting(w);
      const marker = holdCommit(w);
      void harness.abort();
      await marker.reached;
      await w.clock.advance(1000);
      marker.release();

      expect(unwrap(await run).kind).toBe("aborted");
      expect(models.requests).toHaveLength(1);
      await expectUsable(w);
    });

    test("fires before an abort: the new attempt is aborted", async () => {
      const w = world(backend);
      const { harness, models, run } = await waiting(w);
      await w.clock.advance(1000);
      await eventually(() => expect(models.requests).toHaveLength(2));
      await harness.abort();

      expect(unwrap(await run).finalMessage.stopReason).toBe("aborted");
      expect(models.requests[1].signal.aborted).toBe(true);
      await expectUsable(w);
    });

    test("is cancelled by close, which leaves the wait stored", async () => {
      const w = world(backend);
      const { harness, run } = await waiting(w);
      await harness.close();

      expect((await run).error.name).toBe("Closed");
      expect(w.clock.timers).toEqual([]);
      expect(await storedAt((await w.open()).harness)).toBe("assistant.retry_wait");
    });

    test("fires just before close: the admitted commit lands, and no request follows", async () => {
      const w = world(backend);
      const { harness, models, run } = await waiting(w);
      const woke = holdCommit(w);
      await w.clock.advance(1000);
      await woke.reached;
      const closing = harness.close();
      woke.release();
      await closing;

      expect((await run).error.name).toBe("Closed");
      expect(models.requests).toHaveLength(1);
      expect(await storedAt((await w.open()).harness)).toBe("assistant.ready");
    });
  });

  describe("a permit to poll", () => {
    test("two callers during one poll share it", async () => {
      const reply = gate();
      const port = scriptedModels([{ deferred: "job" }], { polls: () => reply });
      const { harness } = await world(backend).open(port);
      await harness.prompt(GO);
      const first = harness.resume();
      await eventually(() => expect(port.polled).toHaveLength(1));
      const second = harness.resume();
      await harness.setSessionName("Behind the second caller on the line");
      reply.resolve({ deferred: "job" });

      expect(unwrap(await first).reason).toBe("deferred");
      expect(await second).toEqual(await first);
      expect(port.polled).toHaveLength(1);
    });

    test("a caller who comes as that poll settles gets one of its own", async () => {
      const w = world(backend);
      const port = scriptedModels([{ deferred: "job" }], { polls: [{ deferred: "job" }, "Done"] });
      const { harness } = await w.open(port);
      await harness.prompt(GO);
      const settlement = holdCommit(w, enters("deferred.suspended"));
      void harness.resume();
      await settlement.reached;
      const second = harness.resume();
      settlement.release();

      expect(unwrap(await second).kind).toBe("completed");
      expect(port.polled).toHaveLength(2);
    });
  });

  describe("acceptance", () => {
    const requests = { prompt: (harness) => harness.prompt("Go"), compact: (harness) => harness.compact() };

    test.each([
      ["prompt", "compact"],
      ["compact", "prompt"],
    ])(
      "%s and %s at once: the first is accepted and the second finds the lane busy",
      async (first, second) => {
        const { harness, models } = await world(backend).open(["Done"]);
        await harness.appendMessage("One");
        const [won, lost] = await Promise.all([requests[first](harness), requests[second](harness)]);
        expect(lost.error).toMatchObject({ name: "LaneBusy", operationId: unwrap(won).runId });
        expect(models.requests).toHaveLength(1);
      },
    );

    test("claims behind an acceptance all join one drive", async () => {
      const { harness, models } = await world(backend).open(["Done"]);
      const [, ...claims] = await Promise.all([
        harness.accept({ kind: "prompt", ...GO }),
        harness.drive({ operationId: "run" }),
        harness.resume(),
        harness.prompt(GO),
      ]);
      for (const claim of claims) expect(unwrap(claim)).toEqual(await harness.getResult("run"));
      expect(models.requests).toHaveLength(1);
    });

    test("a claim ahead of its acceptance is refused, and starts nothing", async () => {
      const { harness, models } = await world(backend).open(["Done"]);
      const [claim] = await Promise.all([
        harness.drive({ operationId: "run" }),
        harness.accept({ kind: "prompt", ...GO }),
      ]);
      expect(claim.error.name).toBe("OperationMismatch");
      expect(await storedAt(harness)).toBe("starting");
      expect(models.requests).toEqual([]);
    });
  });
});
