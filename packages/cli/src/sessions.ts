import type { Repo, Session } from "keelson";
import { type LaneStanding, readLanes } from "keelson/read";
import { CommandError } from "./errors.ts";

/** The session that a command names, as its argument or with `--session`. */
export function namedSession(
  argument: string | undefined,
  flags: { readonly session?: string },
): string | undefined {
  if (argument !== undefined && flags.session !== undefined && argument !== flags.session) {
    throw new CommandError(`Two sessions are named, "${argument}" and "${flags.session}". Give one.`);
  }
  return argument ?? flags.session;
}

/** The same, for a command that has no default. */
export function requiredSession(argument: string | undefined, flags: { readonly session?: string }): string {
  const session = namedSession(argument, flags);
  if (!session) throw new CommandError("Name the session with --session; ls lists them.");
  return session;
}

/** The one session with unfinished work. @throws CommandError if there is none, or more. */
export async function onlyPending(repo: Repo, verb: string): Promise<string> {
  const [only, another] = await repo.list({ pending: true, limit: 2 });
  if (!only)
    throw new CommandError(`No session of this store is unfinished, so there is nothing to ${verb}.`);
  if (another)
    throw new CommandError("Several sessions are unfinished. Name one with --session; ls lists them.");
  return only.id;
}

/** Where each lane stands now. */
export function lanesNow(session: Session): Promise<LaneStanding[]> {
  return readLanes(session, Date.now());
}
