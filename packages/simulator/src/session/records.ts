import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import type {
  BackgroundSubagent,
  Capture,
  Drained,
  InboxItem,
  KeptSignal,
  OperationMeta,
  QueuedItem,
  SendRecord,
  SignalBody,
  SignalTally,
  StoredResult,
  StoredState,
  Tally,
  Timer,
  ToolCallState,
} from "@keelson/core/internal";
import {
  type EntryBody,
  type LaneHead,
  messageText,
  type NewEntry,
  type NewUsageRow,
  type Replacement,
  type UserMessage,
  type Write,
} from "@keelson/session";

/** What each of Keelson's namespaces holds, as far as the checks look. */
interface Values {
  lane: LaneHead & { readonly tally?: Omit<Tally, "usage"> };
  inbox: InboxItem;
  pending: string | number;
  index: unknown;
  exits: unknown;
  redacted: number;
  result: StoredResult;
  send: SendRecord;
  admission: { readonly lane: string };
  "op.meta": OperationMeta;
  "op.state": StoredState;
  "op.call": ToolCallState;
  "op.capture": Capture;
  "op.frames": unknown;
  "op.memo": { readonly value?: unknown };
  "op.external": unknown;
  "op.checkpoint": unknown;
  resolved: string;
  signal: string;
  "signal.kept": KeptSignal;
  "signal.body": SignalBody;
  "signal.tally": SignalTally;
  timer: Timer;
  background: readonly BackgroundSubagent[];
}

/** One write to a value or a list. */
export type Change = {
  [Name in keyof Values]: { name: Name; key: string; before?: Values[Name]; after?: Values[Name] };
}[keyof Values];

/** The inputs that a commit moved, and its changes. */
export interface Applied {
  readonly moved: ReadonlySet<string>;
  readonly changes: readonly Change[];
  /** The user messages that came into being: they were in no queue or history under their entry's id. */
  readonly said: readonly UserMessage[];
}

/** The lane that the key of an inbox item or a timer starts with. */
export const laneIn = (key: string): string => JSON.parse(key.slice(0, key.indexOf('"/') + 1));

/** Each input starts with a word of its own, such as `in7`, by which it is followed wherever it goes. */
function tokenOf(body: EntryBody | QueuedItem | Timer): string[] {
  const said = "message" in body && body.message.role === "user" && messageText(body.message);
  const text = "data" in body ? body.data : said;
  return typeof text === "string" ? (text.match(/^in\d+/) ?? []) : [];
}

function tokensIn(change: Change, side: "before" | "after"): string[] {
  const drainedTokens = (drained?: Drained) =>
    drained ? [...drained.steer, ...drained.followUp].flatMap(tokenOf) : [];
  if (change.name === "inbox") return change[side] ? tokenOf(change[side].body) : [];
  if (change.name === "timer") return change[side] ? tokenOf(change[side]) : [];
  if (change.name === "result") return drainedTokens(change[side]?.drained);
  const control = change.name === "op.state" ? change[side]?.control : undefined;
  return control?.status === "cancel_requested" ? drainedTokens(control.drained) : [];
}

/** What the disk holds, worked out from the commits alone and with none of the runtime's code. */
export class Records {
  entries = new Map<string, NewEntry>();
  usage: NewUsageRow[] = [];
  /** For each input, how many places hold it. */
  places = new Map<string, number>();
  /** The number of the commit that first stored each input or tool's intent, took each signal, or last wrote each address. */
  commitOf = new Map<string, number>();
  /** Each user message that has ever been queued or placed, by its entry's id. */
  messages = new Map<string, UserMessage>();
  #namespaces = new Map<string, Map<string, unknown>>();

  /** The values, or the lists, of one of Keelson's namespaces. */
  all<Name extends keyof Values>(name: Name) {
    if (!this.#namespaces.has(name)) this.#namespaces.set(name, new Map());
    return this.#namespaces.get(name) as Map<string, Values[Name]>;
  }

  /** A value that has to be there. */
  get<Name extends keyof Values>(name: Name, key: string): Values[Name] {
    return this.all(name).get(key) ?? assert.fail(`${name}/${key} is not stored`);
  }

  /** What an open operation has used. */
  tallyOf(operationId: string) {
    const head = [...this.all("lane").values()].find((each) => each.operationId === operationId);
    return head?.tally ?? assert.fail(`The tally of ${operationId} is not stored`);
  }

  /** What an open operation's turn has captured. */
  captureOf(operationId: string): Capture {
    return this.all("op.capture").get(operationId) ?? (this.get("op.meta", operationId).capture as Capture);
  }

  /** The open tool call with this invocation id. */
  call(invocationId: string) {
    return [...this.all("op.call").values()].find((call) => call.invocationId === invocationId);
  }

  /** The calls that have asked for an approval or a result, answered or not. */
  callsThatAre(status: "awaiting_approval" | "awaiting_result") {
    return [...this.all("op.call").values()].flatMap((call) =>
      call.status === status ? call.invocationId : [],
    );
  }

  /** The calls of an operation's open batch, in order. */
  callsOf(operationId: string | null | undefined) {
    const state = operationId ? this.get("op.state", operationId) : undefined;
    if (state?.at !== "tools") return [];
    return Array.from({ length: state.callCount }, (_, index) =>
      this.get("op.call", `${state.responseId}/${index}`),
    );
  }

  /** The entries from the newest compaction to a lane's tip. */
  transcript(lane: string) {
    const entries: NewEntry[] = [];
    for (let id = this.get("lane", lane).tipId; id !== null; ) {
      const entry = this.entries.get(id) ?? assert.fail(`The entry ${id} is not stored`);
      entries.unshift(entry);
      id = entry.type === "compaction" ? null : entry.parentId;
    }
    return entries;
  }

  /** Takes in commit number `commit`. */
  apply(writes: readonly Write[], commit: number): Applied {
    const moved = new Set<string>();
    const changes: Change[] = [];
    const said: UserMessage[] = [];
    const note = (entryId: string, body: EntryBody) => {
      if (body.type !== "message" || body.message.role !== "user" || this.messages.has(entryId)) return;
      this.messages.set(entryId, body.message);
      said.push(body.message);
    };
    const move = (token: string, step: number) => {
      moved.add(token);
      this.places.set(token, (this.places.get(token) ?? 0) + step);
      if (!this.commitOf.has(token)) this.commitOf.set(token, commit);
    };
    for (const write of writes.flatMap((each) => this.#withFirstCall(each))) {
      if (write.type === "usage") {
        this.usage.push(write.row);
      } else if (write.type === "entry") {
        this.entries.set(write.entry.id, write.entry);
        note(write.entry.id, write.entry);
        for (const token of tokenOf(write.entry)) move(token, 1);
      } else {
        const { key } = write;
        const name = write.namespace.slice("keelson.".length) as keyof Values;
        const values: Map<string, unknown> = this.all(name);
        const after = "value" in write ? write.value : undefined;
        const change = { name, key, before: values.get(key), after } as Change;
        if (after === undefined) values.delete(key);
        else values.set(key, after);
        this.commitOf.set(`${name}/${key}`, commit);
        if (
          change.name === "op.call" &&
          change.after?.status === "effect_pending" &&
          change.before?.status !== "effect_pending"
        )
          this.commitOf.set(`intent/${change.after.invocationId}`, commit);
        if (change.name === "signal.body" && !after)
          this.commitOf.set(`taken/${change.before?.value}`, commit);
        for (const token of tokensIn(change, "before")) move(token, -1);
        for (const token of tokensIn(change, "after")) move(token, 1);
        if (change.name === "inbox" && change.after) note(change.after.entryId, change.after.body);
        changes.push(change);
      }
    }
    return { moved, changes, said };
  }

  /** Takes in a redaction. Each input stays in its place, though its text is gone. */
  replace(replacements: readonly Replacement[]) {
    for (const record of replacements) {
      if (record.type === "entry") this.entries.set(record.entry.id, record.entry);
      if (record.type === "set")
        this.#namespaces.get(record.namespace.slice("keelson.".length))?.set(record.key, record.value);
    }
  }

  /** A batch's first call is stored in its state. The checks see it as they see the others, as a value of its own. */
  #withFirstCall(write: Write): Write[] {
    if (!("key" in write) || write.namespace !== "keelson.op.state") return [write];
    const firstIn = (state?: StoredState) =>
      state?.at === "tools" ? { key: `${state.responseId}/0`, value: state.firstCall } : undefined;
    const was = firstIn(this.all("op.state").get(write.key));
    const is = firstIn("value" in write ? (write.value as StoredState) : undefined);
    const namespace = "keelson.op.call";
    const writes: Write[] = [write];
    if (was && was.key !== is?.key) writes.push({ type: "delete", namespace, key: was.key });
    if (is && !isDeepStrictEqual(was, is)) writes.push({ type: "set", namespace, ...is });
    return writes;
  }
}
