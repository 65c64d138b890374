import type { Entry } from "keelson";
import { useMemo, useRef, useState } from "preact/hooks";
import { client } from "./api.ts";
import { PAGE_ENTRIES, useLoaded } from "./hooks.ts";

/** How many pages back a call is looked for. */
const SEARCHED_PAGES = 4;

/** `recent`, after whatever part of `known` leads up to it. */
function join(known: readonly Entry[], recent: readonly Entry[]): readonly Entry[] {
  const parentId = recent[0]?.parentId;
  return [...known.slice(0, known.findLastIndex(({ id }) => id === parentId) + 1), ...recent];
}

/**
 * The entries to draw: the end of a branch, and as much before it as was asked for.
 * @param revision At each change, the entries before `recent` are fetched again, in case one was redacted.
 * @param isAtEnd Whether the reader is there. Old entries make room for new ones only then, so none goes while it is read.
 */
export function useHistory(
  session: string,
  recent: readonly Entry[],
  revision: number,
  isAtEnd: () => boolean,
) {
  const [wanted, setWanted] = useState({ count: PAGE_ENTRIES });
  const known = useRef<readonly Entry[]>([]);
  const entries = useMemo(() => {
    const joined = join(known.current, recent);
    known.current = isAtEnd() ? joined.slice(-wanted.count) : joined;
    return known.current;
  }, [recent, wanted]);

  useLoaded(
    async (context) => {
      const count = known.current.findIndex(({ id }) => id === recent[0]?.id);
      const fresh = new Map<string, Entry>();
      for (let from = recent[0]?.parentId; from && fresh.size < count; ) {
        const page = await client.entries(session, { from, limit: PAGE_ENTRIES }, context);
        for (const entry of page.entries) fresh.set(entry.id, entry);
        from = page.next;
      }
      if (fresh.size === 0) return;
      known.current = known.current.map((entry) => fresh.get(entry.id) ?? entry);
      setWanted(({ count }) => ({ count }));
    },
    [revision],
  );

  const fetchEarlier = async (limit: number) => {
    const from = known.current[0]?.parentId;
    return from ? (await client.entries(session, { from, limit })).entries : [];
  };
  const prepend = (newestFirst: readonly Entry[]) => {
    known.current = join(newestFirst.toReversed(), known.current);
    setWanted({ count: known.current.length + PAGE_ENTRIES });
  };
  return {
    entries,
    showEarlier: async () => prepend(await fetchEarlier(PAGE_ENTRIES)),
    /** Goes back to an entry, if it is on this branch and near enough for all that follows it to be drawn. */
    async reach(entryId: string): Promise<boolean> {
      const earlier = await fetchEarlier(SEARCHED_PAGES * PAGE_ENTRIES);
      const index = earlier.findIndex(({ id }) => id === entryId);
      // Its arguments, and what led to it, come before it.
      if (index >= 0) prepend(earlier.slice(0, index + PAGE_ENTRIES));
      return index >= 0 || known.current.some(({ id }) => id === entryId);
    },
  };
}
