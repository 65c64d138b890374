import { isDeepStrictEqual } from "node:util";
import { adapt, type ModelRequest, ProviderContext } from "@keelson/core/internal";
import { brokenRule } from "@keelson/runtime/testing";
import { type Entry, messageText } from "@keelson/session";
import type { Poll } from "../application/model.ts";
import type { Run } from "../session/run.ts";
import type { Process } from "../world/process.ts";
import { checkContents, type Subject } from "./contents.ts";
import { checkRequestGuards } from "./guards.ts";
import { checkPacing, checkTurnIsDue } from "./pacing.ts";
import { viewAt } from "./view.ts";
import type { Asked } from "./witness.ts";

const STATES = { turn: "assistant", poll: "deferred", compaction: "summary", branch_summary: "summary" };

/** Checks a request as it reaches the port. */
export function checkRequest(
  run: Run,
  owner: Process,
  request: ModelRequest | Poll,
  asked: Asked,
  { lane, runId }: { readonly lane: string; readonly runId: string },
) {
  const { world, disk, promises, settings } = run;
  const { purpose } = request;
  const at = disk.records.all("op.state").get(runId)?.at;
  const isIntended = at === `${STATES[purpose]}.effect_pending` && !owner.requests.has(runId);
  world.check("an effect follows its intent", isIntended, `${purpose} at ${at}`);
  world.check("an abort holds", !promises.aborted.has(runId), `a request for ${runId}`);
  checkRequestGuards(
    run,
    owner,
    runId,
    asked,
    request.purpose === "poll" ? { options: request.options } : request,
  );
  if (purpose === "poll") return;
  checkPacing(run, runId, asked);
  const { maxTurns } = disk.records.get("op.meta", runId).settings.limits;
  world.check("limits hold", disk.records.tallyOf(runId).turns < maxTurns, runId);
  const rule = brokenRule(request);
  world.check("every request is valid", !rule, rule);
  const isFallback = request.model.id !== disk.records.captureOf(runId).model.modelId;
  if (isFallback) world.count("requests", `${purpose} to a fallback`);
  world.check("only a fallback stands in", !isFallback || settings.fallback, runId);

  const subject = { request, runId, isFallback, view: viewAt(run, disk.records.get("lane", lane).tipId) };
  checkContents(run, subject);
  if (purpose !== "turn") return;
  if (!request.probe) checkPreamble(run, subject, lane);
  checkTurnIsDue(run, runId, subject.view);
  checkEdits(run, request, lane);
  if (world.chance(0.2)) compareWithFresh(run, subject, lane);
}

/** Counts a request as it leaves the port. No quota is passed, whichever sessions and processes share it. */
export function checkQuota({ world, disk, settings }: Run) {
  for (const { key, per, requests = Number.POSITIVE_INFINITY } of settings.quotas ?? []) {
    const times = disk.volume.requestsUnder(key);
    times.push(world.now);
    const sent = times.filter((at) => per === "day" || at > world.now - 60_000).length;
    world.check("a quota is kept", sent <= requests, `${sent} requests under ${key}`);
  }
}

/** A turn has its own agent's system prompt, wherever a plain form puts that, and the tools that are active. */
function checkPreamble({ world, witness }: Run, { request, runId }: Subject, lane: string) {
  const { systemPrompt, messages, tools } = request;
  // Each subagent's prompt is its name, with which its lane's name begins.
  const own = /^(.*)\//.exec(lane)?.[1] ?? "Help.";
  const hasPrompt = (systemPrompt || messages.slice(0, 1).map(messageText).join()).includes(own);
  const names = tools.map(({ name }) => name);
  const hasTools =
    names.every((name) => witness.activeToolsOf(runId).includes(name)) &&
    (witness.hasLackedTools || names.includes("once"));
  world.check(
    "a turn has its agent's prompt and tools",
    (hasPrompt || request.probe) && hasTools,
    () => `${runId}: ${systemPrompt} [${names}]`,
  );
}

function checkEdits({ world, disk, invocations, invocationIds }: Run, request: ModelRequest, lane: string) {
  for (const message of request.messages) {
    for (const block of message.role === "assistant" ? message.content : []) {
      if (block.type !== "toolCall") continue;
      const { serial, edit } = block.arguments;
      const id = invocationIds.get(serial) ?? "";
      const ran = invocations.get(id)?.edit;
      // A branch that leaves before the result shows a call that did not run.
      if (ran && disk.records.transcript(lane).some((entry) => entry.id === id))
        world.check("the model is shown what ran", edit === ran, `${id} ran with ${ran}, not ${edit}`);
    }
  }
}

/** The one check that uses Keelson's own projection: what it has kept in memory is what it would make anew. */
function compareWithFresh({ world, disk, settings, witness }: Run, subject: Subject, lane: string) {
  const { request, runId, isFallback, view } = subject;
  const hasSecret = view.some(({ marks }) => marks.some((mark) => mark.startsWith("secret")));
  if (
    disk.records.get("op.state", runId).turn.recovery ||
    (hasSecret && witness.hooks.has("transform_context"))
  )
    return;
  const fresh = new ProviderContext(request.model, settings.entryProjectors);
  for (const entry of disk.records.transcript(lane)) fresh.addEntry(entry as Entry);
  const { changes } = fresh;
  // A fallback may be shown only the end, to which its changes then apply.
  if (isFallback && changes.length > 0) return;
  // The simulator does not know the system prompt, which one form moves into the first message.
  const { messages } = adapt({ systemPrompt: "", messages: fresh.capture()() }, changes);
  const from = isFallback ? -1 : changes.some(({ kind }) => kind === "no_system_role") ? 1 : 0;
  const same = isDeepStrictEqual(messages.slice(from), request.messages.slice(from));
  world.check("a request is the same after a restart", same, runId);
}
