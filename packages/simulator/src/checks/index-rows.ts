// A host finds work by the index alone. A row that is late strands a run, and one that is left over wakes it for ever.
import { isDeepStrictEqual } from "node:util";
import type { ToolCallState } from "@keelson/core/internal";
import { hasSums, type StretchStart, usageOf } from "@keelson/session";
import { laneIn, type Records } from "../session/records.ts";
import type { Run } from "../session/run.ts";

const NEVER = Number.POSITIVE_INFINITY;

/** Works out from the state which rows there must be, and compares. */
export function checkIndex({ world, disk: { records } }: Run) {
  const rows = [...records.all("index")].filter(([key]) => /^(due|untold|wait)\//.test(key));
  const owned = new Set<string>();
  // Nothing wakes a session that is set aside. Its rows are made again when it is released.
  const isAside = records.all("pending").has("aside");
  const dueAt = (suffix: string) => {
    const due = rows.find(([key]) => key.startsWith("due/") && key.endsWith(suffix));
    if (due) owned.add(due[0]);
    return due ? Number(due[1]) : NEVER;
  };
  for (const [lane, { operationId }] of records.all("lane")) {
    const [timersAt, firstAt] = [dueAt(`/lane.timers/${lane}`), deliversAt(records, lane)];
    const timers = () => `the timers of ${lane} are due at ${timersAt}, not ${firstAt}`;
    world.check("the index agrees with the state", timersAt === firstAt || isAside, timers);
    if (!operationId) continue;
    const at = dueAt(`/lane/${lane}`);
    const latest = movesBy(records, operationId);
    world.check(
      "no wake-up is lost",
      isAside || (latest === "some time" ? at < NEVER : at <= latest),
      () => `${lane} is due at ${at}, and can move at ${latest}`,
    );
    const isAborted = records.get("op.state", operationId).control.status !== "running";
    for (const call of records.callsOf(operationId)) {
      const listed = rows.flatMap(
        ([key]) => (key.endsWith(call.invocationId) && key.match(CALL_WAIT)?.[1]) || [],
      );
      const kinds = isAborted ? [] : [...new Set(waitsOf(call).map(({ kind }) => kind))];
      const agrees = isDeepStrictEqual(listed.sort(), kinds.sort());
      world.check(
        "the index agrees with the state",
        agrees,
        `${call.invocationId}: [${listed}], not [${kinds}]`,
      );
    }
  }
  const stray = rows.find(([key, value]) => {
    if (CALL_WAIT.test(key)) return !records.call(key.replace(CALL_WAIT, ""));
    if (key.startsWith("wait/")) return !records.all("op.state").has((value as { runId: string }).runId);
    if (key.startsWith("untold/")) return !records.all("index").has(key.replace("untold/", "wait/"));
    return !owned.has(key) && !records.all("pending").has(key.replace(/^due\/\d+\/(?=(result|sent)\/)/, ""));
  });
  world.check("an ended operation leaves nothing behind", !stray, stray?.[0]);
  const [listed, timed] = [listedTimes(records), storedTimes(records)];
  world.check(
    "the index agrees with the state",
    isDeepStrictEqual(listed, timed),
    () => `upcoming: [${listed}], not [${timed}]`,
  );
  const [runs, expected] = [indexedRuns(records), storedRuns(records)];
  world.check(
    "the index agrees with the state",
    isAside || isDeepStrictEqual(runs, expected),
    () => `[${runs}], not [${expected}]`,
  );
  const [indexed, spent] = [indexedTokens(records), sum(records.usage.map(({ usage }) => usage.totalTokens))];
  world.check("the index agrees with the state", indexed === spent, () => `${indexed} tokens, not ${spent}`);
}

function listedTimes(records: Records): string[] {
  return [...records.all("index").keys()]
    .filter((key) => key.startsWith("upcoming/"))
    .map((key) => key.split("/"))
    .map(([, kind, time]) => `${kind} ${Number(time)}`)
    .sort();
}

/** Each timer has a row, and so has each time at which a call's waits of one kind end. */
function storedTimes(records: Records): string[] {
  const running = [...records.all("op.state")].filter(([, { control }]) => control.status === "running");
  const waits = running
    .flatMap(([operationId]) => records.callsOf(operationId))
    .flatMap((call) => [
      ...new Map(waitsOf(call).map((wait) => [`${wait.kind} ${wait.until}`, wait])).values(),
    ])
    .flatMap(({ kind, until }) =>
      until === undefined ? [] : { kind: kind === "sleep" ? kind : "timeout", at: until },
    );
  return [...records.all("timer").values(), ...waits]
    .map(({ kind, at }) => `${kind} ${Math.ceil(at)}`)
    .sort();
}

function indexedRuns(records: Records): string[] {
  return [...records.all("index").keys()]
    .filter((key) => key.startsWith("run/"))
    .map((key) => key.replace(/\/\d{16}\//, "/"))
    .sort();
}

/** Each run has one row, under its status. */
function storedRuns(records: Records): string[] {
  const ended = [...records.all("result").values()].filter(({ operation }) => operation === "run");
  const open = [...records.all("op.meta").values()].filter(({ kind }) => kind === "run");
  const keys = [...records.all("index").keys()];
  const statusOf = (id: string) => {
    if (records.get("op.state", id).control.status !== "running") return "aborting";
    const isDueNow = keys.includes(`due/${"0".repeat(16)}/lane/${laneOf(records, id)}`);
    const isTrying = keys.includes(`wait/retry/${id}`) || keys.includes(`wait/deferred/${id}`);
    return isDueNow || isTrying ? "resumable" : "waiting";
  };
  return [
    ...ended.map(({ kind, runId }) => `run/${kind}/${runId}`),
    ...open.map(({ id }) => `run/${statusOf(id)}/${id}`),
  ].sort();
}

function laneOf(records: Records, operationId: string): string | undefined {
  return [...records.all("lane")].find(([, head]) => head.operationId === operationId)?.[0];
}

/** A row without sums is that of an open operation, whose tally has them. */
function indexedTokens(records: Records): number {
  const growing = [...records.all("lane").values()].flatMap(({ tally }) => tally?.stretch ?? []);
  const stretches = [...records.all("index")].flatMap(([key, value]) => {
    const row = value as StretchStart;
    if (!key.startsWith("spend/")) return [];
    return hasSums(row) ? row : growing.filter(({ firstSeq }) => firstSeq === row.firstSeq);
  });
  return sum(stretches.flatMap(({ sums }) => Object.values(sums).map((each) => usageOf(each).totalTokens)));
}

const sum = (numbers: readonly number[]) => numbers.reduce((total, each) => total + each, 0);

const CALL_WAIT = /^wait\/(approval|external|sleep|signal)\//;

/** What a call waits for, other than a child. */
export function waitsOf(call: ToolCallState): readonly { kind: string; until?: number | undefined }[] {
  if (call.status === "awaiting_approval")
    return call.approval ? [] : [{ kind: "approval", until: call.expiresAt }];
  if (call.status === "awaiting_result")
    return call.ended ? [] : [{ kind: "external", until: call.expiresAt }];
  if (call.status !== "effect_pending" || !call.suspended || !call.waits) return [];
  return call.waits.some(({ offer }) => offer) ? [] : call.waits;
}

/** The time by which an operation can take a step of its own. */
export function movesBy(records: Records, operationId: string): number | "some time" {
  const state = records.get("op.state", operationId);
  const { startedAt, timeoutMs = NEVER } = records.get("op.meta", operationId);
  const deadline = startedAt + timeoutMs;
  if (state.control.status !== "running") return 0;
  if ("notBefore" in state) return Math.min(state.notBefore, deadline);
  if (state.at === "deferred.suspended") return "some time";
  if (state.at !== "tools") return 0;
  const delegated = [
    ...[...records.all("op.meta").values()].map(({ parent }) => parent?.invocationId),
    ...[...records.all("background").values()].flat().map(({ awaitedBy }) => awaitedBy),
  ];
  const times = records
    .callsOf(operationId)
    .filter(({ status }) => status !== "outcome_ready" && status !== "completed")
    .slice(0, state.sequential ? 1 : undefined)
    .flatMap((call) => {
      const waits = waitsOf(call);
      if (waits.length > 0) return waits.map(({ until = NEVER }) => until);
      return delegated.includes(call.invocationId) ? NEVER : 0;
    });
  return times.length > 0 ? Math.min(deadline, ...times) : 0;
}

/** When a lane next has a message to deliver. A schedule has none while its last is unanswered. */
export function deliversAt(records: Records, lane: string): number {
  const queued = [...records.all("inbox")].flatMap(([key, { timer }]) => (laneIn(key) === lane ? timer : []));
  const { operationId, timers } = records.get("lane", lane);
  const times = [...records.all("timer")].flatMap(([key, timer]) => {
    const isHeld =
      timer.kind === "schedule" &&
      (queued.includes(timer.key) || (operationId && timer.runId === operationId));
    const isOwn = timer.kind === "schedule" ? laneIn(key) === lane : key.startsWith(`${timers?.queueId}/`);
    return isOwn && !isHeld ? timer.at : [];
  });
  return Math.min(...times);
}
