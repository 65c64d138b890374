import type { LaneSnapshot } from "keelson";
import { messageText, type Timer } from "keelson/core";
import type { ComponentChildren } from "preact";
import { client } from "./api.ts";
import { counted, pretty, when } from "./format.ts";
import { useAction } from "./hooks.ts";
import { Notice, Problem } from "./parts.tsx";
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
  const withdraw = (timer: Timer) =>
    timer.kind === "delayed"
      ? client.cancelQueued(session, timer.entryId, { lane })
      : client.unschedule(session, timer.name);
  const later = counted(Math.max(0, timers.length - SHOWN_TIMERS) + timersLeftOut, "later one");
  return (
    <>
      {background.length > 0 && (
        <Notice tone="plain" title="Working in the background">
          {background.map((child) => (
            <Item key={child.id} text={child.task}>
              <a href={href({ session, lane: child.lane })}>{child.name}</a>, since {when(child.startedAt)}
            </Item>
          ))}
        </Notice>
      )}
      {timers.length > 0 && (
        <Notice tone="plain" title="To be sent later">
          {timers.slice(0, SHOWN_TIMERS).map((timer) => (
            <Item
              key={timer.key}
              text={messageText(timer.message)}
              onCancel={writable ? () => withdraw(timer) : undefined}
            >
              {when(timer.at)}
              {timer.kind === "schedule" && `, by ${pretty(timer.name)} (${timer.cron}, ${timer.timezone})`}
            </Item>
          ))}
          {later && <p class="muted">And {later}.</p>}
        </Notice>
      )}
    </>
  );
}

function Item(props: { text: string; onCancel?: () => Promise<unknown>; children: ComponentChildren }) {
  const { run, busy, error } = useAction();
  const { onCancel } = props;
  return (
    <>
      <div class="item">
        <span class="muted">{props.children}</span>
        <span class="name">{props.text.slice(0, PREVIEW_CHARS)}</span>
        {onCancel && (
          <button type="button" class="link" disabled={busy} onClick={() => run(onCancel)}>
            Cancel
          </button>
        )}
      </div>
      <Problem text={error} />
    </>
  );
}
