// Every route gets its context here, after `authorize` has said yes. A plain yes lets a caller talk to an agent and no
// more. The table below lists what that covers, so a command or a field that is added later is closed until it is
// listed, and an `authorize` that was written before it grants nothing new.
import {
  ApprovalNotFound,
  type Attribution,
  CallNotFound,
  type Command,
  type CommandOf,
  type Context,
  errorMessage,
  type RunQuery,
} from "keelson";
import { checkAttribution, toToolOutcome } from "keelson/hosting";
import { type AskedCall, readAskedCall } from "keelson/read";
import type { Backend } from "./backend.ts";
import { confine } from "./confine.ts";
import { Forbidden, Unauthorized } from "./errors.ts";
import type { Access, Authorize, Grant } from "./options.ts";
import { contextOf } from "./request.ts";

type Right = Exclude<keyof Grant, "by" | "prefix" | keyof Attribution>;
type CallCommand = Extract<Command, { invocationId: string }>;

interface Rule<Field> {
  /** What the command needs, whatever its fields. */
  readonly needs?: Right;
  /** Otherwise, the fields that a plain yes may set. Any other needs `mayOperate`. */
  readonly open?: readonly Field[];
  /** An action that `authorize` must allow too. */
  readonly alsoAsks?: "send";
}

const RULES: { readonly [Kind in Command["kind"]]: Rule<keyof CommandOf<Kind>> } = {
  // Not `output`: the model reads a schema as the application's words, and the server runs its patterns.
  // Not `notBefore`: its run would start after a ban, and outside any rate limit on `send`.
  // Not `limits`, which could lift the agent's, nor `at`.
  send: { open: ["message", "lane", "id", "whenBusy", "clientData", "ifTip"] },
  abort: { open: ["lane", "operationId"] },
  // Not `at`: it hides from the model what its tools have done, and they would do it again.
  // It starts a run as a message does, so a ban or a rate limit on `send` must hold for it.
  continue: { open: ["lane", "operationId", "ifTip"], alsoAsks: "send" },
  approve: { needs: "mayDecide" },
  deny: { needs: "mayDecide" },
  // But for a tool that is `external: "client"`, which `needOfResult` rules on.
  resolve: { needs: "mayDecide" },
  // A customer must not signal their own payment.
  signal: { needs: "mayOperate" },
  cancelQueued: { needs: "mayOperate" },
  schedule: { needs: "mayOperate" },
  unschedule: { needs: "mayOperate" },
  compact: { needs: "mayOperate" },
  redact: { needs: "mayOperate" },
  delete: { needs: "mayOperate" },
};

/** A subagent's lane is named after its tool and its call, whose id is a UUID of version 7. */
const SUBAGENT_LANE = /\/[\da-f]{8}-[\da-f]{4}-7[\da-f]{3}-[\da-f]{4}-[\da-f]{12}$/;

const GRANT_FIELDS: readonly (keyof Grant)[] = [
  "by",
  "actor",
  "metadata",
  "prefix",
  "mayDecide",
  "mayOperate",
];

/** A request that `authorize` let in. */
export interface Admitted {
  readonly context: Context;
  readonly by: string | undefined;
  readonly who: Attribution;
  /** What the request asks about, cut down to what the caller is confined to. */
  readonly prefix: string;
  readonly mayDecide: boolean;
  readonly mayOperate: boolean;
}

/** Asks `authorize`, and throws if it refuses. */
export class Gate {
  readonly #authorize: Authorize;
  readonly #backend: Backend;

  constructor(authorize: Authorize, backend: Backend) {
    this.#authorize = authorize;
    this.#backend = backend;
  }

  /** @param needs A right that the answer must name, and what it is needed for. */
  async admit(request: Request, access: Access, needs?: Need): Promise<Admitted> {
    const grant = toGrant(await this.#authorize(request, access));
    // What a result needs depends on its call, and a caller who is not let near the session must not learn of that.
    if (!grant) throw forbidden(access, access.action === "resolve" ? { right: "mayDecide" } : needs);
    const prefix = confine(access, grant);
    if (needs && grant[needs.right] !== true) throw forbidden(access, needs);
    request.signal.throwIfAborted();
    const { actor, by = actor, mayDecide, mayOperate } = grant;
    return {
      context: contextOf(request),
      by,
      who: attributionIn(grant),
      prefix,
      mayDecide: mayDecide === true,
      mayOperate: mayOperate === true,
    };
  }

  /** Admits a question across sessions. A tenant may see its own runs, but the rest is for operators. */
  admitQuery(
    request: Request,
    action: "runs" | "spend" | "retry" | "quotas" | "upcoming",
    { prefix, actor }: Pick<RunQuery, "prefix" | "actor">,
  ): Promise<Admitted> {
    return this.admit(
      request,
      { action, prefix, actor },
      action === "runs" ? undefined : { right: "mayOperate" },
    );
  }

  /**
   * Those of a list's items, and of its damaged sessions, that the caller may read. Items hold their session's text, which a
   * prefix alone does not open.
   */
  async readable<Item extends { readonly sessionId: string }>(
    request: Request,
    items: readonly Item[],
    damagedIds: readonly string[] = [],
  ): Promise<[items: Item[], unreadable: string[] | undefined]> {
    const refused = new Set<string>();
    for (const sessionId of new Set([...items.map((item) => item.sessionId), ...damagedIds])) {
      await this.admit(request, { action: "read", sessionId }).catch((error: unknown) => {
        if (!(error instanceof Forbidden)) throw error;
        refused.add(sessionId);
      });
    }
    const unreadable = damagedIds.filter((sessionId) => !refused.has(sessionId));
    return [
      items.filter(({ sessionId }) => !refused.has(sessionId)),
      unreadable.length > 0 ? unreadable : undefined,
    ];
  }

  /** Admits a checked command, and gives it as the host is to get it. */
  async admitCommand<C extends Command>(
    request: Request,
    sessionId: string,
    command: C,
  ): Promise<{ readonly command: C; readonly context: Context }> {
    if ("invocationId" in command) {
      const { context, by } = await this.#admitAnswer(request, sessionId, command);
      // An answer is stored under the name that `authorize` gives, whatever name the request claims.
      return { command: { ...command, by }, context };
    }
    const admitted = await this.#admitChange(request, sessionId, command, needOf(command));
    return { command: asCaller(command, admitted), context: admitted.context };
  }

  /**
   * Admits a command that goes back to its `at`, whose caller has read what lies between that and its `ifTip`.
   * @param obstacleFor Names what an actor may not leave behind there, if there is any such thing.
   */
  async admitRewind<C extends CommandOf<"send"> | CommandOf<"continue">>(
    request: Request,
    sessionId: string,
    command: C & { readonly ifTip: string },
    obstacleFor: (actor: string | undefined) => string | undefined,
  ): Promise<C> {
    const { at: _at, ...forward } = command;
    const admitted = await this.#admitChange(request, sessionId, command, needOf(forward as Command));
    const obstacle = admitted.mayOperate ? undefined : obstacleFor(admitted.who.actor);
    if (obstacle === undefined) return asCaller(command, admitted);
    throw new Forbidden(
      `You may not go back over ${obstacle}, which needs mayOperate from the server's authorize. Nothing has changed. Send a new message instead.`,
    );
  }

  /** Whether `authorize` would let a caller approve a call as it is, or give a client's tool its result. */
  async mayAnswer(request: Request, sessionId: string, call: AskedCall): Promise<boolean> {
    if (!this.#backend.host) return false;
    const { invocationId } = call;
    const command: CallCommand = call.external
      ? { kind: "resolve", invocationId, result: "" }
      : { kind: "approve", invocationId };
    try {
      await this.#admitAnswer(request, sessionId, command, call);
      return true;
    } catch (error) {
      if (error instanceof Forbidden || error instanceof Unauthorized) return false;
      throw error;
    }
  }

  async #admitChange(request: Request, sessionId: string, command: Command, need: Need | undefined) {
    const admitted = await this.admit(request, { action: command.kind, sessionId, command }, need);
    const { alsoAsks } = RULES[command.kind];
    if (alsoAsks) await this.admit(request, { action: alsoAsks, sessionId, command });
    return admitted;
  }

  /**
   * Admits an answer to one call, which `authorize` is shown as the store has it. Whatever went wrong in looking
   * for it is told only after a yes, so that a refusal says nothing of what exists.
   * @param previewed The call, if `authorize` is only asked what it would say.
   * @throws ApprovalNotFound or CallNotFound if there is no such call. It might be asked a moment later, unseen by
   * `authorize`, so that answer must not reach the host.
   */
  async #admitAnswer(
    request: Request,
    sessionId: string,
    { by: claimedBy, ...command }: CallCommand,
    previewed?: AskedCall,
  ) {
    const { kind: action, invocationId } = command;
    const context = contextOf(request);
    const [found] = await Promise.allSettled([
      previewed ??
        this.#backend.read(sessionId, context, (session) => readAskedCall(session, invocationId, context)),
    ]);
    const call = found.status === "fulfilled" ? found.value : undefined;
    const access = {
      action,
      sessionId,
      claimedBy,
      call,
      command,
      ...(previewed && { preview: true as const }),
    };
    const need = command.kind === "resolve" && call?.client ? needOfResult(command.result) : needOf(command);
    const admitted = await this.admit(request, access, need);
    if (found.status === "rejected") throw found.reason;
    if (action === "resolve" && !call?.external) throw new CallNotFound(invocationId);
    if (!call) throw new ApprovalNotFound(invocationId);
    // A result steers its run as a message would, with the rights of that run's actor.
    if (!admitted.mayDecide && call.actor !== admitted.who.actor)
      throw forbidden(access, { right: "mayDecide", field: "another actor's call" });
    // A client's answer is the caller's own words to the model, so a ban or a rate limit on `send` must hold for it.
    if (!admitted.mayDecide) await this.admit(request, { ...access, action: "send" });
    if (command.kind !== "approve" || !command.args) return admitted;
    // Or whoever may approve a small refund could edit it into a large one.
    const edited = { ...call, args: command.args };
    return this.admit(request, { ...access, call: edited }, { right: "mayDecide", field: "these args" });
  }
}

interface Need {
  readonly right: Right;
  readonly field?: string;
}

function forbidden({ action }: Access, needs: Need | undefined): Forbidden {
  const field = needs?.field ? ` with ${needs.field}` : "";
  const why = needs ? `${field}, which needs ${needs.right} from the server's authorize` : "";
  return new Forbidden(`You may not ${action} here${why}. Ask for access, or sign in as someone who has it.`);
}

/**
 * A command in the name of its caller. `continue` goes on as whoever last asked, and `abort` undoes their work, so only an operator may
 * give either for another. The host checks that as it commits, since the lane could change after a look from here.
 */
function asCaller<C extends Command>(command: C, { who, mayOperate }: Admitted): C {
  if (command.kind === "send" || command.kind === "schedule") return { ...command, ...who };
  const isConfined = !mayOperate && (command.kind === "continue" || command.kind === "abort");
  return isConfined ? { ...command, ifActor: who.actor ?? null } : command;
}

/** A bad one is the application's fault, and its caller is not told to correct the request. */
function attributionIn(grant: Grant): Attribution {
  try {
    return checkAttribution(grant);
  } catch (cause) {
    throw new Error(`The answer of authorize is not valid. ${errorMessage(cause)}`, { cause });
  }
}

function needOf({ kind, ...fields }: Command): Need | undefined {
  const { needs, open = [] }: Rule<string> = RULES[kind];
  if (needs) return { right: needs };
  // Or whatever guards the subagent's tool, such as an approval, could be passed by. It goes by the name, so that nobody
  // can write to the lane before its call makes it.
  if (kind !== "abort" && "lane" in fields && SUBAGENT_LANE.test(fields.lane ?? ""))
    return { right: "mayOperate", field: "a subagent's lane" };
  const field = Object.keys(fields).find((name) => !open.includes(name));
  return field === undefined ? undefined : { right: "mayOperate", field };
}

/** A plain yes may answer a client's tool, but not end the run, add to its bill, or write what only the application reads. */
function needOfResult(result: unknown): Need | undefined {
  const { content: _content, isError: _isError, json: _json, ...rest } = toToolOutcome(result);
  const [field] = Object.keys(rest);
  return field === undefined ? undefined : { right: "mayDecide", field };
}

/** Any other object, such as a `Response` that was meant as a refusal, is no yes. */
function toGrant(verdict: unknown): Grant | undefined {
  if (verdict === true) return {};
  if (typeof verdict !== "object" || verdict === null) return undefined;
  return GRANT_FIELDS.some((field) => Object.hasOwn(verdict, field)) ? verdict : undefined;
}
