// All who wait for one quota. Runs that name the same other quotas are a party, as a tenant's runs are at the provider's
// quota. Each party has a line of its own, and the lines take turns. So however long one of them is, and whatever becomes
// of its runs, it takes only one turn before each of another's.
//
// The lines are kept in the order of their next turns. A run may go once the quota has room for it and for all whose
// turn comes first, so nobody overtakes.
import { hasPlace, inFrontOf, type Line, lineAt, newLine } from "./line.ts";
import type { Ticket } from "./quota.ts";

/** So many parties have a line to themselves. Any more share the common ones, which bounds the stored value. */
const OWN_LINES = 32;
const COMMON_LINES = 16;

/** A quota's lines. None of them is empty. */
export type Lines = readonly Line[];

/** Stands for the ticket of a run that has had its turn here, and then had to wait for another quota. */
export const HAD_TURN: Ticket = { line: "", number: 0 };

/** The ticket that a newcomer would draw, who names these other counters. */
export function nextTicket(lines: Lines, others: readonly string[], now: number): Ticket {
  const party = hash(JSON.stringify(others.toSorted()));
  const own = party.toString(36);
  const isOwn = lines.some(({ name }) => name === own) || lines.filter(isOwnLine).length < OWN_LINES;
  const name = isOwn ? own : `*${party % COMMON_LINES}`;
  return { line: name, number: (lines.find((line) => line.name === name) ?? newLine(name, now)).drawn };
}

/**
 * Stored lines as they stand at `now`.
 * @param room How many more requests the quota takes now.
 * @param capacity How many it takes in a period.
 */
export function linesAt(stored: Lines = [], now: number, room: number, capacity: number): Lines {
  const shares = sharesOf(stored, room);
  const lines = stored.map((line, index) => lineAt(line, now, shares[index] ?? 0, capacity));
  return toBack(lines, (line, index) => line.served !== stored[index]?.served);
}

/** The lines with the room that is left after a request. */
export function withRoom(lines: Lines, room: number): Lines {
  const shares = sharesOf(lines, room);
  return lines.map((line, index) => ({ ...line, spare: Math.min(line.spare, shares[index] ?? 0) }));
}

/** How many runs have their turn before the one with this ticket, and how many of those stand in its own line. */
export function aheadOf(lines: Lines, ticket: Ticket): { all: number; own: number } {
  const found = lines.findIndex(({ name }) => name === ticket.line);
  const position = found < 0 ? lines.length : found;
  const own = found < 0 ? 0 : inFrontOf(lines[found] as Line, ticket.number);
  const turns = lines.map((line, index) => {
    // Another line whose runs have stopped coming has room kept for only one.
    const claims = line.misses > 0 && index !== position ? 1 : inFrontOf(line);
    return Math.min(claims, index < position ? own + 1 : own);
  });
  return { all: turns.reduce((sum, count) => sum + count, 0), own };
}

/** How many runs wait. */
export function waitingIn(lines: Lines = []): number {
  return lines.reduce((sum, line) => sum + inFrontOf(line), 0);
}

/** Whether a ticket still holds a place. */
export function isValid(lines: Lines, ticket: Ticket | undefined): ticket is Ticket {
  return lines.some((line) => line.name === ticket?.line && hasPlace(line, ticket.number));
}

/** The lines once `nextTicket` has been drawn. */
export function join(lines: Lines, ticket: Ticket, now: number): Lines {
  const all = lines.some(({ name }) => name === ticket.line) ? lines : [...lines, newLine(ticket.line, now)];
  return all.map((line) => (line.name === ticket.line ? { ...line, drawn: line.drawn + 1 } : line));
}

/** The lines without a run, if that had a place in them. */
export function leave(lines: Lines, ticket: Ticket | undefined): Lines {
  if (!isValid(lines, ticket)) return lines;
  const isLeft = ({ name }: Line) => name === ticket.line;
  const left = lines.map((line) => (isLeft(line) ? { ...line, served: line.served + 1, misses: 0 } : line));
  return toBack(left, isLeft);
}

/** The lines without a run that is refused. Its whole party will be, so a line of their own goes too. */
export function dismiss(lines: Lines, ticket: Ticket | undefined): Lines {
  return leave(lines, ticket).filter((line) => line.name !== ticket?.line || !isOwnLine(line));
}

function toBack(lines: Lines, hadTurn: (line: Line, index: number) => boolean): Lines {
  const ordered = [...lines.filter((line, index) => !hadTurn(line, index)), ...lines.filter(hadTurn)];
  return ordered.filter((line) => inFrontOf(line) > 0);
}

/** How many runs of each line have their turn within so much room. */
function sharesOf(lines: Lines, room: number): number[] {
  const lengths = lines.map((line) => inFrontOf(line));
  let [rounds, left] = [0, room];
  for (const [index, length] of lengths.toSorted((a, b) => a - b).entries()) {
    const longer = lengths.length - index;
    const whole = Math.min(length - rounds, Math.floor(left / longer));
    rounds += whole;
    left -= whole * longer;
    if (rounds < length) break;
  }
  return lengths.map((length) => Math.min(length, length > rounds && left-- > 0 ? rounds + 1 : rounds));
}

function isOwnLine({ name }: Line): boolean {
  return !name.startsWith("*");
}

/** Two parties with one hash merely share a line. */
function hash(text: string): number {
  let sum = 0;
  for (let index = 0; index < text.length; index++)
    sum = (sum * 65_599 + text.charCodeAt(index)) % 4_294_967_291;
  return sum;
}
