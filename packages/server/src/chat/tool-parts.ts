// The AI SDK can change a part's input and metadata only while the part is in the last step of its message. Anywhere
// else it would add a second part. So no step begins while a part may yet need such a change.
import type { JsonObject } from "keelson";
import { type CallInfo, isUnsentAnswer } from "./answers.ts";
import { type Chunk, infoOf, type ToolOutcome, toolEnding } from "./chunks.ts";
import type { PostedMessage } from "./posted.ts";

/** A call as its part shows it. */
export interface ShownCall {
  readonly toolCallId: string;
  readonly toolName: string;
  readonly input: JsonObject;
}

/** How a part stands on the page. */
interface Part {
  /**
   * `answered`: it holds an answer that has yet to be confirmed. `decided`: it has been approved, and may ask again.
   * `shown`: the page says that it has ended.
   */
  readonly phase: "asking" | "answered" | "decided" | "running" | "shown" | "ended";
  readonly invocationId?: string;
  readonly lane?: string;
  readonly asks?: CallInfo["asks"];
  /** The page's own decision. */
  readonly approved?: boolean;
  /** Why the page's answer was not taken. */
  readonly refused?: string;
}

/** The tool parts of one message. It is told how a call stands, and writes what the page does not show yet. */
export class ToolParts {
  readonly #write: (chunk: Chunk) => void;
  readonly #parts = new Map<string, Part>();
  /** Those that have not ended. Each step looks at these, and a message can have thousands of the others. */
  readonly #open = new Map<string, Part>();

  constructor(write: (chunk: Chunk) => void) {
    this.#write = write;
  }

  /** Notes the parts that the page has. @param refusals Why some of their answers were not taken, by `toolCallId`. */
  adopt({ parts }: PostedMessage, refusals: ReadonlyMap<string, string>): void {
    for (const part of parts) {
      const { toolCallId, state = "", approval } = part;
      if (!toolCallId) continue;
      const info = part.callProviderMetadata?.keelson;
      const asks = state.startsWith("approval-") ? "approval" : info?.asks;
      const settled = state.startsWith("output-") ? "shown" : asks ? "asking" : "running";
      const phase = isUnsentAnswer(part) ? "answered" : settled;
      const invocationId = asks === "approval" ? approval?.id : info?.invocationId;
      const approved = state === "approval-responded" ? approval?.approved : undefined;
      this.#set(toolCallId, {
        phase,
        invocationId,
        lane: info?.lane,
        asks,
        approved,
        refused: refusals.get(toolCallId),
      });
    }
  }

  /** The parts that have not ended. Those whose call has asked for something have its `invocationId`. */
  open(): { readonly toolCallId: string; readonly invocationId?: string }[] {
    return [...this.#open].map(([toolCallId, { invocationId }]) => ({ toolCallId, invocationId }));
  }

  has(toolCallId: string): boolean {
    return this.#parts.has(toolCallId);
  }

  /** Whether some part has to stay in the last step. */
  get holdsStep(): boolean {
    return [...this.#open.values()].some(mayChange);
  }

  /** Whether a part shows this very question. To ask it again would undo an answer that is being given. */
  isAsking(toolCallId: string, invocationId: string, asks: CallInfo["asks"]): boolean {
    const part = this.#parts.get(toolCallId);
    return part?.phase === "asking" && part.invocationId === invocationId && part.asks === asks;
  }

  /** Puts a question, or hands back an answer that was not taken. */
  ask(call: ShownCall, question: CallInfo): void {
    const { toolCallId } = call;
    const { invocationId, lane, asks, mayDecide } = question;
    const before = this.#parts.get(toolCallId);
    const refused = before?.refused ?? question.refused;
    // If the page ran a tool again whose output has just been refused, it would post that for ever.
    const runsOnPage = asks === "result" && mayDecide === true && refused === undefined;
    if (asks === "result") this.#correctDecision(toolCallId, question);
    this.#announce(call, { ...question, refused }, !runsOnPage);
    if (asks === "approval")
      this.#write({ type: "tool-approval-request", toolCallId, approvalId: invocationId });
    this.#set(toolCallId, { phase: "asking", invocationId, lane, asks });
  }

  /** Shows a call that is to run or does, with the arguments that it runs with. */
  going(call: ShownCall, phase: "decided" | "running", info: CallInfo | undefined): void {
    const part = this.#parts.get(call.toolCallId);
    if (part && !mayChange(part)) return;
    if (part?.phase !== "decided") {
      this.#correctDecision(call.toolCallId, info);
      this.#announce(call, info, true);
    }
    this.#set(call.toolCallId, { phase, invocationId: info?.invocationId, lane: info?.lane });
  }

  /** Shows a call with its result. */
  ended(call: ShownCall, outcome: ToolOutcome & { readonly id: string }): void {
    const { toolCallId } = call;
    const part = this.#parts.get(toolCallId);
    if (part?.phase === "ended") return;
    if (!part || mayChange(part)) {
      const info = infoOf(outcome.id, outcome, part?.lane);
      this.#correctDecision(toolCallId, info);
      this.#announce(call, info ?? (part && { invocationId: outcome.id }), true);
    }
    const { state, ...fields } = toolEnding(outcome);
    this.#write({ type: `tool-${state}`, toolCallId, ...fields });
    this.#set(toolCallId, { phase: "ended" });
  }

  /** Ends a part whose call was stopped or asked anew before it had an answer. */
  withdrawn(toolCallId: string): void {
    const errorText = "This question was withdrawn, so an answer to it is void.";
    this.#write({ type: "tool-output-error", toolCallId, errorText });
    this.#set(toolCallId, { phase: "shown" });
  }

  #set(toolCallId: string, part: Part): void {
    this.#parts.set(toolCallId, part);
    if (part.phase === "shown" || part.phase === "ended") this.#open.delete(toolCallId);
    else this.#open.set(toolCallId, part);
  }

  #announce(call: ShownCall, info: CallInfo | undefined, providerExecuted: boolean): void {
    const providerMetadata = info && { keelson: info };
    this.#write({ type: "tool-input-available", ...call, providerExecuted, providerMetadata });
  }

  /** Takes a decision that lost to someone else's off the part. Version 6 of the protocol cannot put another there. */
  #correctDecision(toolCallId: string, standing: CallInfo | undefined): void {
    const { approved, invocationId: approvalId } = this.#parts.get(toolCallId) ?? {};
    if (approvalId && approved !== undefined && approved !== (standing?.decision === "approved"))
      this.#write({ type: "tool-approval-request", toolCallId, approvalId });
  }
}

function mayChange({ phase }: Part): boolean {
  return phase === "asking" || phase === "answered" || phase === "decided";
}
