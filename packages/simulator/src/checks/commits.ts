import type { StoredResult, StoredState } from "@keelson/core/internal";
import { messageText, type NewEntry, type Write } from "@keelson/session";
import { PROBE_ANSWER } from "../application/model.ts";
import { type Applied, type Change, laneIn, type Records } from "../session/records.ts";
import type { Run } from "../session/run.ts";
import type { Process } from "../world/process.ts";
import { checkActors } from "./actors.ts";
import { checkIntent } from "./calls.ts";
import { checkSummary, checkTips } from "./contents.ts";
import { checkNothingUnchecked, checkSummaryGuard } from "./guards.ts";
import { checkIndex } from "./index-rows.ts";
import { checkProgress } from "./liveness.ts";
import { checkOutcome, checkResponse } from "./outcomes.ts";
import { checkQueues } from "./queues.ts";
import { checkReports } from "./reports.ts";
import { checkReport, checkToolResult } from "./results.ts";
import { checkSignals } from "./signals.ts";
import { checkTimers } from "./timers.ts";

/** Checks what must hold after every commit, since a crash can make any commit the last. */
export function checkCommit(run: Run, writes: readonly Write[], applied: Applied, owner: Process) {
  const { world, promises } = run;
  const { moved, changes, said } = applied;
  const { records } = run.disk;
  world.story?.tell(`commit ${run.disk.log.length}: ${describe(writes, changes).join(", ")}`);
  for (const token of moved) {
    const places = records.places.get(token);
    const holds = places === 1 || (places === 0 && promises.cancelling.has(token));
    world.check("input is in exactly one place", holds, `${token} is in ${places}`);
  }
  for (const { name, key, before, after } of changes) {
    if (name === "op.state" && after) world.count("states", after.at);
    if (name === "op.call" && after) world.count("call states", after.status);
    if (name === "op.call" && !before && after?.status === "effect_pending")
      world.count("shared commits", "a response and its calls' intents");
    if (name === "op.state" && before?.at === "tools" && after?.at === "assistant.effect_pending")
      world.count("shared commits", "a result and the next request's intent");
    const capture = name === "op.meta" ? after?.capture : name === "op.capture" && after;
    if (capture) run.witness.activeToolsOf(key).push(...capture.activeToolNames);
    if (name === "op.meta" && after?.parent) {
      run.parents.set(key, records.get("lane", after.parent.lane).operationId ?? undefined);
    }
    if (
      name === "op.state" &&
      before &&
      "notBefore" in before &&
      !before.quota &&
      after &&
      after.at !== before.at
    ) {
      world.check("a retry waits its time", world.now >= before.notBefore, key);
    }
    if (name === "result") {
      world.check("a result never changes", after && !before, key);
      if (after) checkResult(run, after);
    }
  }
  if (changes.filter(({ name }) => name === "op.state").length > 1)
    world.count("shared commits", "several runs");
  // Many commits hold only these, on which no row depends.
  if (
    writes.length > changes.length ||
    changes.some(({ name }) => !/^op\.(frames|memo|checkpoint)$/.test(name))
  )
    checkIndex(run);
  checkActors(run, writes, changes, owner);
  checkMeaning(run, writes, applied, owner);
  checkSignals(run, changes);
  checkTimers(run, changes, said);
  checkReports(run, changes, said);
  for (const change of changes) checkFallback(run, change, owner);
  checkLedger(run, writes, changes, owner);
  const stray = strayRecord(records);
  world.check("an ended operation leaves nothing behind", !stray, stray);
  for (const [key, { sendId, entryId }] of records.all("inbox")) {
    if (sendId === undefined) continue;
    const lane = laneIn(key);
    world.check(
      "a sent message is answered",
      // A stand-in leaves its run for a harness with the agent to begin.
      records.get("lane", lane).operationId ?? records.all("pending").get(`sent/${lane}`),
      `${entryId} is stranded`,
    );
  }
}

/** Holds a commit to what the provider, the tools and the hooks have seen and done. */
function checkMeaning(run: Run, writes: readonly Write[], { changes, said }: Applied, owner: Process) {
  checkNothingUnchecked(run, writes);
  for (const entry of writes.flatMap((write) => (write.type === "entry" ? write.entry : []))) {
    checkEntry(run, entry);
    checkResponse(run, owner, entry);
    checkSummaryGuard(run, owner, entry);
    checkSummary(run, entry);
    if (entry.type === "message" && entry.message.role === "toolResult")
      checkToolResult(run, owner, entry.id, entry.message);
  }
  for (const change of changes) {
    checkIntent(run, owner, change);
    if (change.name === "result" && change.after) checkOutcome(run, owner, change.after, changes);
  }
  for (const message of said) checkReport(run, message);
  checkQueues(run, writes, changes);
  checkTips(run, changes);
  checkProgress(run, writes, changes);
}

function checkResult({ world, disk, parents, settings }: Run, result: StoredResult) {
  const { records } = disk;
  if (result.operation === "run" && !parents.has(result.runId)) {
    const kept = records.all("pending").has(`result/${result.runId}`);
    world.check(
      "the outbox holds each result",
      kept === (settings.outbox && !result.reportsTo),
      result.runId,
    );
  }
  // A run at its limit hands sent messages on to the run that its end starts.
  const idle = !records.get("lane", result.lane).operationId;
  if (result.operation === "run" && result.kind === "completed" && idle) {
    const prefix = `${JSON.stringify(result.lane)}/`;
    const left = [...records.all("inbox")].find(
      ([key, { kind }]) => key.startsWith(prefix) && kind !== "nextRun",
    );
    world.check("a run completes only with no input due", !left, left?.[0]);
  }
  if (result.error) world.count("failures", result.error.code);
  const worksFor = (runId?: string): boolean =>
    runId === result.runId || (runId !== undefined && worksFor(parents.get(runId)));
  const spent = disk.records.usage.reduce((sum, row) => sum + (worksFor(row.runId) ? row.usage.input : 0), 0);
  const detail = `${result.runId} reports ${result.usage.input} tokens, and its rows hold ${spent}`;
  world.check("the ledger matches the requests", result.usage.input === spent, detail);
}

function checkEntry({ world }: Run, entry: NewEntry) {
  const text = entry.type === "message" ? messageText(entry.message) : "summary" in entry && entry.summary;
  world.check("a probe's answer is thrown away", text !== PROBE_ANSWER, entry.id);
  for (const { kind } of ("adapted" in entry && entry.adapted) || [])
    world.count("changes of a history", kind);
}

function responseIdOf(state: StoredState | undefined) {
  if (state?.at === "tools") return state.responseId;
  return state && "request" in state ? state.request.responseId : undefined;
}

/** What follows a turn's request that the provider has failed. */
function checkFallback({ world, disk }: Run, { name, key, before, after }: Change, owner: Process) {
  if (name !== "op.state" || before?.at !== "assistant.effect_pending" || !after) return;
  const request = owner.requests.get(key);
  if (!request?.failure || request.signal.aborted || responseIdOf(after) === responseIdOf(before)) return;
  const { retryable, outOfQuota, overflow, refused, filtered } = request.failure;
  if (before.request.model.modelId !== disk.records.captureOf(key).model.modelId)
    world.check("no lane is compacted for a fallback", after.at !== "summary.deciding", key);
  else if (!overflow && !refused) {
    // A search for what a filter blocks goes on, but with the same model.
    const searches =
      filtered &&
      (before.turn.recovery ?? after.turn.recovery) &&
      !after.turn.tried?.some(({ failure }) => failure.filtered);
    world.check("a lasting fault never falls back", retryable || outOfQuota || searches, key);
  }
}

/** The commit that settles a request has its one row, and no other commit has a row that cost anything. */
function checkLedger({ world }: Run, writes: readonly Write[], changes: readonly Change[], owner: Process) {
  const rows = writes.flatMap((write) =>
    write.type === "usage" && (write.row.source === "assistant" || write.row.source === "summary")
      ? write.row
      : [],
  );
  for (const { name, key, before, after } of changes) {
    if (name !== "op.state") continue;
    const request = owner.requests.get(key);
    // One commit can settle a request and intend the next, so the state alone does not tell.
    if (!request || (after?.at === before?.at && responseIdOf(after) === responseIdOf(before))) continue;
    owner.requests.delete(key);
    const index = rows.findIndex(({ runId }) => runId === key);
    const [row] = index < 0 ? [] : rows.splice(index, 1);
    const billed = row?.usage.cacheRead ?? 0;
    // A response that comes after the runtime gave up on it may or may not be heard.
    const amount = billed === request.billed || (billed === 0 && request.signal.aborted);
    const holds = amount && (row !== undefined || request.purpose === "poll");
    world.check(
      "the ledger matches the requests",
      holds,
      `${key} was billed ${request.billed}, not ${billed}`,
    );
  }
  const unexplained = rows.find(({ usage }) => usage.totalTokens > 0);
  world.check("the ledger matches the requests", !unexplained, "a row has no request");
}

/** The address of a record that belongs to no open operation, if there is one. */
function strayRecord(records: Records) {
  const open = new Set();
  const owned = new Set();
  for (const [lane, { operationId }] of records.all("lane")) {
    if (records.all("pending").get(`lane/${lane}`) !== operationId) return `pending/lane/${lane}`;
    if (!operationId) continue;
    open.add(operationId);
    owned.add(responseIdOf(records.all("op.state").get(operationId)));
  }
  for (const call of records.all("op.call").values()) {
    if (call.status === "effect_pending" || call.status === "awaiting_result") owned.add(call.invocationId);
  }
  for (const name of ["op.meta", "op.state", "op.capture"] as const) {
    for (const key of records.all(name).keys()) if (!open.has(key)) return `${name}/${key}`;
  }
  for (const name of ["op.call", "op.frames", "op.memo", "op.checkpoint", "op.external"] as const) {
    for (const key of records.all(name).keys()) if (!owned.has(key.split("/")[0])) return `${name}/${key}`;
  }
  for (const [key, { parent }] of records.all("op.meta")) {
    if (parent && !owned.has(parent.invocationId)) return `the child run ${key}`;
  }
  return undefined;
}

/** A commit in a few words for each write. */
function describe(writes: readonly Write[], changes: readonly Change[]) {
  const added = writes.flatMap((write) => {
    if (write.type === "usage") return `+usage ${write.row.source}`;
    if (write.type !== "entry") return [];
    if (write.entry.type !== "message") return `+${write.entry.type}`;
    const { message } = write.entry;
    const ending = message.role === "assistant" ? message.stopReason : "";
    return `+${message.role} ${ending}"${messageText(message).slice(0, 30).trimEnd()}"`;
  });
  return [...added, ...changes.flatMap(describeChange)];
}

function describeChange({ name, key, after }: Change) {
  if (name === "op.state" && after)
    return `${key} → ${after.at}${after.control.status === "running" ? "" : " (aborting)"}`;
  if (name === "op.call" && after)
    return `${after.toolName} ${after.invocationId} → ${after.status}${"suspended" in after && after.suspended ? " (suspended)" : ""}`;
  if (name === "result") return `${key} ended ${after?.kind} ${after?.error?.code ?? ""}`;
  if (name === "admission") return `${key} accepted on ${after?.lane}`;
  return /inbox|memo|frames|checkpoint|pins|kept|timer|background|external/.test(name)
    ? `${after === undefined ? "delete" : "write"} ${name}`
    : [];
}
