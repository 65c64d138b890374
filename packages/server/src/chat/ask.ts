// The three ways to ask for an answer: a new message, an edit, and a regeneration. A page also regenerates to try a failed
// request again, and cannot know how far that request got. So the store says which of these is needed, not the trigger.
import { createHash, randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import {
  type CommandOf,
  type Entry,
  type InputContent,
  InvalidInput,
  LaneBusy,
  LaneMoved,
  MAIN_LANE,
  type Session,
  unwrap,
} from "keelson";
import { addresses, laneHead } from "keelson/core";
import { checkCommand } from "keelson/hosting";
import { toRefusal } from "../errors.ts";
import type { Services } from "../routes.ts";
import type { Start } from "./answer.ts";
import { type Caller, chatTopic, unlessNew } from "./caller.ts";
import { answerId } from "./chunks.ts";
import { readQueued } from "./history.ts";
import { goesBy, type PageData, pageDataOf } from "./page-data.ts";
import {
  type ChatRequest,
  findUnsent,
  imageNamesOf,
  isKnown,
  metadataOf,
  type PostedMessage,
  saysTheSame,
  toContent,
  unsentContent,
  unsentNote,
} from "./posted.ts";
import { storeAnswers } from "./replies.ts";
import { findTurn, obstacleFor, type Turn } from "./turn.ts";

/** How long a run that has been stopped may take to end, before an edit is refused because of it. */
const WIND_DOWN_MS = 10_000;
/** Of the messages that go with a later one because their requests failed, so many can still be edited. */
const KEPT_IDS = 20;

/** One request for an answer. */
export class Ask {
  readonly #services: Services;
  readonly #caller: Caller;
  readonly #posted: ChatRequest;
  readonly #message: PostedMessage;
  readonly #earlier: readonly PostedMessage[];
  /** The id of whatever an edit or a regeneration stores. A repeat has the same one, if the request has an id. */
  readonly #key: string | undefined;

  constructor(services: Services, caller: Caller, posted: ChatRequest) {
    const { messages, messageId, requestId, trigger } = posted;
    this.#services = services;
    this.#caller = caller;
    this.#posted = posted;
    this.#message = messages.at(-1) as PostedMessage;
    this.#earlier = messages.slice(0, -1);
    if (trigger === "submit-message" && messageId === undefined) return;
    const request = JSON.stringify([requestId ?? randomUUID(), this.#message.id, this.#message.parts]);
    this.#key = `chat-${createHash("sha256").update(request).digest("base64url")}`;
  }

  /** Stores what is asked, unless it is a repeat, and says where its answer starts. */
  async start(): Promise<Start> {
    const key = this.#key;
    if (key === undefined) return this.#send(this.#message.id);
    await this.#letStoppedRunEnd();
    const { backend } = this.#services;
    const { sessionId, context } = this.#caller;
    const found = await backend
      .readLong(sessionId, context, (session) => this.#find(session, key))
      .catch(unlessNew);
    if (found?.begun) return found.begun;
    const turn = found?.turn;
    const sendId = found?.sendId ?? this.#message.id;
    if (!turn) return this.#send(sendId);

    const { entry, isNewest, open, ended } = turn;
    const isSame = this.#isSame(entry);
    const follow = (runId: string) => ({ afterId: entry.id, runId });
    if (open) {
      if (isSame && isNewest && open.kind === "run") return follow(open.id);
      throw busy(open.id);
    }
    if (!isSame) return this.#send(sendId, turn);
    // With no id, only this shows that an edit is a repeat.
    const { trigger, requestId } = this.#posted;
    if (trigger === "submit-message" && !requestId && isNewest && ended) return follow(ended.runId);
    // A run that failed after its tools had worked, or a person had answered, is tried again from there. Or the tools
    // would run twice, and the person be asked twice.
    const goesOn = isNewest && ended?.kind === "failed" && (turn.lasting !== undefined || turn.hasReplies);
    const command = { kind: "continue", operationId: key, at: goesOn ? undefined : entry.id } as const;
    const admitted = await this.#admitRewind(command, goesOn ? { ...turn, lasting: undefined } : turn);
    unwrap(await backend.writer().execute(sessionId, admitted, context));
    return follow(key);
  }

  /** Where the store has the message that is edited or answered anew, and under which id it would be sent. */
  async #find(session: Session, key: string): Promise<{ begun?: Start; turn?: Turn; sendId?: string }> {
    const { context } = this.#caller;
    const { trigger, messageId } = this.#posted;
    const { id: ownId, role } = this.#message;
    const id = trigger === "submit-message" ? (messageId ?? ownId) : ownId;
    const matches = (entry: Entry<"message">) => {
      if (role === "user") return goesBy(entry, id);
      // The answer to a subagent's report has no message of the user's before it.
      if (entry.message.role !== "user" || !entry.message.subagent) return false;
      return messageId === undefined || answerId(entry.id) === messageId;
    };
    const queued = (await readQueued(session, context)).find(matches);
    const turn = await findTurn(session, matches, this.#services.chatReadOnlyTools, context);
    // These are read last, so that a request is never refused because of what its own twin has just done.
    const sent = await session.getValue(addresses.send(key), context);
    if (sent) return { begun: { afterId: sent.entryId, sendId: key } };
    if (turn && (await session.getValue(addresses.admission(key), context)))
      return { begun: { afterId: turn.entry.id, runId: key } };
    // A message that the session did not have goes under its own id, since its first request may still arrive.
    const own = await session.getValue(addresses.send(ownId), context);
    const first = own && (await session.getEntry(own.entryId, context));
    if (first?.type === "message" && pageDataOf(first).request === key)
      return { begun: { afterId: first.id, sendId: ownId } };

    const head = await session.getValue(laneHead(MAIN_LANE), context);
    if (queued) {
      if (queued.sendId === undefined || !this.#isSame(queued)) throw busy(head?.operationId ?? queued.id);
      return { begun: { afterId: queued.id, sendId: queued.sendId } };
    }
    const isMeant = role === "user" || messageId !== undefined || turn?.isNewest;
    if (turn && isMeant) return { turn, sendId: (await isKnown(session, ownId, context)) ? key : ownId };
    if (role !== "user") throw new InvalidInput("There is no message to answer again. Send a new one.");
    if (!(await isKnown(session, id, context))) return {};
    // A message that the last abort took out of the queue is sent anew. Any other is on a branch that has been left.
    const { runId, entryId = id } = (await session.getValue(addresses.send(id), context)) ?? {};
    if (!runId || runId !== head?.lastOperationId || (await session.getEntry(entryId, context)))
      throw new LaneMoved(MAIN_LANE);
    return { sendId: key };
  }

  /** Whether the page's message is the stored one. If not, an edit of it has yet to be stored. */
  #isSame(entry: Entry<"message">): boolean {
    const message = this.#message;
    if (message.role !== "user") return true;
    const { ids, metadata } = pageDataOf(entry);
    if (this.#posted.trigger === "submit-message") {
      if (message.id !== ids.at(-1) || !isDeepStrictEqual(metadataOf(message), metadata)) return false;
    } else if (entry.redactedAt !== undefined) return true;
    const sentWithIt = this.#earlier.filter(({ id }) => ids.includes(id));
    return saysTheSame(message, sentWithIt, entry);
  }

  /** Sends the message: at the end of the chat, or in place of a turn. */
  async #send(id: string, replaced?: Turn): Promise<Start> {
    const { backend, gate } = this.#services;
    const { request, sessionId, context } = this.#caller;
    const message = this.#message;
    const content = toContent(message);
    const unanswered = this.#earlier.slice(this.#earlier.findLastIndex(({ role }) => role !== "user") + 1);
    const readUnsent = (session: Session) => findUnsent(session, unanswered, context);
    const found =
      unanswered.length > 0 && (await backend.read(sessionId, context, readUnsent).catch(unlessNew));
    const unsent = found || unanswered;
    const chat: PageData = {
      ids: [...unsent, message].slice(-KEPT_IDS).map(({ id }) => id),
      metadata: metadataOf(message),
      imageNames: imageNamesOf([...unsent, message]),
      request: this.#key,
    };
    const sendAfter = async (before: readonly InputContent[]) => {
      const input = { role: "user", content: [...before, ...content] };
      const send = checkCommand(
        { kind: "send", message: input, id, clientData: { chat } },
        Date.now(),
      ) as CommandOf<"send">;
      const command = replaced
        ? await this.#admitRewind({ ...send, at: replaced.entry.parentId }, replaced)
        : (await gate.admitCommand(request, sessionId, send)).command;
      // An answer that is refused does not hold the message back: the page would post it with every later one too.
      if (!replaced) await storeAnswers(this.#services, this.#caller, this.#earlier).catch(unlessNew);
      return unwrap(await backend.writer().execute(sessionId, command, context));
    };
    const before = unsentContent(unsent);
    const { entryId } = await sendAfter(before).catch((error: unknown) => {
      // Only a try shows whether it was the file that the model or `authorize` refused the first time.
      if (!before.some(({ type }) => type === "file") || toRefusal(error, () => {}).status >= 500)
        throw error;
      return sendAfter(before.map((block) => (block.type === "file" ? unsentNote("file") : block)));
    });
    return { afterId: entryId, sendId: id };
  }

  #admitRewind<C extends CommandOf<"send"> | CommandOf<"continue">>(command: C, turn: Turn): Promise<C> {
    const { request, sessionId } = this.#caller;
    const guarded = { ...command, ifTip: turn.tipId };
    return this.#services.gate.admitRewind<C>(request, sessionId, guarded, (actor) =>
      obstacleFor(turn, actor),
    );
  }

  /** People stop an answer and edit at once, and an abort is acknowledged before its run has ended. */
  async #letStoppedRunEnd(): Promise<void> {
    const { backend, feeds } = this.#services;
    const { sessionId, context } = this.#caller;
    const isEnding = () =>
      backend
        .read(sessionId, context, async (session) => {
          const id = (await session.getValue(laneHead(MAIN_LANE), context))?.operationId;
          const state = id ? await session.getValue(addresses.state(id), context) : undefined;
          return state?.control.status === "cancel_requested";
        })
        .catch(unlessNew);
    if (!(await isEnding())) return;
    const { feed, next, release } = await feeds.subscribe(chatTopic(sessionId), context);
    const until = Date.now() + WIND_DOWN_MS;
    try {
      for (let { position } = feed; Date.now() < until && (await isEnding()); position = feed.position)
        if (!(await next(position, until))) return;
    } finally {
      release();
    }
  }
}

function busy(operationId: string): LaneBusy {
  return new LaneBusy(MAIN_LANE, operationId, "Stop the answer or let it end, and then try again.");
}
