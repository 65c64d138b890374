import type { CommandOf } from "@keelson/core";
import { BACKGROUND_CONTEXT, messageText, Session } from "@keelson/session";
import { marksIn } from "../application/marks.ts";
import { someSender } from "../harness/act.ts";
import { SCHEDULES, SIGNALS } from "../harness/wait-actions.ts";
import { approve, deny, resolve, signal, someQuestion } from "./answers.ts";
import { type Act, awaitEnd } from "./client.ts";
import { checkApplied, type Kind, type Order } from "./order.ts";
import { send, someEntry } from "./send.ts";
import { CRONS, scheduleKey } from "./slots.ts";

/** Every kind of command, with its weight. One that has nothing to act on gives no order. */
export const COMMANDS: { [Of in Kind]: [weight: number, order: (act: Act) => Order<Of> | undefined] } = {
  send: [12, send],
  approve: [3, (act) => approve(act, someQuestion(act, "approval"))],
  deny: [1, (act) => deny(someQuestion(act, "approval"))],
  resolve: [3, (act) => resolve(act, someQuestion(act, "external"))],
  signal: [3, (act) => signal(act, act.world.pick(SIGNALS))],
  cancelQueued: [4, cancelQueued],
  schedule: [2, schedule],
  unschedule: [1, ({ world }) => ({ command: { kind: "unschedule", name: world.pick(SCHEDULES) } })],
  abort: [3, abort],
  continue: [2, continueRun],
  compact: [1, (act) => operation(act, { kind: "compact", lane: act.lane })],
  delete: [2, deleteSession],
  redact: [2, redact],
};

function cancelQueued({ world, records, life: { run } }: Act): Order<"cancelQueued"> | undefined {
  const unplaced = run.queued.filter(({ entryId }) => !records.entries.has(entryId));
  const item = world.pick(world.chance(0.8) ? unplaced : run.queued);
  if (!item) return undefined;
  return {
    command: { kind: "cancelQueued", entryId: item.entryId, lane: item.name },
    note: () => run.promises.cancelling.add(item.token),
    heard: (answer) => answer === "cancelled" && run.promises.cancelled.add(item.token),
  };
}

function schedule({ world, lane }: Act): Order<"schedule"> {
  const name = world.pick(SCHEDULES);
  const cron = world.pick(CRONS);
  const command = {
    kind: "schedule",
    name,
    cron,
    message: `slot ${name}`,
    lane,
    ...someSender(world),
  } as const;
  return {
    command,
    note({ schedules, run: { promises } }) {
      schedules.add(scheduleKey(lane, command));
      promises.schedulers.set(command.message, [
        ...(promises.schedulers.get(command.message) ?? []),
        command,
      ]);
    },
  };
}

function abort({ world, life, lane, head }: Act): Order<"abort"> {
  const ifActor = world.chance(0.1) ? world.pick([null, "ann"]) : undefined;
  const operationId = world.chance(0.5) ? (head?.operationId ?? head?.lastOperationId) : undefined;
  const command = { kind: "abort", lane, operationId, ifActor, keepBackground: world.chance(0.3) } as const;
  return {
    command,
    note: ({ run }) => run.promises.aborting.add(lane),
    heard({ operationId: id, background = [] }, act) {
      const { records } = life.disk;
      // The abort of a session that is set aside names the last run if none is open.
      if (life.exits.timesAside > 0 && records.all("result").has(id)) return;
      const { actor = null } = records.all("op.meta").get(id) ?? records.get("result", id);
      const isNamed = (operationId ?? id) === id || background.some((child) => child.id === id);
      const keeps = !command.keepBackground || background.length === 0;
      checkApplied(act, isNamed && keeps && (ifActor === undefined || ifActor === actor), command);
      for (const stopped of [{ id }, ...background]) life.run.promises.aborted.add(stopped.id);
    },
  };
}

function continueRun(act: Act) {
  const { world, lane, head } = act;
  const terms = world.pick([
    {},
    {},
    { at: someEntry(act) },
    { ifTip: head?.tipId },
    { failedRun: head?.lastOperationId },
  ]);
  return operation(act, { kind: "continue", lane, ...terms });
}

/** A command that starts an operation, under an id that makes it safe to repeat. */
export function operation<Of extends "continue" | "compact">({ world }: Act, command: CommandOf<Of>) {
  let firstId: string | undefined;
  const order: Order<"continue"> = {
    command: { ...(command as CommandOf<"continue">), operationId: `op${world.serial()}` },
    heard({ operationId, result }, act) {
      const { disk, exits } = act.life;
      world.check("a repeat changes nothing", (firstId ?? operationId) === operationId, operationId);
      firstId = operationId;
      // A release may name a run that is still to begin.
      if (exits.timesAside > 0 && !disk.records.all("admission").has(operationId)) return;
      world.check("acknowledged means synced", disk.isDurable(`admission/${operationId}`), operationId);
      awaitEnd(act, `result(${operationId})`, result, () => operationId);
    },
  };
  return order as unknown as Order<Of>;
}

function deleteSession({ world, life }: Act): Order<"delete"> {
  const existed = life.state === "stored";
  return {
    command: { kind: "delete" },
    heard: () => world.check("a deleted session stays gone", !existed || life.state === "erased", life.id),
  };
}

function redact({ world, life, records }: Act): Order<"redact"> | undefined {
  const entryId = world.pick([...(world.chance(0.7) ? records.messages : records.entries).keys()]);
  if (!entryId) return undefined;
  const said = records.messages.get(entryId);
  const text = said && marksIn(messageText(said)).find((mark) => mark.startsWith("in"));
  return {
    command: { kind: "redact", entryId },
    async heard() {
      if (!text) return;
      for await (const record of Session.dump(await life.disk.view(), BACKGROUND_CONTEXT))
        world.check(
          "what is redacted is gone",
          !JSON.stringify(record).includes(text),
          `the store has ${text}`,
        );
    },
  };
}
