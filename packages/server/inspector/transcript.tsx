import type { Entry, LaneSnapshot, ModelIdentity } from "keelson";
import { modelName } from "keelson/core";
import type { VNode } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { client } from "./api.ts";
import { type Call, storedCalls, useOpenCalls } from "./calls.ts";
import { Answer, Aside, Said } from "./entries.tsx";
import { when } from "./format.ts";
import { useHistory } from "./history.ts";
import { PAGE_ENTRIES, useAction, useLoaded } from "./hooks.ts";
import { inOrder } from "./outgoing.ts";
import { Empty, Problem } from "./parts.tsx";
import { href } from "./route.ts";
import { useSubagentOn } from "./subagents.tsx";
import { ToolCard } from "./tool-card.tsx";
import { Unanswered } from "./unanswered.tsx";

/** A reader who has scrolled no further than this is still at the end. */
const AT_END_PX = 40;

interface Props {
  readonly session: string;
  readonly entries: readonly Entry[];
  readonly live?: LaneSnapshot;
  readonly revision: number;
  readonly writable?: boolean;
  /** The invocation id of a call to scroll to. */
  readonly call?: string;
}

/** The end of a branch, with more of it on request. With `live`, also what is happening at its tip. */
export function Transcript({ session, entries: recent, live, revision, writable, call }: Props) {
  const scroller = useRef<HTMLElement>(null);
  const isAtEnd = () => (scroller.current?.scrollTop ?? 0) > -AT_END_PX;
  const { entries, showEarlier, reach } = useHistory(session, recent, revision, isAtEnd);
  const model = live?.configuration.model;
  const delegatedAt = useSubagentOn(live?.lane)?.startedAt;
  const stored = useMemo(
    () => storedRows(session, entries, delegatedAt, model, call),
    [entries, delegatedAt, model, call],
  );
  const openCalls = useOpenCalls(live);
  // One list, so that a row which becomes an entry keeps its place, its focus and what is open in it.
  const rows = [...stored, ...(live ? openRows(session, live, openCalls, call) : [])];
  const loading = useAction("Loading earlier entries");

  const [farCall, setFarCall] = useState<string>();
  useEffect(() => {
    if (call === undefined || !live || rows.some(({ key }) => key === call)) return;
    void loading.run(async () => (await reach(call)) || setFarCall(call));
  }, [call]);
  if (live && call !== undefined && call === farCall && !rows.some(({ key }) => key === call))
    return (
      <PastBranch key={call} session={session} lane={live.lane} tip={call} call={call} revision={revision} />
    );

  if (rows.length === 0 && !live?.operation && !live?.setAside && !(live && inOrder(live.queues)[0]))
    return <Empty title="No messages yet" />;
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: It is scrolled by keyboard.
    <section class="scroller from-bottom" ref={scroller} aria-label="Conversation" tabIndex={0}>
      <div class="transcript">
        <div class="earlier">
          {entries[0]?.parentId && (
            <button
              type="button"
              aria-disabled={loading.busy}
              onClick={() => loading.busy || loading.run(showEarlier)}
            >
              Show earlier entries
            </button>
          )}
          <Problem text={loading.error} />
        </div>
        {rows}
        {live && <Unanswered session={session} snapshot={live} writable={writable} />}
      </div>
    </section>
  );
}

/** A response has no id while it streams, but its place is known. */
const answerKey = (parentId: string | null) => `after ${parentId}`;

function storedRows(
  session: string,
  entries: readonly Entry[],
  delegatedAt: number | undefined,
  own?: ModelIdentity,
  marked?: string,
): VNode[] {
  const calls = storedCalls(entries);
  const notes = own && standIns(entries, own);
  return entries.map((entry) => {
    const { id } = entry;
    const call = calls.get(id);
    if (call) return <ToolCard key={id} session={session} call={call} isMarked={id === marked} />;
    if (entry.type !== "message") return <Aside key={id} session={session} entry={entry} />;
    const { message, actor, redactedAt, timestamp, parentId } = entry;
    const isTask = delegatedAt !== undefined && parentId === null && timestamp >= delegatedAt;
    if (message.role !== "assistant")
      return <Said key={id} {...{ session, message, actor, redactedAt, isTask }} note={when(timestamp)} />;
    return <Answer key={answerKey(parentId)} message={message} entry={entry} standIn={notes?.get(id)} />;
  });
}

/**
 * Why a response is another model's than the lane's, by entry id. A model is known for a fallback once it has taken over
 * from one that failed. Otherwise the lane may just have had that model at the time.
 */
function standIns(entries: readonly Entry[], own: ModelIdentity): Map<string, string> {
  const notes = new Map<string, string>();
  const fallbacks = new Set<string>();
  let justFailed: string | undefined;
  for (const entry of entries) {
    const message =
      entry.type === "message" && entry.message.role === "assistant" ? entry.message : undefined;
    const name = message && modelName({ provider: message.provider, modelId: message.model });
    if (name && name !== modelName(own)) {
      if (justFailed && justFailed !== name) fallbacks.add(name);
      notes.set(entry.id, fallbacks.has(name) ? "fallback" : "not the lane's model");
    }
    justFailed = message?.stopReason === "error" ? name : undefined;
  }
  return notes;
}

function openRows(
  session: string,
  { operation, tipId }: LaneSnapshot,
  calls: readonly Call[],
  marked?: string,
): VNode[] {
  if (!operation) return [];
  const { streamingMessage, status, waits } = operation;
  const cards = calls.map((call) => (
    <ToolCard key={call.invocationId} session={session} call={call} isMarked={call.invocationId === marked} />
  ));
  const isThinking =
    status === "running" && cards.length === 0 && waits.every(({ kind }) => kind === "deferred");
  return streamingMessage || isThinking
    ? [<Answer key={answerKey(tipId)} message={streamingMessage} />]
    : cards;
}

/** A branch as it stood at one entry. */
export function PastBranch(
  props: Pick<Props, "session" | "revision" | "call"> & { lane: string; tip: string },
) {
  const { session, lane, tip, revision, call } = props;
  const { value, error } = useLoaded(
    async (context) =>
      (await client.entries(session, { from: tip, limit: PAGE_ENTRIES }, context)).entries.toReversed(),
    [session, tip, revision],
  );
  const what =
    call === tip
      ? "the conversation up to that call"
      : `a branch as it stood at ${when(value?.at(-1)?.timestamp ?? 0)}`;
  return (
    <>
      <p class="banner">
        {value && `This is ${what}. `}
        <a href={href({ session, lane })}>Back to the live lane</a>
      </p>
      {value ? (
        <Transcript session={session} entries={value} revision={revision} call={call} />
      ) : (
        <Empty title={error ? "This cannot be shown" : ""}>{error}</Empty>
      )}
    </>
  );
}
