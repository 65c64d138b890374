import type { Context } from "keelson";
import { useMemo } from "preact/hooks";
import type { WaitPage, WaitQuery } from "../../src/client/index.ts";
import { client } from "../api.ts";
import { Field, setFilters } from "../filters.tsx";
import { useLoaded } from "../hooks.ts";
import { Empty, Problem } from "../parts.tsx";
import { HOME_VIEW, href, type PageProps } from "../route.ts";
import { Questions } from "./list.tsx";

const PAGE_SIZE = 25;
const POLL_MS = 2000;

const linkTo = (prefix: string, cursor?: string) =>
  href({ view: HOME_VIEW, prefix: prefix || undefined, cursor });

/** All that waits for a person, across sessions. */
export function WaitingPage({ route: { prefix = "", cursor }, writable }: PageProps) {
  return (
    <div class="inbox">
      <div class="filter-bar">
        <Field
          label="Session starts with"
          value={prefix}
          onPick={(prefix) => setFilters({ view: HOME_VIEW, prefix })}
        />
      </div>
      <OnePage key={linkTo(prefix, cursor)} prefix={prefix} cursor={cursor} writable={writable} />
    </div>
  );
}

function OnePage({ prefix, cursor, writable }: { prefix: string; cursor?: string; writable: boolean }) {
  const load = useMemo(() => loaderOf({ prefix, cursor, limit: PAGE_SIZE }), []);
  const { value: page, error } = useLoaded(load, [], POLL_MS);
  if (!page) return error ? <Problem text={error} /> : <p class="muted">Loading…</p>;
  const isAll = cursor === undefined && page.cursor === undefined && !page.unreadable;
  return (
    <>
      <Problem text={error && `${error} This list may be out of date.`} />
      <Questions questions={page.waits} writable={writable} covers={(id) => id.startsWith(prefix)}>
        <Empty title={isAll && !prefix ? "Nothing waits for a person" : "Nothing to show here"}>
          Calls that need an approval or an answer appear here as they come.
        </Empty>
      </Questions>
      {page.unreadable?.map((session) => (
        <p key={session} class="problem">
          <a href={href({ session })}>{session}</a> has a question, but cannot be read.
        </p>
      ))}
      <nav aria-label="More questions">
        {cursor !== undefined && <a href={linkTo(prefix)}>← The oldest</a>}
        {page.cursor !== undefined && <a href={linkTo(prefix, page.cursor)}>Newer questions →</a>}
      </nav>
    </>
  );
}

/** A question never changes under its id, so its session is opened again only when the index has news. */
function loaderOf(query: WaitQuery): (context: Context) => Promise<WaitPage> {
  let last: { index: string; page: WaitPage } | undefined;
  return async (context) => {
    const index = JSON.stringify(await client.waits({ ...query, brief: true }, context));
    const mayMend = last?.page.unreadable || last?.page.waits.some(({ setAside }) => setAside);
    if (last?.index !== index || mayMend) last = { index, page: await client.waits(query, context) };
    return last.page;
  };
}
