import { MAIN_LANE } from "keelson/core";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Upcoming } from "../../src/client/index.ts";
import { ActionButton } from "../action-button.tsx";
import { client } from "../api.ts";
import { dotted, duration, laneWords, pretty, spelled, when } from "../format.ts";
import { useAction } from "../hooks.ts";
import { Problem } from "../parts.tsx";
import { href } from "../route.ts";

/** A host looks for what is due every few seconds, so a short delay is no fault. */
const GRACE_MS = 30_000;
const MINUTE_MS = 60_000;
const HELD = {
  set_aside: "Its session is set aside.",
  unanswered: "It waits for the answer to an earlier message.",
};
/** The store does not say which. */
const NOT_HELD =
  "No host is keeping up, or its agent cannot run it. Open its session, and see the host's errors.";

type Withdrawable = Extract<Upcoming, { preview: string }>;

interface Props {
  readonly now: number;
  readonly writable: boolean;
  readonly namesSessions?: boolean;
  /** Called when the server has answered a request to take one back. */
  onChange?(): void;
}

/** Timers and timed waits, on the page of all sessions and in a session's own notice. */
export function TimerList({ items, ...props }: Props & { readonly items: readonly Upcoming[] }) {
  return (
    <ul class="timers">
      {items.map((item) => (
        <Row key={identityOf(item)} item={item} {...props} />
      ))}
    </ul>
  );
}

function identityOf(item: Upcoming): string {
  const own =
    item.kind === "schedule"
      ? item.name
      : item.kind === "delayed"
        ? item.entryId
        : [item.invocationId, item.wait, item.at];
  return JSON.stringify([item.sessionId, item.kind, own]);
}

function Row({ item, now, writable, namesSessions, onChange }: Props & { readonly item: Upcoming }) {
  const { sessionId: session, lane, at, heldBy, actor } = item;
  const verb = item.kind === "schedule" ? "Unschedule" : "Cancel";
  const label = `${verb} ${item.kind === "schedule" ? pretty(item.name) : `the message for ${when(at)}`} in ${spelled(session)}`;
  const { run, busy, error } = useAction(label);
  const row = useRef<HTMLLIElement>(null);
  // A row that goes would take the focus along.
  useLayoutEffect(() => {
    const element = row.current as HTMLElement;
    return () => {
      if (element.contains(document.activeElement))
        element.closest<HTMLElement>(".live-list, main")?.focus({ preventScroll: true });
    };
  }, []);

  const isOverdue = now - at > GRACE_MS;
  const call = "invocationId" in item ? item.invocationId : undefined;
  const why = heldBy ? HELD[heldBy] : NOT_HELD;
  return (
    <li ref={row}>
      <div class="time">
        <time dateTime={new Date(at).toJSON()}>{when(at)}</time>
        {isOverdue ? (
          <span class="badge bad">overdue by {roughly(now - at)}</span>
        ) : (
          <span class="muted">{at > now ? `in ${roughly(at - now)}` : "due now"}</span>
        )}
      </div>
      <div class="what">
        {namesSessions && (
          <p>
            <a href={href({ session, lane, call })}>{spelled(session)}</a>{" "}
            <span class="muted">
              {dotted(lane !== MAIN_LANE && laneWords(lane), actor !== undefined && `for ${spelled(actor)}`)}
            </span>
          </p>
        )}
        <p>{describe(item)}</p>
        {"preview" in item && <p class="muted">{spelled(item.preview)}</p>}
        {(heldBy === "set_aside" || (isOverdue && namesSessions)) && <p class="problem">{why}</p>}
        <Problem text={error} />
      </div>
      {writable && "preview" in item && (
        <ActionButton
          // A schedule that was replaced under its name is another one.
          subject={JSON.stringify({ ...item, at: undefined, heldBy: undefined })}
          aria-label={label}
          disabled={busy}
          onAction={() => run(() => withdraw(item).finally(onChange))}
        >
          {verb}
        </ActionButton>
      )}
    </li>
  );
}

/** Seconds would be stale before they were read. */
function roughly(ms: number): string {
  return ms < MINUTE_MS ? "under a minute" : duration(ms).replace(/ \d+ s$/, "");
}

function describe(item: Upcoming): string {
  if (item.kind === "delayed") return "Delayed message";
  if (item.kind === "schedule") return `Schedule ${pretty(item.name)} (${item.cron}, ${item.timezone})`;
  const names = item.names.map(pretty).join(", ");
  return {
    sleep: `The sleep ${names} ends`,
    signal: `The wait for the signal ${names} times out`,
    approval: `The call of ${names} is denied, unless somebody decides`,
    external: `The call of ${names} fails, unless it is answered`,
  }[item.wait];
}

/** The commands answer calmly when there was nothing to take back. To the person who pressed, that is a refusal. */
async function withdraw(item: Withdrawable): Promise<void> {
  if (item.kind === "schedule") {
    const { removed } = await client.unschedule(item.sessionId, item.name);
    if (!removed) throw new Error("That schedule had already been removed.");
    return;
  }
  const outcome = await client.cancelQueued(item.sessionId, item.entryId, { lane: item.lane });
  if (outcome === "already_consumed")
    throw new Error("It is too late: a run has already taken that message.");
  if (outcome === "not_found") throw new Error("That message had already been cancelled.");
}
