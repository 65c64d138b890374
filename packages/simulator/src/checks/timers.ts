import { messageText, type UserMessage } from "@keelson/session";
import { tokenOf } from "../application/marks.ts";
import type { Change } from "../session/records.ts";
import type { Run } from "../session/run.ts";

/** A delayed message waits its time. Each slot fires once, and only when it has come. */
export function checkTimers(
  { world, promises, disk: { records } }: Run,
  changes: readonly Change[],
  said: readonly UserMessage[],
) {
  for (const message of said) {
    const text = messageText(message);
    const notBefore = promises.notBefore.get(tokenOf(text));
    if (notBefore) world.check("a timer waits its time", world.now >= notBefore, text.slice(0, 10));
    if (notBefore) world.count("endings", "a delayed message");
    if (!text.startsWith("slot ")) continue;

    world.count("endings", "a slot");
    const second = ({ timestamp }: UserMessage) => Math.floor(timestamp / 1000);
    const alike = [...records.messages].filter(([, other]) => messageText(other) === text);
    const twin = alike.some(([, other]) => other !== message && second(other) === second(message));
    world.check("a slot fires once", !twin, text);
    const ats = changes.flatMap(({ name, before }) =>
      name === "timer" && before && messageText(before.message) === text ? before.at : [],
    );
    world.check("a timer waits its time", Math.min(...ats) <= message.timestamp, text);
  }
  // A slot that has come is passed only by firing it, or by a schedule of other times.
  const schedules = (side: "before" | "after") =>
    changes.flatMap((change) =>
      change.name === "timer" && change[side]?.kind === "schedule" ? change[side] : [],
    );
  for (const { name, cron, at } of schedules("before").filter((timer) => timer.kind === "schedule")) {
    const next = schedules("after").findLast(
      (timer) => timer.kind === "schedule" && timer.name === name && timer.cron === cron,
    );
    const fired = said.some((message) => messageText(message) === `slot ${name}`);
    if (next && next.at !== at) world.check("no slot is skipped", fired, name);
  }
}
