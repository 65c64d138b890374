import type { RunQuery, RunStatus } from "keelson";
import { Choice, Field, setFilters } from "../filters.tsx";
import { DAY_MS, HOUR_MS } from "../format.ts";
import type { Route } from "../route.ts";

const STATUSES: Readonly<Record<RunStatus | "", string>> = {
  "": "Any",
  failed: "Failed",
  waiting: "Waiting",
  resumable: "Active",
  set_aside: "Set aside",
  aborting: "Aborting",
  aborted: "Aborted",
  completed: "Completed",
};
const AGES = new Map([
  ["1h", { words: "Last hour", ms: HOUR_MS }],
  ["24h", { words: "Last 24 hours", ms: DAY_MS }],
  ["7d", { words: "Last 7 days", ms: 7 * DAY_MS }],
  ["30d", { words: "Last 30 days", ms: 30 * DAY_MS }],
]);
const TIMES = {
  "": "Any",
  ...Object.fromEntries([...AGES].map(([age, { words }]) => [age, words])),
  between: "Between…",
};

/** The runs that a route asks for. Its times are fixed, so that every page and every retry means the same runs. */
export interface RunFilter extends Pick<RunQuery, "actor" | "prefix"> {
  readonly status: readonly RunStatus[] | undefined;
  readonly since: number | undefined;
  readonly until: number | undefined;
}

/** In a route, `since` is an age or an ISO time, and `until` is an ISO time. Gives a sentence if one is neither. */
export function readFilter({ status, since, until, actor, prefix }: Route): RunFilter | string {
  const age = AGES.get(since ?? "");
  const [from, to] = [age ? Date.now() - age.ms : readTime(since), readTime(until)];
  if (Number.isNaN(from) || Number.isNaN(to))
    return "This link has a time that is not valid. Choose the time again.";
  if (from !== undefined && to !== undefined && from > to)
    return "From is after To. Choose an earlier time as From.";
  return { status: status?.split(",") as RunStatus[] | undefined, since: from, until: to, actor, prefix };
}

function readTime(text: string | undefined): number | undefined {
  if (text === undefined) return undefined;
  return /^\d{4}-\d\d-\d\d/.test(text) ? Date.parse(text) : Number.NaN;
}

/** The fields that choose a `RunFilter`. */
export function RunFields({ route }: { route: Route }) {
  const { since = "", until } = route;
  const isBetween = until !== undefined || (since !== "" && !AGES.has(since));
  const pickTime = (time: string) =>
    setFilters({ since: time === "between" ? toIso(toLocal(Date.now() - DAY_MS)) : time, until: "" });
  const timeField = (label: string, name: "since" | "until") => (
    <Field
      label={label}
      type="datetime-local"
      value={toLocal(readTime(route[name]))}
      onPick={(time) => setFilters({ [name]: toIso(time) })}
    />
  );
  return (
    <>
      <Choice
        label="Status"
        choices={STATUSES}
        value={route.status}
        onPick={(status) => setFilters({ status })}
      />
      <Choice label="Time" choices={TIMES} value={isBetween ? "between" : since} onPick={pickTime} />
      {isBetween && timeField("From (your time)", "since")}
      {isBetween && timeField("To (your time)", "until")}
    </>
  );
}

/** A time as a `datetime-local` field holds it. */
function toLocal(time: number | undefined): string {
  if (time === undefined || Number.isNaN(time)) return "";
  const shifted = new Date(time - new Date(time).getTimezoneOffset() * 60_000);
  return shifted.toISOString().slice(0, "2030-01-31T09:00".length);
}

function toIso(local: string): string {
  return local && (new Date(local).toJSON() ?? "");
}
