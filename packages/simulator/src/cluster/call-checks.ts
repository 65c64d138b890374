// What docs/deployment.md promises of calls, held against the mailbox and what the callers hear.
import type { Mailbox } from "@keelson/cluster/internal";
import type { Command } from "@keelson/core";
import type { Host } from "@keelson/host";
import type { Cluster } from "./cluster.ts";

/** A holder that has missed a hint looks at its mailbox within a second. */
const TAKEN_WITHIN_MS = 1100;
/** What befalls a worker, and not a command. The session's next holder applies that. */
const WORKERS_OWN = /"name":"(StoreFailed|OwnershipLost|HarnessFault|Closed)"/;

/** A `schedule` tells the slot that is next when it is applied, and one may fire between two attempts. */
const withoutSlot = (reply: string) => reply.replace(/"nextAt":\d+/, "");

/** Watches the calls of one run. */
export class CallChecks {
  readonly #cluster: Cluster;
  /** The reply that the first attempt at each command gave. */
  readonly #firstReplies = new Map<number, string>();
  /** How often each message has been sent, through any node. */
  readonly #timesSent = new Map<string, number>();

  constructor(cluster: Cluster) {
    this.#cluster = cluster;
  }

  /**
   * A command that is applied again gives the first attempt's reply.
   * @param posted Gets the numbers of the commands that the node knows it has stored.
   */
  watchMailbox(mailbox: Mailbox, posted: Set<number>): Mailbox {
    const { world, server, holders } = this.#cluster;
    return {
      ...mailbox,
      add: async (session, command, posting) => {
        const added = await mailbox.add(session, command, posting);
        posted.add(added.number);
        this.#expectTaken(session, added.number);
        return added;
      },
      take(holding, now) {
        for (const holder of holders)
          holder.readsMail ||=
            holder.claim.ownerId === holding.owner && holder.claim.sessionId === holding.session;
        return mailbox.take(holding, now);
      },
      refuse: (session, last, reply) => {
        this.#checkIsNoOutage(reply);
        return mailbox.refuse(session, last, reply);
      },
      reply: (holding, number, reply, hint) => {
        this.#checkIsNoOutage(reply);
        const row = server.tables.commands.get(number);
        const first = this.#firstReplies.get(number);
        const isHolder =
          server.tables.leaseOf(holding.session)?.id === holding.owner && row?.reply === undefined;
        if (isHolder && first !== undefined)
          world.check(
            "a command that is applied again has its first reply",
            withoutSlot(reply) === withoutSlot(first),
            `${row?.kind}: ${first}, then ${reply}`,
          );
        else if (isHolder && JSON.parse(reply).ok) this.#firstReplies.set(number, reply);
        return mailbox.reply(holding, number, reply, hint);
      },
    };
  }

  /** No call overtakes an earlier one of its node, in the mailbox or on its way there. */
  watchHost(host: Host, posted: ReadonlySet<number>): Host {
    const { world, site, server } = this.#cluster;
    const sends: { readonly id: string; readonly token: string; isStored?: boolean }[] = [];
    const checkOrder = (id: string) => {
      const { commitOf } = site.life(id).disk.records;
      const commits = sends
        .filter((sent) => sent.id === id && sent.isStored && this.#timesSent.get(sent.token) === 1)
        .flatMap(({ token }) => commitOf.get(token) ?? []);
      world.check(
        "a node's calls are applied in order",
        commits.every((commit, at) => commit >= (commits[at - 1] ?? 0)),
        `messages to ${id}`,
      );
    };
    const execute = async (id: string, command: Command, ...rest: []) => {
      const earlier = server.tables.waiting(id).filter(({ number }) => posted.has(number));
      const sent: (typeof sends)[number] | undefined =
        command.kind === "send" && command.id ? { id, token: command.id } : undefined;
      if (sent) {
        sends.push(sent);
        this.#timesSent.set(sent.token, (this.#timesSent.get(sent.token) ?? 0) + 1);
      }
      const result = await host.execute(id, command, ...rest);
      if (!result.ok) return result;
      const passed = earlier.find(({ number }) => server.tables.commands.get(number)?.reply === undefined);
      world.check(
        "a node's calls are applied in order",
        !passed,
        `${command.kind} overtakes ${passed?.kind} in ${id}`,
      );
      if (sent) {
        sent.isStored = true;
        checkOrder(id);
      }
      return result;
    };
    return { ...host, execute: execute as Host["execute"] };
  }

  #expectTaken(session: string, number: number) {
    const { world, server, holders } = this.#cluster;
    const postedAt = world.now;
    const holder = [...holders].find(({ claim, readsMail }) => claim.sessionId === session && readsMail);
    if (!holder) return;
    world.after(TAKEN_WITHIN_MS, () => {
      const isUndisturbed =
        this.#cluster.heldUpUntil < postedAt && holders.has(holder) && !holder.opening.stale;
      if (!isUndisturbed) return;
      const [oldest] = server.tables.waiting(session);
      const isLeft = oldest?.number === number && oldest.takenAt === undefined;
      world.check("a holder takes a command within a second", !isLeft, `${oldest?.kind} of ${session}`);
    });
  }

  #checkIsNoOutage(reply: string) {
    this.#cluster.world.check(
      "a worker's own failure is no command's reply",
      !WORKERS_OWN.test(reply),
      reply,
    );
  }
}
