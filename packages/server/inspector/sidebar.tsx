import type { Context } from "keelson";
import { useState } from "preact/hooks";
import type { SessionPage } from "../src/client/index.ts";
import { client } from "./api.ts";
import { when } from "./format.ts";
import { useLoaded } from "./hooks.ts";
import { Badge, Problem } from "./parts.tsx";
import { href } from "./route.ts";

const PAGE_SESSIONS = 50;

/** The first `pageCount` pages of the sessions with, or without, unfinished work. */
async function loadPages(prefix: string, pending: boolean, pageCount: number, context: Context) {
  let all: SessionPage = { sessions: [] };
  do {
    const page = await client.sessions(
      { prefix, pending, order: "newest", cursor: all.cursor, limit: PAGE_SESSIONS },
      context,
    );
    all = { ...page, sessions: [...all.sessions, ...page.sessions] };
  } while (all.cursor !== undefined && all.sessions.length < pageCount * PAGE_SESSIONS);
  return all;
}

/** The list of sessions, those with unfinished work first. */
export function Sidebar(props: { selected?: string; readOnly?: boolean; changes: number }) {
  const [prefix, setPrefix] = useState("");
  const [pageCount, setPageCount] = useState(1);
  const { value, error } = useLoaded(
    (context) => Promise.all([true, false].map((pending) => loadPages(prefix, pending, pageCount, context))),
    [prefix, pageCount, props.changes],
    2000,
  );
  const startSession = () => {
    const suffix = crypto.getRandomValues(new Uint32Array(1))[0]?.toString(36);
    location.hash = href({ session: `session-${suffix}` });
  };

  return (
    <nav class="sidebar" aria-label="Sessions">
      <header>
        <img src="icon.svg" alt="" width="24" height="24" />
        <strong>Keelson</strong>
        {props.readOnly && <span class="tag">read-only</span>}
        {props.readOnly === false && (
          <button type="button" onClick={startSession}>
            New session
          </button>
        )}
      </header>
      <input
        type="search"
        aria-label="Find sessions by the start of their id"
        placeholder="Id starts with…"
        onInput={(event) => setPrefix(event.currentTarget.value)}
      />
      <div class="sessions">
        <Problem text={error} />
        {value?.map(({ sessions, cursor }, index) =>
          sessions.length === 0 ? null : (
            <section key={index}>
              <h2>{index === 0 ? "Active" : "Idle"}</h2>
              {sessions.map(({ id, status, activeAt }) => (
                <a key={id} href={href({ session: id })} aria-current={id === props.selected} title={id}>
                  <span class="name">{id}</span>
                  {index === 0 ? <Badge status={status} /> : <time>{when(activeAt)}</time>}
                </a>
              ))}
              {cursor !== undefined && (
                <button type="button" class="link" onClick={() => setPageCount(pageCount + 1)}>
                  Show more
                </button>
              )}
            </section>
          ),
        )}
        {value?.every(({ sessions }) => sessions.length === 0) && (
          <p class="muted">{prefix ? "No session's id starts with that." : "No sessions yet."}</p>
        )}
      </div>
    </nav>
  );
}
