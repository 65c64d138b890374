import type { Entry, LaneSnapshot, ToolCall } from "keelson";
import { useMemo, useRef, useState } from "preact/hooks";
import { client } from "./api.ts";
import { actorNote, EntryRow, Response, Row, senderOf, ToolCard } from "./entries.tsx";
import { dotted } from "./format.ts";
import { PAGE_ENTRIES, useAction, useLoaded } from "./hooks.ts";
import { Content, Empty, Problem } from "./parts.tsx";
import { href } from "./route.ts";

/** `recent`, after whatever part of `known` leads up to it. */
function join(known: readonly Entry[], recent: readonly Entry[]): readonly Entry[] {
  const parentId = recent[0]?.parentId;
  return [...known.slice(0, known.findLastIndex(({ id }) => id === parentId) + 1), ...recent];
}

/** The end of a branch, with more of it on request. With `live`, also what is happening at its tip. */
export function Transcript(props: { session: string; entries: readonly Entry[]; live?: LaneSnapshot }) {
  const [limit, setLimit] = useState(PAGE_ENTRIES);
  const known = useRef<readonly Entry[]>([]);
  const entries = useMemo(() => {
    known.current = join(known.current, props.entries).slice(-limit);
    return known.current;
  }, [props.entries, limit]);
  const rows = useMemo(() => toRows(props.session, entries), [entries]);
  const loading = useAction();

  const from = entries[0]?.parentId;
  const showEarlier = async (from: string) => {
    const page = await client.entries(props.session, { from, limit: PAGE_ENTRIES });
    known.current = join(page.entries.toReversed(), known.current);
    setLimit(limit + PAGE_ENTRIES);
  };
  if (entries.length === 0 && !props.live?.operation && !props.live?.setAside)
    return <Empty title="No messages yet" />;
  return (
    <div class="scroller from-bottom">
      <div class="transcript">
        {from && (
          <button
            type="button"
            class="earlier"
            disabled={loading.busy}
            onClick={() => loading.run(() => showEarlier(from))}
          >
            Show earlier entries
          </button>
        )}
        <Problem text={loading.error} />
        {rows}
        {props.live && <InFlight snapshot={props.live} />}
      </div>
    </div>
  );
}

/** Results are placed in the order of their calls, which is how each finds its arguments. */
function toRows(session: string, entries: readonly Entry[]) {
  let calls: ToolCall[] = [];
  return entries.map((entry) => {
    const message = entry.type === "message" ? entry.message : undefined;
    if (message?.role === "assistant") calls = message.content.filter((block) => block.type === "toolCall");
    return (
      <EntryRow
        key={entry.id}
        session={session}
        entry={entry}
        call={message?.role === "toolResult" ? calls.shift() : undefined}
      />
    );
  });
}

function InFlight({ snapshot: { operation, queues } }: { snapshot: LaneSnapshot }) {
  const { streamingMessage, runningTools = [], finishedTools = [], waits = [] } = operation ?? {};
  const quiet =
    !streamingMessage && runningTools.length === 0 && waits.every(({ kind }) => kind === "deferred");
  const waiting = new Set(waits.map((wait) => "invocationId" in wait && wait.invocationId));
  const queued = [
    ...queues.steer.map((item) => ({ ...item, note: "Queued to steer the next response" })),
    ...queues.followUp.map((item) => ({ ...item, note: "Queued for after this answer" })),
    ...queues.nextRun.map((item) => ({ ...item, note: "Queued for the next run" })),
  ];
  return (
    <>
      {streamingMessage && (
        <Row who="Agent" class="assistant streaming">
          <Response message={streamingMessage} />
        </Row>
      )}
      {finishedTools.map(({ invocationId, toolName, result }) => (
        <ToolCard
          key={invocationId}
          name={toolName}
          state={result.isError ? "failed" : "completed"}
          output={result}
        />
      ))}
      {runningTools.map(({ invocationId, toolName, args, partialResult }) => (
        <ToolCard
          key={invocationId}
          name={toolName}
          state={waiting.has(invocationId) ? "waiting" : "running"}
          args={args}
          output={partialResult}
        />
      ))}
      {operation?.status === "running" && quiet && (
        <Row who="Agent" class="assistant streaming">
          <div class="text" />
        </Row>
      )}
      {queued.map(({ entryId, message, note, actor }) => (
        <Row
          key={entryId}
          who={senderOf(message)}
          class="user queued"
          note={dotted(actorNote({ actor }), note)}
        >
          {message.role !== "assistant" && <Content content={message.content} />}
        </Row>
      ))}
    </>
  );
}

/** A branch as it stood at one entry. */
export function PastBranch({ session, lane, tip }: { session: string; lane: string; tip: string }) {
  const { value, error } = useLoaded(
    async (context) =>
      (await client.entries(session, { from: tip, limit: PAGE_ENTRIES }, context)).entries.toReversed(),
    [session, tip],
  );
  return (
    <>
      <p class="banner">
        This is the branch that ends at {tip}. <a href={href({ session, lane })}>Back to the live lane</a>
      </p>
      {value ? <Transcript session={session} entries={value} /> : <Empty title={error ?? ""} />}
    </>
  );
}
