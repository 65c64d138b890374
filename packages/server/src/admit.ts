import { ApprovalNotFound, type Context } from "keelson";
import { readAskedCall } from "keelson/read";
import type { Backend } from "./backend.ts";
import { Forbidden } from "./errors.ts";
import type { Access, Authorize, Grant } from "./options.ts";
import { contextOf } from "./request.ts";

const GRANT_FIELDS: readonly (keyof Grant)[] = ["by", "mayDecide", "mayOperate"];

/** A request that `authorize` let in. */
export interface Admitted {
  readonly context: Context;
  readonly by: string | undefined;
  readonly mayOperate: boolean;
}

/** A decision that a request asks for. */
export interface Decision {
  readonly action: "approve" | "deny";
  readonly sessionId: string;
  readonly invocationId: string;
  readonly claimedBy?: string;
}

/** Asks `authorize`, and throws if it refuses. It is a route's only way to a context. */
export class Gate {
  readonly #authorize: Authorize;
  readonly #backend: Backend;

  constructor(authorize: Authorize, backend: Backend) {
    this.#authorize = authorize;
    this.#backend = backend;
  }

  async admit(request: Request, access: Access): Promise<Admitted> {
    const grant = toGrant(await this.#authorize(request, access));
    const decides = access.action === "approve" || access.action === "deny";
    if (!grant || (decides && grant.mayDecide !== true)) {
      const needs = decides ? ", which needs mayDecide from the server's authorize" : "";
      throw new Forbidden(
        `You may not ${access.action} here${needs}. Ask for access, or sign in as someone who has it.`,
      );
    }
    request.signal.throwIfAborted();
    return { context: contextOf(request), by: grant.by, mayOperate: grant.mayOperate === true };
  }

  /**
   * Admits a decision on one call, which `authorize` is shown as the store has it. Whatever went wrong in looking
   * for it is told only after a yes, so that a refusal says nothing of what exists.
   * @throws ApprovalNotFound if there is no such call. It might be asked a moment later, unseen by `authorize`, so
   * that decision must not reach the host.
   */
  async admitDecision(request: Request, { invocationId, ...access }: Decision): Promise<Admitted> {
    const context = contextOf(request);
    const [found] = await Promise.allSettled([
      this.#backend.read(access.sessionId, context, (session) =>
        readAskedCall(session, invocationId, context),
      ),
    ]);
    const call = found.status === "fulfilled" ? found.value : undefined;
    const admitted = await this.admit(request, { ...access, call });
    if (found.status === "rejected") throw found.reason;
    if (!call) throw new ApprovalNotFound(invocationId);
    return admitted;
  }
}

/** Any other object, such as a `Response` that was meant as a refusal, is no yes. */
function toGrant(verdict: unknown): Grant | undefined {
  if (verdict === true) return {};
  if (typeof verdict !== "object" || verdict === null) return undefined;
  return GRANT_FIELDS.some((field) => Object.hasOwn(verdict, field)) ? verdict : undefined;
}
