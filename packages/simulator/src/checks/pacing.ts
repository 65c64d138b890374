// When a request may be sent, by docs/runs.md. Only a reply that is in the ledger counts, since a crash or a power loss
// can keep Keelson from ever knowing of one.
import type { Run } from "../session/run.ts";
import { didTerminate } from "./results.ts";
import type { Item } from "./view.ts";
import { type Asked, isAnswer, type Reply } from "./witness.ts";

type Heard = Asked & { readonly reply: Reply };

/** The requests of a run whose replies are stored. */
export function heardBy({ disk, witness }: Run, runId: string): Heard[] {
  const bills = new Set(disk.records.usage.map(({ usage }) => usage.cacheRead));
  return witness
    .requestsOf(runId)
    .filter((asked): asked is Heard => !!asked.reply && bills.has(asked.reply.message.usage.cacheRead));
}

export const turnsIn = (heard: readonly Heard[]) =>
  heard.filter(({ purpose, isProbe, reply }) => /turn|poll/.test(purpose) && !isProbe && isAnswer(reply));

export function checkPacing(run: Run, runId: string, asked: Asked) {
  const heard = heardBy(run, runId);
  checkLimits(run, runId, heard);
  // The attempts that have failed since this request was first made.
  const isOther = ({ purpose, isProbe, reply }: Heard) =>
    purpose !== asked.purpose || (!isProbe && (isAnswer(reply) || reply.message.stopReason === "deferred"));
  const failed = heard.slice(heard.findLastIndex(isOther) + 1);
  const { failure, at = 0 } = failed.findLast(({ model }) => model === asked.model)?.reply ?? {};
  if (failure?.retryAfter && "delayMs" in failure.retryAfter) {
    const earlyMs = at + failure.retryAfter.delayMs - run.world.now;
    run.world.check("a Retry-After is honoured", earlyMs <= 0, `${runId} is ${earlyMs} ms early`);
  }
  // A search counts its attempts afresh for each question, and with a fallback an attempt is a pass through all models.
  if (failed.length > 0 && !run.settings.fallback && ![...failed, asked].some(({ isProbe }) => isProbe))
    checkRetry(
      run,
      runId,
      failed.map(({ reply }) => reply),
    );
}

function checkLimits({ world, witness }: Run, runId: string, heard: readonly Heard[]) {
  const { maxTurns, maxTokens } = witness.origins.get(runId)?.limits ?? {};
  const turns = turnsIn(heard).length;
  const tokens = heard.reduce((sum, { reply }) => sum + reply.message.usage.totalTokens, 0);
  if (maxTurns) world.check("limits hold", turns < maxTurns, `${runId} has had ${turns} turns`);
  if (maxTokens) world.check("limits hold", tokens < maxTokens, `${runId} has spent ${tokens} tokens`);
}

function checkRetry({ world, settings }: Run, runId: string, replies: readonly Reply[]) {
  const { failure: last, at } = replies.at(-1) as Reply;
  const isLasting = last && !(last.retryable || last.overflow || last.refused || last.filtered);
  world.check("a lasting failure is not retried", !isLasting, runId);
  if (!replies.every(isTransient)) return;

  const { maxAttempts, giveUpAfterMs, baseDelayMs = 1000, maxDelayMs = 60_000 } = settings.retry ?? {};
  const isPatient = giveUpAfterMs !== undefined || maxAttempts === undefined;
  const isOutage = (failure: Reply["failure"]) => isPatient && failure?.status !== undefined;
  const alike = replies.filter(({ failure }) => isOutage(failure) === isOutage(last)).length;
  if (!isOutage(last))
    world.check("attempts are bounded", alike < (maxAttempts ?? 5), `${runId} has failed ${alike} times`);
  // Jitter takes a quarter off, or three quarters while the provider answers others.
  const leastMs = Math.min(baseDelayMs * 2 ** (alike - 1), maxDelayMs) * (isOutage(last) ? 1 / 4 : 3 / 4);
  const waitedMs = world.now - at;
  world.check("a retry backs off", waitedMs >= leastMs, `${runId} waited ${waitedMs} of ${leastMs} ms`);
}

/** A stream that is cut or empty has no failure of its own. */
const isTransient = ({ failure }: Reply) => failure?.retryable ?? true;

/** A turn has something to answer, and each of the run's calls has its result. */
export function checkTurnIsDue(run: Run, runId: string, view: readonly Item[]) {
  const { world, witness } = run;
  const at = view.findLastIndex(({ message }) => message?.role === "assistant");
  const { entry, message } = view[at] ?? {};
  if (entry?.type !== "message" || message?.role !== "assistant") return;
  if (witness.placedBy.get(entry.id) !== runId) return;
  const calls = message.content.filter(({ type }) => type === "toolCall").length;
  const results = view.slice(at + 1).filter((item) => item.message?.role === "toolResult");
  world.check("no request is sent while a call has no result", results.length === calls, runId);
  const hasNews = view.length > at + 1 + calls || results.some((item) => !didTerminate(run, item));
  world.check("a run that has its answer asks no more", hasNews, runId);
}
