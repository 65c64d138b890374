import type { Attribution } from "./attribution.ts";
import type { JsonObject, JsonValue } from "./json.ts";
import type { LeftOut, Message } from "./messages.ts";

/** Who allowed or refused a tool call, and when. */
export interface ApprovalDecision {
  readonly decision: "approved" | "denied" | "expired";
  readonly by?: string;
  readonly reason?: string;
  /** The arguments that the approver gave in place of those in the question. */
  readonly args?: JsonObject;
  readonly decidedAt: number;
}

/** A plainer way to write a history, for a provider that refuses the usual one. */
export type PlainForm =
  | "no_thinking"
  | "plain_call_ids"
  | "one_call_a_turn"
  | "calls_as_text"
  | "answer_after_results"
  | "alternating_roles"
  | "plain_text"
  | "no_system_role";

/** How one model, named as `provider/id`, is shown its history since it refused it. Positions count a request's messages. */
export type HistoryChange = { readonly model: string } & (
  | {
      readonly kind: PlainForm;
      /** It holds from this position, and up to the other. Without `upTo`, it holds for all that are to come. */
      readonly from: number;
      readonly upTo?: number;
    }
  | {
      /** What is left out. A `prompt` is sent only while nothing but its own answer follows it. */
      readonly kind: "image" | "file" | "argument" | "message" | "prompt";
      readonly at: number;
      /** The position of an image or a file in its message, or of an argument among those of all its calls. */
      readonly block?: number;
      /** A hash of what is left out, by which it is found if a hook has moved it. */
      readonly key: number;
    }
);

/** An entry that holds a message. Who it is from is kept beside the message, so that no model port sees that. */
export interface MessageBody extends Attribution {
  readonly type: "message";
  readonly message: Message;
  /** On a sent message: what its sender keeps with it. Unlike `metadata`, nobody vouches for it, and no run is given it. */
  readonly clientData?: JsonObject;
  /** On a tool result: the arguments that ran or were decided on, if a hook or an approval's schema changed the model's. */
  readonly args?: JsonObject;
  /** On a tool result: a hash of what the tool's schema made of arguments that nobody was shown, if it changed them. */
  readonly parsedHash?: string;
  /** On a tool result: its content is the JSON text of a value, and not a text that only looks like one. */
  readonly json?: true;
  /** On a tool result: the decision, if the call needed approval. */
  readonly approval?: ApprovalDecision;
  /** On the result of an external call: whether its tool is a `client` one, and who resolved it. */
  readonly external?: { readonly client?: true; readonly by?: string };
  /** On a response or a tool result: when its request or tool started. */
  readonly startedAt?: number;
  /** On a response or a tool result: its process died or closed while it ran, and recovery settled it. */
  readonly recovered?: true;
  /** On the result of a tool that threw: the error's `cause`, and that one's, and so on. No model is shown them. */
  readonly causes?: readonly string[];
  /** On a response: the changes that its request needed. They hold for the later requests of its branch. */
  readonly adapted?: readonly HistoryChange[];
}

/** An entry that stands in for everything before it in the model's context. */
export interface CompactionBody {
  readonly type: "compaction";
  readonly summary: string;
  /** The recent messages that the model still sees after the summary. */
  readonly retainedTail: readonly Message[];
  readonly tokensBefore: number;
  /** The earlier changes that still bear on the retained messages. */
  readonly adapted?: readonly HistoryChange[];
}

/** An entry that tells the model what happened on a branch that was left. */
export interface BranchSummaryBody {
  readonly type: "branch_summary";
  readonly summary: string;
  /** The tip of the branch that was left. */
  readonly fromId: string | null;
}

/** An application's own entry. The model sees it only through an entry projector. */
export interface CustomBody {
  readonly type: "custom";
  readonly customType: string;
  readonly data?: JsonValue;
  /** In place of large `data` that no projector reads, in snapshots and events. */
  readonly leftOut?: LeftOut;
}

/** What an entry holds, apart from its place in the tree. */
export type EntryBody = MessageBody | CompactionBody | BranchSummaryBody | CustomBody;

/** The kinds of entry. */
export type EntryType = EntryBody["type"];

/** An entry before its commit gives it a `seq`. */
export type NewEntry = EntryBody & {
  readonly id: string;
  readonly parentId: string | null;
  readonly timestamp: number;
  /** When `redact` erased its content. */
  readonly redactedAt?: number;
};

/** A node of a session's tree, which only `redact` can change. `Entry<"message">` is one kind of it. */
export type Entry<T extends EntryType = EntryType> = NewEntry & { readonly type: T; readonly seq: number };
