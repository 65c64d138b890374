import type { Upcoming } from "../../src/client/index.ts";
import { client } from "../api.ts";
import { Choice, Field, setFilters } from "../filters.tsx";
import { spelled } from "../format.ts";
import { Empty } from "../parts.tsx";
import { href, type PageProps } from "../route.ts";
import { LiveList } from "./live-list.tsx";
import { TimerList } from "./timer-list.tsx";

const KINDS: Readonly<Record<Upcoming["kind"] | "", string>> = {
  "": "Any",
  schedule: "Schedules",
  delayed: "Delayed messages",
  sleep: "Sleeps",
  timeout: "Timeouts",
};

/** All that time alone will set off, across sessions. */
export function SchedulesPage({ route, writable }: PageProps) {
  const { prefix, cursor } = route;
  // The server checks it.
  const kind = route.kind as Upcoming["kind"] | undefined;
  return (
    <>
      <div class="filter-bar">
        <Choice label="Kind" choices={KINDS} value={kind} onPick={(kind) => setFilters({ kind })} />
        <Field label="Session starts with" value={prefix} onPick={(prefix) => setFilters({ prefix })} />
      </div>
      <LiveList
        route={route}
        links={["The soonest", "Later"]}
        load={(place, context) => client.upcoming({ kind, prefix, ...place }, context)}
      >
        {({ upcoming, now, unreadable, cursor: next }, reload) => (
          <>
            {unreadable?.map((session) => (
              <p key={session} class="problem">
                <a href={href({ session })}>{spelled(session)}</a> has a timer, but cannot be read.
              </p>
            ))}
            {upcoming.length > 0 ? (
              <TimerList items={upcoming} now={now} writable={writable} onChange={reload} namesSessions />
            ) : (
              <Empty
                title={
                  kind || prefix || cursor || next || unreadable
                    ? "Nothing to show here"
                    : "Nothing is scheduled"
                }
              >
                Schedules, delayed messages, sleeps and timeouts appear here, the soonest first.
              </Empty>
            )}
          </>
        )}
      </LiveList>
    </>
  );
}
