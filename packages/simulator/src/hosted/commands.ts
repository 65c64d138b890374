import type { Command, CommandOf, Question } from "@keelson/core";
import type { CommandResult } from "@keelson/host";
import { BACKGROUND_CONTEXT, messageText, Session } from "@keelson/session";
import { marksIn, newInput } from "../application/marks.ts";
import { someSender } from "../harness/act.ts";
import { SCHEDULES, SIGNALS } from "../harness/wait-actions.ts";
import type { Records } from "../session/records.ts";
import type { Success } from "../world/process.ts";
import { type Act, awaitEnd, call } from "./client.ts";
import type { Life } from "./life.ts";
import { CRONS } from "./slots.ts";

type Kind = Command["kind"];

/** A command, what the checks must know of it beforehand, and what its acknowledgement promises. */
interface Order<Of extends Kind> {
  readonly command: CommandOf<Of>;
  note?(life: Life): void;
  heard?(value: Success<CommandResult<Of>>, act: Act): unknown;
}

const OUTPUT = { type: "object", required: ["done"] };

/** Every kind of command, with its weight. One that has nothing to act on gives no order. */
export const COMMANDS: { [Of in Kind]: [weight: number, order: (act: Act) => Order<Of> | undefined] } = {
  send: [12, send],
  approve: [3, (act) => approve(act, someQuestion(act, "approval"))],
  deny: [1, (act) => deny(someQuestion(act, "approval"))],
  resolve: [3, (act) => resolve(act, someQuestion(act, "external"))],
  signal: [3, (act) => signal(act, act.world.pick(SIGNALS))],
  cancelQueued: [2, cancelQueued],
  schedule: [2, schedule],
  unschedule: [1, ({ world }) => ({ command: { kind: "unschedule", name: world.pick(SCHEDULES) } })],
  abort: [3, abort],
  continue: [2, continueRun],
  compact: [1, (act) => operation(act, { kind: "compact", lane: act.lane })],
  delete: [2, deleteSession],
  redact: [2, redact],
};

/** Gives a command through the act's process, and keeps it for any later process to repeat. */
export function give<Of extends Kind>(act: Act, order: Order<Of> | undefined, isRepeat = false): unknown {
  if (!order) return undefined;
  const { command, note, heard } = order as unknown as Order<Kind>;
  const { kind, message: _message, ...fields } = { message: undefined, ...command };
  const { world, life } = act;
  world.count("commands", kind);
  if (!isRepeat && kind !== "delete")
    act.site.repeatable.push({ life, again: (node) => give({ ...act, node }, order, true) });
  return call(act, {
    label: `${kind}(${world.story ? JSON.stringify(fields) : ""})`,
    makes: kind === "send" || kind === "schedule",
    deletes: kind === "delete",
    note,
    make: (host, context) => host.execute(life.id, command, context),
    heard: (value) => heard?.(value, act),
  });
}

/** Answers a question as the person who was told of it would. */
export function answerQuestion(act: Act, { kind, invocationId }: Pick<Question, "kind" | "invocationId">) {
  if (kind === "external") return give(act, resolve(act, invocationId));
  return act.world.chance(0.7) ? give(act, approve(act, invocationId)) : give(act, deny(invocationId));
}

function someQuestion({ world, life }: Act, kind: Question["kind"]) {
  return world.pick(
    life.disk.records.callsThatAre(kind === "approval" ? "awaiting_approval" : "awaiting_result"),
  );
}

const someEntry = ({ world, records }: Act) => world.pick([null, ...records.entries.keys()]);

function send(act: Act): Order<"send"> {
  const { world, site, lane, head } = act;
  const { token, text: message } = newInput(world);
  const sometimes = <T>(name: string, value: () => T) =>
    world.chance(0.08 * world.intensity(name)) ? value() : undefined;
  const delays = [0, 20, 150, 2000, site.deployment.hasLongWaits ? 90_000 : 5000] as const;
  const options = {
    id: token,
    whenBusy: world.pick(["steer", "followUp", undefined]),
    notBefore: world.chance(0.2 * world.intensity("delayed messages"))
      ? world.now + world.pick(delays)
      : undefined,
    at: sometimes("runs of their own", () => someEntry(act)),
    output: sometimes("runs of their own", () => OUTPUT),
    limits: sometimes("runs of their own", () => ({ maxTurns: 1 })),
    ifTip: sometimes("conditions", () => head?.tipId ?? null),
    clientData: sometimes("conditions", () => ({ token })),
    ...someSender(world),
  };
  let firstEntryId: string | undefined;
  return {
    command: { kind: "send", lane, message, ...options },
    note: ({ run }) => run.promises.sending(token, options),
    heard({ entryId, duplicate, answer }, by) {
      const { run, disk } = by.life;
      const isSame = firstEntryId === undefined || (duplicate && entryId === firstEntryId);
      // Of two calls that are under way together, the duplicate may be answered first.
      world.check("a repeat changes nothing", isSame || entryId === firstEntryId, token);
      firstEntryId = entryId;
      run.promises.input(token);
      run.queued.push({ token, name: lane, entryId });
      if (world.chance(0.7))
        awaitEnd(by, `answer(${token})`, answer, () => takerOf(disk.records, token, entryId));
    },
  };
}

/** The first run to end with a message in its history or among what it drained, or null if the message was taken back. */
function takerOf(records: Records, token: string, entryId: string) {
  if (records.places.get(token) === 0) return null;
  for (const { runId, tipId, drained } of records.all("result").values()) {
    if (drained && [...drained.steer, ...drained.followUp].some((item) => item.entryId === entryId))
      return runId;
    for (let id = tipId; id; id = records.entries.get(id)?.parentId ?? null) if (id === entryId) return runId;
  }
  return undefined;
}

function approve({ world, life }: Act, invocationId: string | undefined): Order<"approve"> | undefined {
  if (!invocationId) return undefined;
  const asked = life.disk.records.call(invocationId);
  const args =
    asked && "args" in asked && world.chance(0.3) ? { ...asked.args, edit: world.serial() } : undefined;
  return {
    command: { kind: "approve", invocationId, args, by: "ann" },
    note: ({ run }) => run.promises.approving.add(invocationId),
    heard: (decision) => life.run.promises.decision(invocationId, decision),
  };
}

function deny(invocationId: string | undefined): Order<"deny"> | undefined {
  if (!invocationId) return undefined;
  return {
    command: { kind: "deny", invocationId, reason: "No." },
    heard: (decision, { life }) => life.run.promises.decision(invocationId, decision),
  };
}

function resolve({ world, life }: Act, invocationId: string | undefined): Order<"resolve"> | undefined {
  if (!invocationId) return undefined;
  const result = `answer${world.serial()}`;
  return {
    command: { kind: "resolve", invocationId, result },
    heard: () => life.run.promises.resolution(invocationId, result),
  };
}

/** A signal's value is its id, by which it is followed. Some do not fit the schema of some waits. */
export function signal({ world, life }: Act, name: string): Order<"signal"> {
  const id = `${world.chance(0.2) ? "bad" : "good"}${world.serial()}`;
  return { command: { kind: "signal", name, value: id, id }, heard: () => life.run.promises.signal(id) };
}

function cancelQueued({ world, life: { run } }: Act): Order<"cancelQueued"> | undefined {
  const item = world.pick(run.queued.slice(-3));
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
  return { command: { kind: "schedule", name, cron, message: `slot ${name}`, lane, ...someSender(world) } };
}

function abort({ world, life, lane, head }: Act): Order<"abort"> {
  const ifActor = world.chance(0.1) ? world.pick([null, "ann"]) : undefined;
  const operationId = world.chance(0.5) ? (head?.operationId ?? head?.lastOperationId) : undefined;
  return {
    command: { kind: "abort", lane, operationId, ifActor, keepBackground: world.chance(0.3) },
    heard({ operationId: id, background = [] }) {
      // The abort of a session that is set aside names the last run if none is open.
      if (life.exits.timesAside > 0 && life.disk.records.all("result").has(id)) return;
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
