import { useState } from "preact/hooks";
import { newSessionId } from "./composer.tsx";
import { spelled } from "./format.ts";
import { useLoaded } from "./hooks.ts";
import { PAGES } from "./pages.tsx";
import { Problem } from "./parts.tsx";
import { HOME_VIEW, href, type Route } from "./route.ts";
import { type Group, loadGroups, type Sizes } from "./session-groups.ts";
import { SessionBadge } from "./status.tsx";

const MORE_SESSIONS = 50;
const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

/** The way to every page and session. */
export function Sidebar({ route, readOnly, changes }: { route: Route; readOnly: boolean; changes: number }) {
  const [prefix, setPrefix] = useState("");
  const [sizes, setSizes] = useState<Sizes>({});
  const { value, error } = useLoaded(
    (context) => loadGroups(prefix, sizes, context),
    [prefix, sizes, changes],
    2000,
  );
  const view = route.session === undefined && (route.view ?? HOME_VIEW);

  return (
    <div class="sidebar">
      <header>
        <img src="icon.svg" alt="" width="24" height="24" />
        <strong>Keelson</strong>
        {readOnly && <span class="tag">read-only</span>}
        {!readOnly && (
          <button type="button" onClick={() => location.assign(href({ session: newSessionId(), new: "1" }))}>
            New session
          </button>
        )}
      </header>
      <nav class="links" aria-label="Pages">
        {PAGES.map((page) => (
          <a key={page.view} href={href({ view: page.view })} aria-current={page.view === view}>
            <span class="name">{page.title}</span>
          </a>
        ))}
      </nav>
      <input
        type="search"
        aria-label="Find sessions by the start of their id"
        placeholder="Id starts with…"
        onInput={(event) => setPrefix(event.currentTarget.value)}
      />
      <nav class="links sessions" aria-label="Sessions">
        <Problem text={error} />
        {value?.map((group) => (
          <Sessions
            key={group.title}
            group={group}
            selected={route.session}
            onMore={() => setSizes({ ...sizes, [group.title]: group.size + MORE_SESSIONS })}
          />
        ))}
        {value?.length === 0 && (
          <p class="muted">{prefix ? "No session's id starts with that." : "No sessions yet."}</p>
        )}
      </nav>
    </div>
  );
}

/** Short, so that the id has the room. */
function LastActive({ at }: { at: number }) {
  const date = new Date(at);
  const isToday = date.toDateString() === new Date().toDateString();
  return <time title={date.toLocaleString()}>{(isToday ? TIME : DAY).format(at)}</time>;
}

function Sessions({ group, selected, onMore }: { group: Group; selected?: string; onMore(): void }) {
  return (
    <section aria-label={group.title}>
      <h2>
        {group.title}
        {group.mayAsk && ", or need a person"}
      </h2>
      {group.sessions.map((session) => (
        <a
          key={session.id}
          href={href({ session: session.id })}
          aria-current={session.id === selected}
          title={session.id}
        >
          <span class="name">{spelled(session.id)}</span>
          {session.status === "idle" && !session.lastRunFailed ? (
            <LastActive at={session.activeAt ?? 0} />
          ) : (
            <SessionBadge {...session} />
          )}
        </a>
      ))}
      {group.hasMore && (
        <button type="button" class="link" onClick={onMore}>
          Show more
        </button>
      )}
    </section>
  );
}
