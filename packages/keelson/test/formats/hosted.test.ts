// A host or a worker that starts on what a released version left migrates it, and finishes it with no other call.
import { readdirSync } from "node:fs";
import { createCluster } from "@keelson/cluster";
import { createHost, readSnapshots, systemClock, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { describe, expect, onTestFinished, test } from "vitest";
import { until } from "../../../runtime/test/support.ts";
import { agent, SESSION_ID } from "./agent.mjs";
import { openStore } from "./open.mjs";
import { SAMPLES, useSamples } from "./sample.ts";

const AHEAD_MS = Date.UTC(2031, 0, 1) - Date.now();
const copies = useSamples();

async function openLanes(repo) {
  const view = await repo.open(SESSION_ID, { readOnly: true });
  const snapshots = await readSnapshots(view, { now: Date.now() }).finally(() => view.close());
  return Object.fromEntries(
    snapshots.flatMap(({ lane, operation }) => (operation ? [[lane, operation]] : [])),
  );
}

describe.each(readdirSync(SAMPLES))("what %s left pending", (version) => {
  test.each(Object.keys(copies))("is finished on %s", async (backend) => {
    const location = copies[backend](version);
    const [effects, errors] = [[], []];
    const { outbox: _outbox, ...own } = agent((name) => void effects.push(name));
    const models = scriptedModels(() => "Done", { polls: () => "Done" });
    // The samples' retries are due in 2030.
    const clock = { ...systemClock, now: () => Date.now() + AHEAD_MS };
    const options = {
      agent: () => ({ ...own, models, clock }),
      onResult() {},
      onError: (error) => errors.push(error),
    };
    const host =
      backend === "postgres"
        ? await createCluster({ url: location, ...options })
        : createHost({ repo: await openStore(backend, location), clock, ...options });
    onTestFinished(() => host.close().then(() => host.repo.close()));

    const { approval, subagent } = await until(async () => {
      const open = await openLanes(host.repo);
      expect(Object.values(open).map(({ status }) => status)).toEqual(["waiting", "waiting", "waiting"]);
      expect(await host.repo.scanIndex({ prefix: "due/" })).toEqual([]);
      return open;
    });
    for (const { approvals } of [approval, subagent])
      unwrap(await host.approve(SESSION_ID, approvals[0].invocationId));
    await until(async () => expect(await host.repo.list({ pending: true })).toEqual([]));
    expect([effects.sort(), errors]).toEqual([["look", "post", "refund 7", "refund 8"], []]);
  });
});
