// The filters of a page live in its route, so that every view has a link and Back undoes a choice.
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { readDraft, writeDraft } from "./drafts.ts";
import { href, type Route } from "./route.ts";

/** Changes some filters, and goes back to the first page. An empty one is dropped. */
export function setFilters(changes: Route): void {
  // Not the route that was last drawn: leaving a field and clicking elsewhere are two changes in one moment.
  const route = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const kept = Object.entries({ ...route, ...changes, cursor: "" }).filter(([, value]) => value);
  location.hash = href(Object.fromEntries(kept));
}

interface FilterProps {
  readonly label: string;
  readonly value: string | undefined;
  onPick(value: string): void;
}

/** One of some choices, which are given as values with their words. A value from a link that is none of them shows as it is. */
export function Choice(props: FilterProps & { readonly choices: Readonly<Record<string, string>> }) {
  const { label, value = "", choices, onPick } = props;
  const all = Object.hasOwn(choices, value) ? choices : { ...choices, [value]: value };
  return (
    <label>
      <span>{label}</span>
      <select aria-label={label} value={value} onChange={(event) => onPick(event.currentTarget.value)}>
        {Object.entries(all).map(([choice, words]) => (
          <option key={choice} value={choice}>
            {words}
          </option>
        ))}
      </select>
    </label>
  );
}

/** Text, which applies on Enter or when the field is left, or a time, which applies once it is whole. */
export function Field(props: FilterProps & { readonly type?: "date" | "datetime-local" }) {
  const { label, value = "", type, onPick } = props;
  const [typed, setTyped] = useState(value);
  const draftKey = `filter/${label}`;
  const isGone = useRef(false);
  const pick = (text: string) => {
    // Chromium fires `change` as it removes a field, as after Back, when the route is already another page's.
    if (isGone.current) return;
    writeDraft(draftKey, "");
    onPick(text);
  };
  useLayoutEffect(() => setTyped(value), [value]);
  useLayoutEffect(() => {
    // A reload leaves the field too. Text that came back but did not apply would pass for the filter of the list.
    const [hash, text] = JSON.parse(readDraft(draftKey) || "[]") as [string, string];
    if (hash === location.hash && text !== value) pick(text);
    return () => {
      isGone.current = true;
    };
  }, []);
  return (
    <label>
      <span>{label}</span>
      <input
        type={type ?? "text"}
        // A year that is half typed is a valid date, too.
        min={type && (type === "date" ? "1970-01-01" : "1970-01-01T00:00")}
        spellcheck={false}
        autocapitalize="off"
        value={typed}
        onInput={({ currentTarget: input }) => {
          setTyped(input.value);
          if (!type) writeDraft(draftKey, JSON.stringify([location.hash, input.value]));
        }}
        onChange={({ currentTarget: input }) => input.validity.valid && pick(input.value)}
      />
    </label>
  );
}

/** A page's own filters, then those by actor and by session, and a button that asks again. */
export function FilterBar(props: { route: Route; onRefresh(): void; children: ComponentChildren }) {
  const { route, onRefresh, children } = props;
  const refresh = () => {
    setFilters({});
    onRefresh();
  };
  return (
    <div class="filter-bar">
      {children}
      <Field label="Actor is" value={route.actor} onPick={(actor) => setFilters({ actor })} />
      <Field label="Session starts with" value={route.prefix} onPick={(prefix) => setFilters({ prefix })} />
      <button type="button" onClick={refresh}>
        Refresh
      </button>
    </div>
  );
}
