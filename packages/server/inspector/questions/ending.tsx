import type { Context } from "keelson";
import { ApiError, type WaitOutcome } from "../../src/client/index.ts";
import { client } from "../api.ts";
import { spelled, when } from "../format.ts";
import { Text } from "../parts.tsx";
import type { Asked, Choice, Reply } from "./replies.ts";

/** How a question ended. It is `gone` if the store no longer knows. */
export interface Ending extends Omit<WaitOutcome, "status"> {
  readonly status: Exclude<WaitOutcome["status"], "open"> | "gone";
}

const WORDS: Readonly<Record<Ending["status"], string>> = {
  approved: "Approved",
  denied: "Denied",
  resolved: "Answered",
  expired: "Timed out",
  interrupted: "A new message ended the wait",
  stopped: "Its run was stopped",
  asked_again: "Asked again, because its arguments were refused or have changed",
  gone: "No longer in the store",
};

const NOUNS: Readonly<Record<Choice, string>> = {
  approve: "approval",
  deny: "denial",
  answer: "answer",
  fail: "answer",
};

/** How a question ended, or undefined if it is open. */
export async function loadEnding(asked: Asked, context?: Context): Promise<Ending | undefined> {
  try {
    const { status, ...rest } = await client.waitOutcome(asked.sessionId, asked, context);
    return status === "open" ? undefined : { status, ...rest };
  } catch (error) {
    // Not any 404: a proxy may give one while the server is away.
    if (error instanceof ApiError && ["NotFound", "SessionNotFound"].includes(error.name))
      return { status: "gone" };
    throw error;
  }
}

/** Who ended a question and how, and what that means for a reply that is still in this tab. */
export function EndingLines({ ending, reply }: { ending: Ending; reply: Reply | undefined }) {
  const { status, by, args, decidedAt, reason } = ending;
  return (
    <div class="verdict" role={reply ? "alert" : "status"}>
      {reply && <p class="problem">{fateOf(reply)}</p>}
      <p>
        <strong>
          {args ? "Edited and approved" : WORDS[status]}
          {by !== undefined && ` by ${spelled(by)}`}
        </strong>
        {decidedAt !== undefined && <span class="muted"> at {when(decidedAt)}</span>}
      </p>
      {reason && <Text text={reason} />}
    </div>
  );
}

/** Marks an open question whose reply is slow, or was lost on its way there or back. */
export function Unconfirmed({ sent }: { sent: Choice }) {
  return <p class="unconfirmed">Your {NOUNS[sent]} is not confirmed yet</p>;
}

function fateOf({ sent, isLate, text, edit }: Reply): string {
  const kept = text || edit !== undefined ? " What you typed is kept here." : "";
  if (!sent) return `This ended before you replied.${kept}`;
  return isLate
    ? `Your ${NOUNS[sent]} came too late.${kept}`
    : `The server did not confirm your ${NOUNS[sent]}, so this may or may not be yours.${kept}`;
}
