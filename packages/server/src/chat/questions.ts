import { type Entry, MAIN_LANE, type Session, type Wait } from "keelson";
import type { ToolCallState } from "keelson/core";
import { type AskedCall, type LaneStanding, readAskedCall, readLanes } from "keelson/read";
import type { Services } from "../routes.ts";
import { AnswerWriter } from "./answer-writer.ts";
import type { Caller } from "./caller.ts";
import { callId, infoOf, responseOf, subagentCallId } from "./chunks.ts";
import { excerptOf } from "./excerpt.ts";
import type { ShownCall } from "./tool-parts.ts";

/** A call of a batch that is open, on any lane. */
export interface OpenCall {
  readonly toolCallId: string;
  readonly state: ToolCallState;
  /** A subagent's. */
  readonly lane: string | undefined;
  /** It waits for something, and so will not move by itself. */
  readonly isWaiting: boolean;
  /** What it asks of the person in the chat. */
  readonly question?: {
    readonly asks: "approval" | "result";
    readonly call: AskedCall;
    readonly refused?: string;
  };
}

/** Whether a wait is for the person in the chat. */
export function isQuestion(wait: Wait): wait is Extract<Wait, { kind: "approval" | "external" }> {
  return wait.kind === "approval" || (wait.kind === "external" && wait.client === true);
}

/** The calls of all the open batches of a session. */
export function openCalls(lanes: readonly LaneStanding[]): OpenCall[] {
  return lanes.flatMap(({ name, operation, waits }) => {
    if (operation?.state.at !== "tools") return [];
    const { responseId, calls } = operation.state.batch;
    const { actor } = operation.meta;
    const lane = name === MAIN_LANE ? undefined : name;
    const waitOf = new Map(
      waits.flatMap((wait) => ("invocationId" in wait ? [[wait.invocationId, wait]] : [])),
    );
    return calls.map((state): OpenCall => {
      const { invocationId, contentIndex } = state;
      const wait = waitOf.get(invocationId);
      const toolCallId = (lane ? subagentCallId : callId)(responseId, contentIndex);
      const open = { toolCallId, state, lane, isWaiting: wait !== undefined };
      if (!wait || !isQuestion(wait)) return open;
      const call = { invocationId, toolName: wait.toolName, args: wait.args, actor };
      return wait.kind === "approval"
        ? { ...open, question: { asks: "approval", call, refused: wait.editError } }
        : { ...open, question: { asks: "result", call: { ...call, external: true, client: true } } };
    });
  });
}

/** The questions that some lanes wait for, those of their subagents included. */
function questionsOf(lanes: readonly LaneStanding[], includes: (lane: LaneStanding) => boolean): OpenCall[] {
  const waits = lanes.filter(includes).flatMap((lane) => lane.waits);
  const ids = new Set(waits.flatMap((wait) => ("invocationId" in wait ? wait.invocationId : [])));
  return openCalls(lanes).filter(({ question, state }) => question && ids.has(state.invocationId));
}

/** What the chat's background subagents ask of the person in it. */
function backgroundQuestions(lanes: readonly LaneStanding[]): OpenCall[] {
  return questionsOf(lanes, ({ operation }) => operation?.meta.background?.lane === MAIN_LANE);
}

/** The id of the message that `backgroundMessage` writes. */
export const BACKGROUND_ANSWER_ID = "background-questions";

/** For a chat whose own run has ended: a message of just its background subagents' questions, if they have any. */
export async function backgroundMessage(
  services: Services,
  caller: Caller,
): Promise<AnswerWriter | undefined> {
  const writer = new AnswerWriter(BACKGROUND_ANSWER_ID);
  await new Questions(writer, services, caller).showBackground();
  if (writer.tools.open().length === 0) return undefined;
  writer.end({ type: "finish", finishReason: "tool-calls" });
  return writer;
}

/** Puts the questions of a session's calls to one caller, and keeps their parts as the store has them. */
export class Questions {
  readonly #writer: AnswerWriter;
  readonly #services: Services;
  readonly #caller: Caller;

  constructor(writer: AnswerWriter, services: Services, caller: Caller) {
    this.#writer = writer;
    this.#services = services;
    this.#caller = caller;
  }

  /** Shows the batch at which the main lane is paused: the calls that have begun or ended, then what is asked. */
  async showPaused(lanes: readonly LaneStanding[]): Promise<void> {
    const calls = openCalls(lanes);
    await this.#read((session) => this.#update(session, calls, true));
    for (const { state, lane, question } of calls) if (!lane && !question) this.#writer.progress(state);
    await this.#askAll(questionsOf(lanes, ({ name }) => name === MAIN_LANE));
  }

  /** Adds the questions of background subagents. No run of the chat's waits for those. */
  async showBackground(): Promise<void> {
    await this.#askAll(backgroundQuestions(await this.#read((session) => this.#lanes(session))));
  }

  /**
   * Brings the parts that have asked for something up to date.
   * @param isLast The message is about to end, so every answer has to be confirmed now.
   * @returns Whether any of their calls is about to move by itself.
   */
  async update(isLast = false): Promise<boolean> {
    if (!this.#writer.tools.open().some(({ invocationId }) => invocationId)) return false;
    return this.#read(async (session) =>
      this.#update(session, openCalls(await this.#lanes(session)), isLast),
    );
  }

  async #update(session: Session, calls: readonly OpenCall[], isLast: boolean): Promise<boolean> {
    const byId = new Map(calls.map((call) => [call.toolCallId, call]));
    const placed = new Map<string, string>();
    let isMoving = false;
    for (const { toolCallId, invocationId } of this.#writer.tools.open()) {
      if (!invocationId) continue;
      const call = byId.get(toolCallId);
      if (call && call.state.status !== "completed") {
        await this.#show(session, call, isLast);
        isMoving ||= !call.isWaiting && call.state.status !== "outcome_ready";
      } else if (isLast || !responseOf(toolCallId)) {
        // The chat's own results come with its entries, unless the message ends first.
        placed.set(toolCallId, call?.state.invocationId ?? invocationId);
      }
    }
    await this.#showPlaced(session, placed);
    return isMoving;
  }

  async #show(session: Session, open: OpenCall, isLast: boolean): Promise<void> {
    const { tools } = this.#writer;
    const { toolCallId, state, lane } = open;
    const { invocationId: id, toolName } = state;
    if (open.question) return this.#ask(open);
    if (state.status === "planned" || state.status === "completed") return;
    if (state.status === "outcome_ready") {
      const call = await this.#readCall(session, toolCallId, id);
      return call ? tools.ended(call, { ...state.result, id }) : tools.withdrawn(toolCallId);
    }
    const call = { toolCallId, toolName, input: state.parsed ?? state.args };
    const { approval } = state;
    if (approval && approval.decision !== "approved")
      return tools.ended(call, { id, approval, message: { content: [], isError: true } });
    // An output stays on its part until the result that was made of it is there.
    const client = state.status === "awaiting_result" ? state.client : undefined;
    if (client && !isLast) return;
    const info = infoOf(id, { approval, external: { client } }, lane) ?? { invocationId: id, lane };
    tools.going(call, state.status === "awaiting_approval" ? "decided" : "running", info);
  }

  /** @param placed Each part's `invocationId`, which is the id of its result. */
  async #showPlaced(session: Session, placed: ReadonlyMap<string, string>): Promise<void> {
    const { context } = this.#caller;
    async function* entries(): AsyncGenerator<Entry> {
      for (const id of new Set(placed.values())) {
        const entry = await session.getEntry(id, context);
        if (entry) yield entry;
      }
    }
    const results = new Map((await excerptOf(entries())).map((entry) => [entry.id, entry]));
    for (const [toolCallId, id] of placed) {
      const entry = results.get(id);
      results.delete(id);
      const call = entry && (await this.#readCall(session, toolCallId, id));
      if (call && entry.message.role === "toolResult")
        this.#writer.tools.ended(call, { ...entry, message: entry.message });
      else this.#writer.tools.withdrawn(toolCallId);
    }
  }

  async #askAll(calls: readonly OpenCall[]): Promise<void> {
    const { tools } = this.#writer;
    const isNew = ({ toolCallId }: OpenCall) => !tools.has(toolCallId);
    const added = calls.filter(isNew);
    for (const call of calls) if (!isNew(call)) await this.#ask(call);
    // The AI SDK's own `sendAutomaticallyWhen` posts decisions only once every call of the last step is settled.
    if (added.length > 0 && tools.open().length > 0) this.#writer.step();
    for (const call of added) await this.#ask(call);
  }

  async #ask({ toolCallId, state, lane, question }: OpenCall): Promise<void> {
    const { tools } = this.#writer;
    if (!question || tools.isAsking(toolCallId, state.invocationId, question.asks)) return;
    const { asks, call, refused } = question;
    const { invocationId, toolName, args: input } = call;
    const mayDecide = await this.#services.gate.mayAnswer(this.#caller.request, this.#caller.sessionId, call);
    const decided = infoOf(invocationId, { approval: "approval" in state ? state.approval : undefined });
    tools.ask({ toolCallId, toolName, input }, { ...decided, invocationId, lane, asks, mayDecide, refused });
  }

  async #readCall(
    session: Session,
    toolCallId: string,
    invocationId: string,
  ): Promise<ShownCall | undefined> {
    const call = await readAskedCall(session, invocationId, this.#caller.context);
    return call && { toolCallId, toolName: call.toolName, input: call.args };
  }

  #lanes(session: Session): Promise<LaneStanding[]> {
    return readLanes(session, Date.now(), this.#caller.context);
  }

  #read<T>(use: (session: Session) => Promise<T>): Promise<T> {
    return this.#services.backend.read(this.#caller.sessionId, this.#caller.context, use);
  }
}
