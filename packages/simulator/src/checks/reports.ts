import type { InboxItem } from "@keelson/core/internal";
import type { UserMessage } from "@keelson/session";
import type { Change, Records } from "../session/records.ts";
import type { Run } from "../session/run.ts";

const reporterOf = (item: InboxItem | undefined) =>
  item?.body.type === "message" && item.body.message.role === "user"
    ? item.body.message.subagent?.lane
    : undefined;

/** A background subagent's end and its report are one commit, and a stopped one wakes nobody. */
export function checkReports(
  { world, disk: { records } }: Run,
  changes: readonly Change[],
  said: readonly UserMessage[],
) {
  const listed = [...records.all("background").values()].flat().map(({ id }) => id);
  const atWork = [...records.all("op.meta").values()].flatMap(({ id, background }) => (background ? id : []));
  world.check(
    "a parent knows its subagents",
    String(listed.sort()) === String(atWork.sort()),
    `[${listed}], not [${atWork}]`,
  );

  for (const { name, key, before, after } of changes) {
    if (name === "result" && after?.reportsTo) {
      const { queued, placed } = reportsOf(records, after.lane);
      world.count("endings", `a background subagent that is ${after.kind}`);
      if (after.kind === "aborted" || wasStopped(changes, key)) {
        const isQuiet = placed === 0 && queued.every(({ kind }) => kind === "nextRun");
        world.check("a stopped subagent wakes nobody", isQuiet, key);
      } else {
        const wakes = placed > 0 || queued.some(({ kind }) => kind === "steer");
        world.check(
          "a subagent reports once",
          wakes && records.get("lane", after.reportsTo).operationId,
          `${key} woke nobody`,
        );
      }
    }
    const lane = name === "inbox" && !after && reporterOf(before);
    if (lane && countOf(records, lane) === 0) {
      // Only the commit that ends a call for this subagent may take its report away.
      const id = lane.slice(lane.indexOf("/") + 1);
      const isTaken = changes.some(
        (call) =>
          call.name === "op.call" &&
          call.before?.status === "effect_pending" &&
          call.before.args.id === id &&
          call.after?.status !== "effect_pending",
      );
      world.check("a subagent reports once", isTaken, `the report of ${id} is lost`);
    }
  }
  for (const { subagent } of said)
    if (subagent)
      world.check(
        "a subagent reports once",
        countOf(records, subagent.lane) === 1,
        `${subagent.lane} reports twice`,
      );
}

/** A run that was stopped can still fail as it winds down. One that is out of time was not stopped. */
function wasStopped(changes: readonly Change[], runId: string) {
  return changes.some(
    ({ name, key, before }) =>
      name === "op.state" &&
      key === runId &&
      before?.control.status === "cancel_requested" &&
      before.control.cause !== "timeout",
  );
}

function reportsOf(records: Records, lane: string) {
  const queued = [...records.all("inbox").values()].filter((item) => reporterOf(item) === lane);
  const placed = [...records.messages].filter(
    ([id, { subagent }]) => subagent?.lane === lane && records.entries.has(id),
  );
  return { queued, placed: placed.length };
}

function countOf(records: Records, lane: string) {
  const { queued, placed } = reportsOf(records, lane);
  return queued.length + placed;
}
