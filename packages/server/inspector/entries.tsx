// The rows of a transcript, other than tool calls.
import type { AssistantMessage, Entry, Message, QueuedItem, UserMessage } from "keelson";
import type { ComponentChildren } from "preact";
import { useRef } from "preact/hooks";
import { Data } from "./data.tsx";
import { cost, counted, dotted, duration, spelled, when } from "./format.ts";
import { Content, Text } from "./parts.tsx";
import { href } from "./route.ts";

/** One line of the conversation: who, then what. */
function Row(props: { who: string; class: string; children: ComponentChildren }) {
  return (
    <article class={`row ${props.class}`}>
      <span class="who">{props.who}</span>
      <div class="body">{props.children}</div>
    </article>
  );
}

function Erased({ at }: { at: number }) {
  return <p class="erased">Redacted at {when(at)}</p>;
}

interface SaidProps extends Pick<QueuedItem, "actor">, Pick<Entry, "redactedAt"> {
  readonly session: string;
  readonly message: Message;
  readonly note: string;
  /** It is not in the history. */
  readonly isQueued?: boolean;
  /** It is what a subagent was asked to do. */
  readonly isTask?: boolean;
  readonly children?: ComponentChildren;
}

/** A message to the agent. A subagent's task and its report have the user's role, and must not pass for the user's words. */
export function Said({ session, message, actor, redactedAt, note, isQueued, isTask, children }: SaidProps) {
  const { subagent, content } = message as UserMessage;
  return (
    <Row who={subagent ? "Subagent" : isTask ? "Task" : "User"} class={isQueued ? "user queued" : "user"}>
      {redactedAt === undefined ? <Content content={content} /> : <Erased at={redactedAt} />}
      <div class="note">
        {subagent && (
          <>
            <a href={href({ session, lane: subagent.lane })}>Report of {subagent.name}</a>
            {" · "}
          </>
        )}
        {dotted(actor && `as ${spelled(actor)}`, note)}
        {children}
      </div>
    </Row>
  );
}

const ENDINGS: Partial<Record<AssistantMessage["stopReason"], string>> = {
  aborted: "Stopped",
  length: "Cut short by the output limit",
  deferred: "The provider will answer later",
};

interface AnswerProps {
  /** Absent until its first word. */
  readonly message: AssistantMessage | undefined;
  /** Absent while it streams. */
  readonly entry?: Entry<"message">;
  /** Why this model answered, if it is not the lane's. */
  readonly standIn?: string;
}

/** A response, from before its first word until it is an entry. Its calls have their own cards once it is. */
export function Answer({ message, entry, standIn }: AnswerProps) {
  // What a reader has watched grow is not folded away when it ends.
  const wasWatched = useRef(false);
  wasWatched.current ||= message !== undefined && !entry;
  const redactedAt = entry?.redactedAt;
  const blocks = message?.content ?? [];
  const names = new Set(blocks.flatMap((block) => (block.type === "toolCall" ? block.name : [])));
  const speaks = blocks.some((block) => block.type === "text" && block.text !== "");
  const words = (text: string) =>
    wasWatched.current ? <div class="text">{text}</div> : <Text text={text} />;
  const draw = (block: (typeof blocks)[number]) => {
    if (block.type === "text") return block.text && words(block.text);
    if (block.type === "toolCall")
      return !entry && <Text class="code" text={`${block.name} ${block.partialArguments ?? ""}`} />;
    return (
      <details class="thinking" open={wasWatched.current}>
        <summary>Thinking</summary>
        {words(block.thinking)}
      </details>
    );
  };
  return (
    <Row who="Agent" class={`assistant ${entry ? message?.stopReason : "streaming"}`}>
      {redactedAt === undefined ? blocks.map(draw) : <Erased at={redactedAt} />}
      {!entry && blocks.length === 0 && <div class="text" />}
      {entry && !speaks && names.size > 0 && <p class="muted">Calls {[...names].join(", ")}</p>}
      {entry && message && <Outcome entry={entry} message={message} standIn={standIn} />}
    </Row>
  );
}

function Outcome({ entry, message, standIn }: AnswerProps & { entry: object; message: object }) {
  const { startedAt, recovered, adapted, timestamp } = entry;
  const { stopReason, errorMessage, model, usage } = message;
  const ending = recovered ? "Cut off when its process stopped" : (ENDINGS[stopReason] ?? errorMessage);
  const took = startedAt !== undefined && !recovered && duration(timestamp - startedAt);
  return (
    <>
      {ending && <Text class="ending" text={ending} />}
      <p class="note">
        {dotted(model, took, counted(usage.totalTokens, "token"), cost(usage.cost.total))}
        {standIn && <span class="flag">{standIn}</span>}
        {adapted && <span class="flag">given a plainer history</span>}
      </p>
    </>
  );
}

/** An entry that is no message. */
export function Aside({ session, entry }: { session: string; entry: Exclude<Entry, { type: "message" }> }) {
  const title =
    entry.type === "custom"
      ? entry.customType
      : entry.type === "compaction"
        ? dotted("Compacted", counted(entry.tokensBefore, "token"))
        : "Summary of a branch that was left";
  return (
    <details class="aside">
      <summary>{dotted(title, entry.redactedAt !== undefined && "redacted")}</summary>
      {entry.redactedAt !== undefined ? (
        <Erased at={entry.redactedAt} />
      ) : entry.type === "custom" ? (
        <Data data={entry.data} leftOut={entry.leftOut} session={session} />
      ) : (
        <Text text={entry.summary} />
      )}
    </details>
  );
}
