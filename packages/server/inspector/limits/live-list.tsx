import type { Context } from "keelson";
import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";
import { useLoaded } from "../hooks.ts";
import { Problem } from "../parts.tsx";
import { href, type Route } from "../route.ts";

const PAGE_SIZE = 50;
const POLL_MS = 4000;

interface Props<Page> {
  readonly route: Route;
  /** The words of the links to the first page and to the next. */
  readonly links: readonly [first: string, next: string];
  load(place: { cursor: string | undefined; limit: number }, context: Context): Promise<Page>;
  children(page: Page, reload: () => void): ComponentChildren;
}

/** The page of a list that a route names, kept fresh. */
export function LiveList<Page extends { readonly cursor?: string }>(props: Props<Page>) {
  const { route, links, load, children } = props;
  const [reloads, setReloads] = useState(0);
  const address = href(route);
  const { value, error } = useLoaded(
    async (context) => ({ address, page: await load({ cursor: route.cursor, limit: PAGE_SIZE }, context) }),
    [address, reloads],
    POLL_MS,
  );
  // The rows of one filter are never shown under another.
  const page = value?.address === address ? value.page : undefined;
  const list = useRef<HTMLDivElement>(null);
  // A link that turns the page goes away with it, and would take the focus along.
  const link = (words: string, cursor?: string) => (
    <a class="link" href={href({ ...route, cursor })} onClick={() => list.current?.focus()}>
      {words}
    </a>
  );
  return (
    <div class="live-list" ref={list} tabIndex={-1}>
      <Problem text={error && page ? `${error} This list may be out of date.` : error} />
      {page
        ? children(page, () => setReloads((count) => count + 1))
        : !error && <p class="muted">Loading…</p>}
      <nav class="pager" aria-label="Pages of the list">
        {route.cursor !== undefined && link(links[0])}
        {page?.cursor !== undefined && link(links[1], page.cursor)}
      </nav>
    </div>
  );
}
