import { useLayoutEffect, useState } from "preact/hooks";

// Drafts are kept where the token is, in the tab's own storage. So they outlast a reload and a new
// sign-in, two tabs do not overwrite each other, and nothing is left for the next person at the machine.
const storageKey = (key: string) => `keelson.draft:${location.pathname}:${key}`;

/** What the storage had no room for. It outlasts a change of view, and the browser asks before a reload. */
const unstored = new Map<string, string>();
addEventListener("beforeunload", (event) => unstored.size > 0 && event.preventDefault());

const changes = new EventTarget();

/** The draft as it is now, which after an `await` may not be what was last drawn. */
export function readDraft(key: string): string {
  return unstored.get(key) ?? sessionStorage.getItem(storageKey(key)) ?? "";
}

/** Replaces a draft, whether or not it is on show. An empty one takes no room. */
export function writeDraft(key: string, text: string): void {
  unstored.delete(key);
  sessionStorage.removeItem(storageKey(key));
  try {
    if (text !== "") sessionStorage.setItem(storageKey(key), text);
  } catch {
    unstored.set(key, text);
  }
  changes.dispatchEvent(new Event(key));
}

/** Typed text that outlasts a change of view, a reload and a new sign-in. Set it to "" once it is sent. */
export function useDraft(key: string): [string, (text: string) => void] {
  const [, redraw] = useState({});
  useLayoutEffect(() => {
    const changed = () => redraw({});
    changes.addEventListener(key, changed);
    return () => changes.removeEventListener(key, changed);
  }, [key]);
  return [readDraft(key), (text) => writeDraft(key, text)];
}
