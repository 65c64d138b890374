// How a page's answers to approvals and to client tools look in its messages. Both the page and the route read them
// here, so that the page posts exactly what the route will take. It runs in browsers.

/** What a tool's part says in `callProviderMetadata.keelson`, once its call has asked a person for something. */
export type CallInfo = {
  readonly invocationId: string;
  /** The lane of the subagent that made the call. */
  readonly lane?: string;
  /** What the call still waits for. */
  readonly asks?: "approval" | "result";
  /** Whether `authorize` would take an answer from this caller. */
  readonly mayDecide?: boolean;
  /** Why the last answer was not taken. */
  readonly refused?: string;
  readonly decision?: "approved" | "denied" | "expired";
  readonly decidedBy?: string;
  /** Why it was denied. */
  readonly reason?: string;
  /** Who gave the result of a client's tool. */
  readonly answeredBy?: string;
};

interface Part {
  readonly type: string;
  readonly state?: string;
  readonly callProviderMetadata?: { readonly keelson?: { readonly asks?: unknown; readonly lane?: unknown } };
}

/** The AI SDK lets a decision carry nothing but its `reason`, so an edit travels there, behind this mark. */
export const EDIT_MARK = "keelson.edit:";

/** For `addToolApprovalResponse`: approves a call with these arguments, all of them, in place of those that it shows. */
export function editedApproval(id: string, input: object): { id: string; approved: true; reason: string } {
  return { id, approved: true, reason: EDIT_MARK + JSON.stringify(input) };
}

/** Whether a part holds an answer that the server has yet to confirm. */
export function isUnsentAnswer({ state, callProviderMetadata }: Part): boolean {
  if (state === "approval-responded") return true;
  const hasOutput = state === "output-available" || state === "output-error";
  return hasOutput && callProviderMetadata?.keelson?.asks === "result";
}

/**
 * For `sendAutomaticallyWhen`: posts each decision and each client tool's output as soon as it is given. It cannot
 * loop, since the route confirms or hands back every answer of the message that it is posted, or else fails.
 */
export function hasUnsentAnswers({
  messages,
}: {
  readonly messages: readonly { readonly role: string; readonly parts: readonly Part[] }[];
}): boolean {
  // Behind a newer answer, only a background subagent can still be waiting.
  const newest = messages.findLast(({ role, parts }) => role === "assistant" && parts.some(isAgentsOwn));
  return messages.some((message) =>
    message.parts.some((part) => isUnsentAnswer(part) && (message === newest || isSubagents(part))),
  );
}

function isSubagents({ callProviderMetadata }: Part): boolean {
  return callProviderMetadata?.keelson?.lane !== undefined;
}

function isAgentsOwn(part: Part): boolean {
  return part.type !== "step-start" && !part.type.startsWith("data-") && !isSubagents(part);
}
