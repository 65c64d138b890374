import { type Repo, unwrap } from "keelson";
import { loadCluster } from "../cluster.ts";
import { CommandError } from "../errors.ts";
import { parseStore } from "../store.ts";

/** Deletes a session. On a cluster's store that stops its worker too, and takes its commands and its wakes. */
export async function removeSession(repo: Repo, store: string, id: string, force = false): Promise<void> {
  const [first] = await repo.list({ prefix: id, limit: 1 });
  if (first?.id === id && first.pending && !force) {
    throw new CommandError(
      `Session ${JSON.stringify(id)} has unfinished work. Let it finish, or add --force.`,
    );
  }
  const cluster = parseStore(store).kind === "postgres" && (await loadCluster().catch(() => undefined));
  const reply = cluster && (await cluster.offerCommand(store, id, { kind: "delete" }));
  if (reply) unwrap(reply);
  else await repo.delete(id);
}
