// A card never moves because of another. New ones go to the end, and one that has ended keeps its place and its height
// until the person clears it or has left the page alone for a while.
import type { LaneSnapshot } from "keelson";
import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { QuestionCard } from "./card.tsx";
import { useDecider } from "./decider.tsx";
import type { Ending } from "./ending.tsx";
import { type Asked, keyOf, useReplies } from "./replies.ts";

const IDLE_MS = 60_000;
const SIGNS_OF_LIFE = ["pointermove", "pointerdown", "keydown", "wheel"];

interface Props {
  /** Those that are open. */
  readonly questions: readonly Asked[];
  readonly writable: boolean;
  /** The lane whose view this is in, if any. Its transcript shows what has ended. */
  readonly viewedLane?: string;
  /** Shown if there is no card. */
  readonly children?: ComponentChildren;
  /** Whether a reply that is kept for this session belongs in this list. */
  covers(sessionId: string): boolean;
}

/** The cards of some questions, and of those for which this tab still has a reply. */
export function Questions({ questions, writable, viewedLane, covers, children }: Props) {
  const replies = useReplies();
  const decider = useDecider();
  const shown = useRef(new Map<string, { asked: Asked; ending?: Ending }>()).current;
  const [, redraw] = useState({});
  const listed = new Map(questions.map((asked) => [keyOf(asked), asked]));
  const isWanted = (key: string) => listed.has(key) || key in replies;

  if (viewedLane !== undefined && ![...shown.keys()].some((key) => listed.has(key)))
    for (const key of shown.keys()) if (!isWanted(key)) shown.delete(key);
  const kept = Object.values(replies).flatMap(({ asked }) => (covers(asked.sessionId) ? asked : []));
  for (const asked of [...kept, ...questions].sort((a, b) => keyOf(a).localeCompare(keyOf(b), "en")))
    shown.set(keyOf(asked), { ...shown.get(keyOf(asked)), asked });

  const ended = [...shown].flatMap(([key, { ending }]) => (ending && !isWanted(key) ? key : []));
  const clear = () => {
    for (const key of ended) shown.delete(key);
    redraw({});
  };
  useWhenIdle(clear);

  const cards = (
    <div class="questions">
      <header>
        {writable && decider.view}
        {ended.length > 0 && (
          <button type="button" class="link" onClick={clear}>
            Clear {ended.length} ended
          </button>
        )}
      </header>
      {[...shown].map(([key, { asked, ending }]) => (
        <QuestionCard
          key={key}
          asked={asked}
          reply={replies[key]?.reply}
          isListed={listed.has(key)}
          ending={ending}
          writable={writable}
          decider={decider}
          viewedLane={viewedLane}
          onEnd={(found) => {
            if (shown.has(key)) shown.set(key, { asked, ending: found });
            redraw({});
          }}
        />
      ))}
    </div>
  );
  return (
    <>
      {shown.size > 0 ? cards : children}
      {decider.dialog}
    </>
  );
}

/** The questions of a lane's run, and of the subagents that it waits for. */
export function LaneQuestions(props: { session: string; snapshot: LaneSnapshot; writable: boolean }) {
  const { session: sessionId, snapshot, writable } = props;
  const { lane, operation } = snapshot;
  const questions = (operation?.waits ?? []).flatMap((wait) =>
    wait.kind === "approval" || wait.kind === "external"
      ? { ...wait, sessionId, lane: wait.lane ?? lane, actor: operation?.actor }
      : [],
  );
  return (
    <Questions
      questions={questions}
      writable={writable}
      viewedLane={lane}
      covers={(id) => id === sessionId}
    />
  );
}

/** Calls `act` now and then, while nobody is using the page. */
function useWhenIdle(act: () => void): void {
  const latest = useRef(act);
  latest.current = act;
  useEffect(() => {
    const stop = new AbortController();
    let timer: number | undefined;
    const restart = () => {
      clearInterval(timer);
      timer = setInterval(() => latest.current(), IDLE_MS);
    };
    restart();
    for (const type of SIGNS_OF_LIFE) addEventListener(type, restart, { signal: stop.signal, passive: true });
    return () => {
      stop.abort();
      clearInterval(timer);
    };
  }, []);
}
