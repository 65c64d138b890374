import { isDeepStrictEqual } from "node:util";
import { applyEvent, readSnapshots } from "@keelson/core";
import { type Act, call } from "./client.ts";
import type { Debt } from "./node.ts";
import type { Site, Watcher } from "./site.ts";

export function watch(act: Act) {
  const { site, world, node, life, lane } = act;
  const isSlow = world.chance(0.3);
  // A worker that has yet to hear of a delete shows the session that it holds, and ends the watch when it hears.
  const mayShowDeleted = [...node.openings].some((held) => held.life.id === life.id && held.life !== life);
  const deletesBefore = life.deletesAsked - life.deletes.size;
  call(act, {
    label: `watch(${lane})`,
    make: (host, context) => host.watch(life.id, { lane }, context),
    heard({ snapshot, start, ended, unsubscribe }) {
      const name = `watcher ${world.serial()} of ${life.id}`;
      const watcher = { name, node, life, snapshot, hasSeenEntry: snapshot.transcript.length > 0 };
      site.watchers.add(watcher);
      start(async (event) => {
        world.count("events", event.type);
        if (event.type === "entry_added" && event.entry.type === "message")
          world.check("a watcher misses no entry", event.entry.parentId === watcher.snapshot.tipId, name);
        watcher.snapshot = applyEvent(watcher.snapshot, event);
        watcher.hasSeenEntry ||= life.state === "stored" && watcher.snapshot.transcript.length > 0;
        if (isSlow) await node.sleep(world.between(0, 6));
      });
      const leaves = world.chance(0.1);
      if (leaves) world.after(100, unsubscribe, node);
      node.onDeath(() => site.watchers.delete(watcher));
      void ended.then((reason) => {
        site.watchers.delete(watcher);
        const isGone = life.state === "erased" || life.deletesAsked > deletesBefore || mayShowDeleted;
        const hasCause = reason
          ? node.explains(reason) || isGone || site.deployment.explains?.(reason)
          : leaves;
        world.check("a watch ends only for a cause", node.dead || hasCause, `${name}: ${reason?.stack}`);
      });
    },
  });
}

/** A watcher that is behind the store is owed the rest, and one whose session is gone is owed its end. */
export function debtTo(
  { deployment }: Site,
  { name, life, snapshot, hasSeenEntry }: Watcher,
): Debt | undefined {
  const slackMs = deployment.pollMs;
  if (life.state === "erased")
    return hasSeenEntry ? { what: `the end of ${name}`, dueAt: 0, slackMs } : undefined;
  const { tipId = null, operationId } = life.disk.records.all("lane").get(snapshot.lane) ?? {};
  const shown = [snapshot.tipId, snapshot.operation?.id];
  if (tipId === shown[0] && (operationId ?? undefined) === shown[1]) return undefined;
  return { what: `the news for ${name}, who has ${shown}`, dueAt: 0, slackMs };
}

/** Once nothing moves, each watcher has what a reader of the store sees. */
export async function compareWatchers({ world, watchers }: Site) {
  for (const { name, life, snapshot } of watchers) {
    if (life.state !== "stored") continue;
    const [stored] = await readSnapshots(await life.disk.view(), { now: world.now, lane: snapshot.lane });
    if (!stored) continue;
    // Only a harness knows the configuration of a lane that has stored none.
    const differs = Object.keys({ ...snapshot, ...stored }).find(
      (field) =>
        field !== "configuration" &&
        !isDeepStrictEqual(Reflect.get(snapshot, field), Reflect.get(stored, field)),
    );
    world.check("a watcher ends up with what is stored", !differs, `${name} has another ${differs}`);
  }
}
