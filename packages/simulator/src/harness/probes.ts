import { isDeepStrictEqual } from "node:util";
import {
  type LaneSnapshot,
  type Outcome,
  operationStatus,
  type Registry,
  readOperation,
  readSnapshots,
} from "@keelson/core";
import { AgentHarness, type LaneInfo } from "@keelson/runtime";
import type { Run } from "../session/run.ts";
import type { Process } from "../world/process.ts";
import { quiesce } from "../world/world.ts";

const EVERYTHING: Registry = { hasModel: () => true, hasTool: () => true };

/** Stops the world to compare views of it. It waits for a moment when no storage call is under way. */
export async function probe(run: Run, owner: Process, check: (run: Run, owner: Process) => Promise<void>) {
  await quiesce();
  if (owner.dead || owner.stopping || owner.diskBroke || !owner.attached || owner.lagging > 0) return;
  run.world.probing = true;
  try {
    await check(run, owner);
    await quiesce();
  } finally {
    run.world.probing = false;
  }
}

async function snapshotOf(harness: AgentHarness, name: string) {
  const watch = await (await harness.lane(name)).watch();
  watch.unsubscribe();
  return watch.snapshot;
}

/** Each watcher that has caught up holds what a new one would be given. */
export async function compareWatchers({ world }: Run, owner: Process) {
  for (const watcher of owner.watchers) {
    const snapshot = await snapshotOf(owner.harness, watcher.name);
    await quiesce();
    if (watcher.busy) continue;
    const same = isDeepStrictEqual(watcher.snapshot, snapshot);
    world.check("folded events equal the snapshot", same, () => difference(watcher.snapshot, snapshot));
  }
}

/** A second harness, on a copy of the disk, shows what the live one does. */
export async function compareAttachment({ world, disk }: Run, owner: Process) {
  const { harness: fresh } = await AgentHarness.create({ ...owner.options, session: await disk.view() });
  const lanes = await owner.harness.lanes();
  world.check(
    "memory equals a fresh attachment",
    lanes.length === (await fresh.lanes()).length,
    "lanes differ",
  );
  for (const { name } of lanes) {
    const live = await snapshotOf(owner.harness, name);
    const driven = live.operation?.status === "running";
    const [left, right] = [live, await snapshotOf(fresh, name)].map((snapshot) =>
      storedPart(snapshot, driven),
    );
    world.check("memory equals a fresh attachment", isDeepStrictEqual(left, right), () =>
      difference(left, right),
    );
  }
}

/** What reads the disk with no harness, as a server does, sees the status and the waits that the live harness shows. */
export async function compareReaders({ world, disk }: Run, owner: Process) {
  const view = await disk.view();
  for (const { lane, operation: stored } of await readSnapshots(view, { now: world.now })) {
    const live = (await snapshotOf(owner.harness, lane)).operation;
    const [alone] = await readSnapshots(view, { now: world.now, lane });
    const operation = await readOperation(view, lane);
    const classified = operation && {
      waits: stored?.waits,
      ...operationStatus(operation, EVERYTHING, world.now),
    };
    const [shown, ...read] = [live, stored, alone?.operation, classified].map((seen) => ({
      waits: seen?.waits,
      // Only the harness knows what it drives and what it has registered.
      status: live?.status === "running" || live?.status === "blocked" ? undefined : seen?.status,
    }));
    for (const one of read)
      world.check(
        "readers agree with the harness",
        isDeepStrictEqual(shown, one),
        () => `${lane}${difference(shown, one)}`,
      );
    for (const wait of stored?.waits ?? [])
      world.count("waits", wait.lane && wait.kind !== "child" ? `${wait.kind} of a subagent` : wait.kind);
  }
}

/** Leaves out what only a live drive knows: that it runs, where it is parked, and output that is not yet stored. */
function storedPart(snapshot: LaneSnapshot, driven: boolean) {
  if (!snapshot.operation) return snapshot;
  const { status, missing, action: _action, streamingMessage: _streaming, ...rest } = snapshot.operation;
  const runningTools = rest.runningTools.map(({ partialResult: _partial, ...row }) => row);
  return { ...snapshot, operation: { ...rest, runningTools, ...(driven ? {} : { status, missing }) } };
}

/** Resumes each lane that nothing drives, and holds what happens to what its status foretold. */
export async function compareClassifier({ world, disk, promises }: Run, owner: Process) {
  for (const { name } of await owner.harness.lanes()) {
    if (owner.dead) return;
    const lane = await owner.harness.lane(name);
    const { operation } = await snapshotOf(owner.harness, name);
    if (!operation || operation.status === "running" || operation.status === "aborting") continue;
    // A resume also delivers what is due, of which the status says nothing.
    if (Number(disk.records.all("pending").get(`lane.timers/${name}`)) <= world.now) continue;
    // Nor does it of the background subagents that a resume gets going.
    const canMove = ({ operation: run }: LaneInfo) => run?.reportsTo === name && run.status !== "waiting";
    if ((await owner.harness.lanes()).some(canMove)) continue;
    // A resume asks a quota again, in case its limit has been raised.
    if (operation.waits?.some(({ kind }) => kind === "quota")) continue;
    const reason = operation.waits?.some(({ kind }) => kind === "approval") ? "approval" : "waiting";
    const commits = disk.log.length;
    const askedAt = world.now;
    // A crash can come between a subagent's question and the commit that says that its parent waits for it.
    const hadStoredItsWaits = (operation.waits ?? []).every(
      (wait) => wait.kind !== "child" || disk.records.all("index").has(`wait/child/${wait.invocationId}`),
    );
    let outcome = undefined as Outcome | undefined;
    owner.call(
      `${name}.resume, when ${operation.status}`,
      () => lane.resume(),
      (value) => {
        outcome = value;
        promises.outcome(value);
      },
    );
    await quiesce();
    // Commits take time even in a probe, and no status foretells an expiry that comes meanwhile.
    if (operation.waits?.some(({ until = 0 }) => until > askedAt && until <= world.now)) continue;
    const wrote = disk.log.length > commits;
    const suspension = outcome?.kind === "suspended" ? outcome : undefined;
    const stood = !wrote && suspension?.reason === reason;
    const holds = {
      blocked:
        !wrote &&
        suspension?.reason === "missing_identities" &&
        isDeepStrictEqual(suspension.missing, operation.missing),
      waiting: hadStoredItsWaits ? stood : suspension?.reason === reason,
      resumable: wrote || operation.waits?.some((wait) => wait.kind === "retry" && wait.until > world.now),
    }[operation.status];
    world.count("statuses", operation.status);
    const detail = `${operation.status}, but resume gave ${suspension?.reason ?? outcome?.kind} (wrote: ${wrote})`;
    world.check("the classifier foretells resume", holds || outcome?.kind === "action_required", detail);
  }
}

const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null;

function difference(left: unknown, right: unknown, path = ""): string {
  if (isObject(left) && isObject(right)) {
    const key = Object.keys({ ...left, ...right }).find((at) => !isDeepStrictEqual(left[at], right[at]));
    if (key) return difference(left[key], right[key], `${path}.${key}`);
  }
  return `${path}: ${JSON.stringify(left)?.slice(0, 300)} against ${JSON.stringify(right)?.slice(0, 300)}`;
}
