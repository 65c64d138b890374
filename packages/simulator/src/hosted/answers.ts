// The commands that end a wait.
import type { Question } from "@keelson/core";
import { newMark } from "../application/marks.ts";
import type { Act } from "./client.ts";
import { checkApplied, give, type Order } from "./order.ts";

/** Answers a question as the person who was told of it would. */
export function answerQuestion(act: Act, { kind, invocationId }: Pick<Question, "kind" | "invocationId">) {
  if (kind === "external") return give(act, resolve(act, invocationId));
  return act.world.chance(0.7) ? give(act, approve(act, invocationId)) : give(act, deny(invocationId));
}

export function someQuestion({ world, life }: Act, kind: Question["kind"]) {
  return world.pick(
    life.disk.records.callsThatAre(kind === "approval" ? "awaiting_approval" : "awaiting_result"),
  );
}

export function approve(
  { world, life }: Act,
  invocationId: string | undefined,
): Order<"approve"> | undefined {
  if (!invocationId) return undefined;
  const asked = life.disk.records.call(invocationId);
  const args =
    asked && "args" in asked && world.chance(0.3) ? { ...asked.args, edit: world.serial() } : undefined;
  const command = { kind: "approve", invocationId, args, by: "ann" } as const;
  return {
    command,
    note: ({ run }) => run.promises.approving.add(invocationId),
    heard(decision, act) {
      checkApplied(act, decision.decision === "approved" && decision.args?.edit === args?.edit, command);
      life.run.promises.decision(invocationId, decision);
    },
  };
}

export function deny(invocationId: string | undefined): Order<"deny"> | undefined {
  if (!invocationId) return undefined;
  const command = { kind: "deny", invocationId, reason: "No." } as const;
  return {
    command,
    heard(decision, act) {
      checkApplied(act, decision.decision !== "approved", command);
      act.life.run.promises.decision(invocationId, decision);
    },
  };
}

export function resolve(
  { world, life }: Act,
  invocationId: string | undefined,
): Order<"resolve"> | undefined {
  if (!invocationId) return undefined;
  const result = newMark(world, "answer");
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
