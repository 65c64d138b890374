import type { Opening } from "./node.ts";

/** A session that a living process closes has finished what it was doing, and nothing is held against it. */
export function checkClose({ node, life, effects, requests, attached, isCutOff, hasFailedRead }: Opening) {
  const { world } = life.run;
  const isCounted = life.disk.records.all("exits").size > 0;
  if (isCutOff) {
    // A close that could store nothing looks to the next process like a death.
    if (isCounted) life.exits.count(undefined);
    return;
  }
  // One that was not let in keeps the count that it came with.
  world.check("a close is not counted as an exit", !isCounted || !attached, life.id);
  const isOutOfTime = node.closing && world.now >= node.closing.until;
  const running = [...effects].find(({ signal }) => !signal)?.name ?? [...requests.keys()][0];
  world.check(
    "a session is not closed in the middle of its work",
    // A host drops a session whose drive could not read the store, as it does after a failed commit.
    isOutOfTime || hasFailedRead || !running,
    `${running} of ${life.id}`,
  );
}
