import { Forbidden } from "./errors.ts";
import type { Access, Grant } from "./options.ts";

/** An `authorize` that was written before these may say yes to whatever names no session. */
const NEEDS_PREFIX: readonly Access["action"][] = ["waits", "runs", "spend", "retry", "quotas", "upcoming"];

/**
 * Holds a request to the sessions that its grant names, and gives the prefix that a query across them must use.
 * @throws Forbidden if it asks for a session or a prefix outside them.
 */
export function confine({ action, sessionId, prefix: asked = "" }: Access, grant: Grant): string {
  const { prefix = "" } = grant;
  const isConfined = "prefix" in grant;
  // A tenant that could not be looked up must not pass for all tenants.
  if (isConfined && typeof grant.prefix !== "string")
    throw new Error('The answer of authorize has a prefix that is not text. For all sessions, give "".');
  if (!isConfined && NEEDS_PREFIX.includes(action))
    throw new Forbidden(
      `You may not ask for ${action} here, which needs a prefix from the server's authorize. Ask for access.`,
    );
  if ((sessionId ?? asked).startsWith(prefix)) return asked;
  if (sessionId === undefined && prefix.startsWith(asked)) return prefix;
  throw new Forbidden(`You may not ${action} outside your own sessions. Check the id or the prefix.`);
}
