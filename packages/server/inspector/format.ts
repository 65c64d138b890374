export const HOUR_MS = 3_600_000;
export const DAY_MS = 24 * HOUR_MS;

const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const DAY_AND_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** An instant, with its date unless that is today. */
export function when(timestamp: number): string {
  // A store may hold a time that no `Date` can, and formatting that would throw.
  if (Number.isNaN(new Date(timestamp).getTime())) return "a time out of range";
  const today = new Date(timestamp).toDateString() === new Date().toDateString();
  return (today ? TIME : DAY_AND_TIME).format(timestamp);
}

/** A length of time, to the precision that a person cares about. */
export function duration(ms: number): string {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (ms < 59_950) return `${(ms / 1000).toFixed(1)} s`;
  const seconds = Math.round(ms / 1000);
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (hours === 0) return `${minutes} min ${seconds % 60} s`;
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

/** US dollars, or nothing for none. */
export function cost(usd: number | undefined): string {
  if (!usd) return "";
  return usd < 0.0001 ? "<$0.0001" : `$${usd.toFixed(usd < 1 ? 4 : 2)}`;
}

/** What some tokens cost. It has a plus if some of them have no price, and says so if none has. */
export function costOf(spent: { readonly costUsd?: number; readonly unpricedTokens?: number }): string {
  const known = cost(spent.costUsd);
  if (!spent.unpricedTokens) return known || "$0";
  return known ? `${known}+` : "no price";
}

/** As `costOf`, or nothing for what was free. */
export function costIfAny(spent: Parameters<typeof costOf>[0]): string {
  return spent.costUsd || spent.unpricedTokens ? costOf(spent) : "";
}

/** A number of bytes. */
export function size(bytes: number): string {
  return bytes < 1e6 ? `${Math.ceil(bytes / 1000)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

/** A count and its noun, or nothing for none. */
export function counted(count: number | undefined, one: string, many = `${one}s`): string {
  return count ? `${count.toLocaleString()} ${count === 1 ? one : many}` : "";
}

/** The parts that are not empty, on one line. */
export function dotted(...parts: (string | false | undefined)[]): string {
  return parts.filter(Boolean).join(" · ");
}

/** An id for one command. `crypto.randomUUID` is missing from pages that come over plain HTTP. */
export function freshId(): string {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

/** Text in which the characters that hide or reorder others are spelled out, so that no name passes for another. */
export function spelled(text: string): string {
  const spell = (unit: string) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/\p{Cf}/gu, (hidden) => hidden.split("").map(spell).join(""));
}

/** The tool whose subagent has this lane, if one does. The rest of such a name is an id, which tells a person nothing. */
export function toolOfLane(lane: string): string | undefined {
  return /^(.*)\/[\da-f-]{36}$/s.exec(lane)?.[1];
}

/** A lane in words. */
export function laneWords(lane: string): string {
  const tool = toolOfLane(lane);
  return spelled(tool === undefined ? `lane ${lane}` : `subagent ${tool}`);
}

/** Indented JSON, `spelled` so that what is approved is what is seen. */
export function pretty(value: unknown): string {
  return spelled(JSON.stringify(value, null, 2));
}
