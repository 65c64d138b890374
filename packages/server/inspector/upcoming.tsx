import type { LaneSnapshot } from "keelson";
import { upcomingTimer } from "keelson/read";
import { useMemo } from "preact/hooks";
import { counted, when } from "./format.ts";
import { useNow } from "./hooks.ts";
import { TimerList } from "./limits/timer-list.tsx";
import { Notice } from "./parts.tsx";
import { href } from "./route.ts";

/** A lane can have thousands. */
const SHOWN_TIMERS = 20;
const PREVIEW_CHARS = 200;

interface Props {
  readonly session: string;
  readonly snapshot: LaneSnapshot;
  readonly writable: boolean;
}

/** What will send a lane a message by itself: its background subagents, delayed messages and schedules. */
export function Upcoming({
  session,
  snapshot: { lane, timers = [], timersLeftOut = 0, background = [] },
  writable,
}: Props) {
  const shown = useMemo(
    () => timers.slice(0, SHOWN_TIMERS).map((timer) => upcomingTimer(session, lane, timer)),
    [timers],
  );
  const now = useNow(shown.length > 0);
  const later = counted(timers.length - shown.length + timersLeftOut, "later one");
  return (
    <>
      {background.length > 0 && (
        <Notice tone="plain" title="Working in the background">
          {background.map((child) => (
            <div key={child.id} class="item">
              <span class="muted">
                <a href={href({ session, lane: child.lane })}>{child.name}</a>, since {when(child.startedAt)}
              </span>
              <span class="name">{child.task.slice(0, PREVIEW_CHARS)}</span>
            </div>
          ))}
        </Notice>
      )}
      {shown.length > 0 && (
        <Notice tone="plain" title="To be sent later">
          <TimerList items={shown} now={now} writable={writable} />
          {later && (
            <a class="link" href={href({ view: "schedules", prefix: session })}>
              And {later}
            </a>
          )}
        </Notice>
      )}
    </>
  );
}
