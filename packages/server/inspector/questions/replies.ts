// A person's reply to a question, from its first keystroke until the server has taken it. The question is kept with it, so
// that its card comes back after a reload, though a colleague may have ended it meanwhile.
import type { JsonObject } from "keelson";
import { useMemo } from "preact/hooks";
import { ApiError, type FoundWait } from "../../src/client/index.ts";
import { client } from "../api.ts";
import { readDraft, useDraft, writeDraft } from "../drafts.ts";
import { parseTyped } from "../typed-json.ts";

/** An approval or an external call, with its session. A lane's snapshot knows less of one than the list of waits does. */
export type Asked = Omit<FoundWait, "runId" | "askedAt"> & {
  readonly askedAt?: number;
  readonly editError?: string;
  readonly client?: true;
};

/** What a person can do about a question. */
export type Choice = "approve" | "deny" | "answer" | "fail";

/** What has been typed for a question, and tried. */
export interface Reply {
  /** The reason for a decision, or the answer to an external call. */
  readonly text?: string;
  readonly isJson?: boolean;
  /** The arguments, while they are being edited. */
  readonly edit?: string;
  /** It was sent, and the server has not said that it stands. */
  readonly sent?: Choice;
  /** The server has said that it does not. */
  readonly isLate?: boolean;
}

type Replies = Readonly<Record<string, { readonly asked: Asked; readonly reply: Reply }>>;

const DRAFT = "replies";
const TOO_LATE = [
  "ApprovalConflict",
  "ApprovalNotFound",
  "ResolveConflict",
  "CallNotFound",
  "SessionNotFound",
];

const parse = (draft: string): Replies => JSON.parse(draft || "{}");

/** Tells questions apart. One call can ask twice, and a fork has the ids of its source. */
export function keyOf({ invocationId, kind, sessionId }: Asked): string {
  return `${invocationId}/${kind}/${sessionId}`;
}

/** This tab's replies, by `keyOf`. */
export function useReplies(): Replies {
  const [draft] = useDraft(DRAFT);
  return useMemo(() => parse(draft), [draft]);
}

/** Changes some fields of a reply. Without `change`, it forgets the reply. */
export function keepReply(asked: Asked, change?: Reply): void {
  const { [keyOf(asked)]: kept, ...others } = parse(readDraft(DRAFT));
  const reply = change && { ...kept?.reply, ...change };
  const isEmpty = !reply?.text && !reply?.sent && !reply?.isJson && reply?.edit === undefined;
  const all = isEmpty ? others : { ...others, [keyOf(asked)]: { asked, reply } };
  writeDraft(DRAFT, Object.keys(all).length > 0 ? JSON.stringify(all) : "");
}

/**
 * Checks a reply, and gives the function that sends it. That resolves to false if the question had ended another way.
 * @throws Error with a sentence for the person, if the reply cannot be sent as it is.
 */
export function prepareReply(
  { sessionId, invocationId }: Asked,
  { text = "", isJson, edit }: Reply,
  choice: Choice,
): (by: string | undefined) => Promise<boolean> {
  if (choice === "approve" || choice === "deny") {
    const reason = text.trim() || undefined;
    const edited = choice === "approve" && edit !== undefined && { args: parseArguments(edit) };
    // A decision that repeats a colleague's is no error, but theirs is the one that is stored.
    return (by) =>
      client[choice](sessionId, invocationId, { by, reason, ...edited }).then(
        (stands) => reason === undefined || stands.reason === reason,
        falseIfLate,
      );
  }
  if (text.trim() === "")
    throw new Error(choice === "fail" ? "Type what went wrong first." : "Type an answer first.");
  const result = choice === "fail" ? { content: text, isError: true } : isJson ? parseTyped(text) : text;
  return (by) => client.resolve(sessionId, invocationId, result, { by }).then(() => true, falseIfLate);
}

function parseArguments(text: string): JsonObject {
  const args = parseTyped(text);
  if (typeof args === "object" && args !== null && !Array.isArray(args)) return args as JsonObject;
  throw new Error("The arguments must be a JSON object. Put them between { and }.");
}

function falseIfLate(error: unknown): false {
  if (error instanceof ApiError && TOO_LATE.includes(error.name)) return false;
  throw error;
}
