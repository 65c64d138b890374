// What the tests of timelines share. Each run is named `run`, and begins with a prompt at the time 0.
import { readTimeline } from "@keelson/core/read";
import { BACKGROUND_CONTEXT } from "@keelson/session";
import { ended, mark, prompt, response, sessionOf } from "../records.ts";

export const timelineOf = async (records, runId = "run") =>
  readTimeline(await sessionOf(records), { runId, now: 50_000 }, BACKGROUND_CONTEXT);

/** The spans of a run whose last record says how it stands. */
export const spansSoFar = async (...records) => (await timelineOf([prompt("prompt", 0), ...records])).spans;

/** The spans of a run that ended at 100,000. */
export const spansOf = (...records) => spansSoFar(...records, ended("run"));

export const FAILED = { message: { stopReason: "error", errorMessage: "Overloaded" } };

export const answered = (startedAt, at, fields) =>
  response(`response${at}`, at, [], { startedAt, ...fields });
export const waits = (invocationId, at, ...all) => mark("waits", at, { invocationId, waits: all });
export const entered = (invocationId, at, fields) => mark("entry", at, { invocationId, ...fields });

export const span = (kind, name, startedAt, endedAt, fields) => ({
  kind,
  name,
  startedAt,
  endedAt,
  ...fields,
});
export const request = (startedAt, endedAt, fields) =>
  span("request", "m", startedAt, endedAt, { provider: "p", tokens: 0, costUsd: 0, ...fields });
export const downtime = (startedAt, endedAt, recovered) =>
  span("downtime", "", startedAt, endedAt, { recovered });

/** A span of the call `a`. */
export const ofCall = (kind, startedAt, endedAt, fields) =>
  span(kind, "pay", startedAt, endedAt, { invocationId: "a", ...fields });
