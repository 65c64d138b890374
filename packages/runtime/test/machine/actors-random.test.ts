import { messageText, unwrap } from "@keelson/session";
import fc from "fast-check";
import { expect, test } from "vitest";
import { calls, tool, world } from "../support.ts";

const STEP = fc.record({
  what: fc.constantFrom(
    "send",
    "steer",
    "followUp",
    "alone",
    "elsewhere",
    "delay",
    "approve",
    "abort",
    "crash",
  ),
  actor: fc.constantFrom("ann", "bob", undefined),
});

/** Each run asks for an approval first, so that it stays open while others write. */
const respond = ({ messages }) => (messages.at(-1).role === "user" ? calls("act") : "Done.");

test("in any order of events, a run sees only its actor's messages, and each message is answered or drained once", async () => {
  const play = async (steps, mode) => {
    const place = world();
    const [given, taken, placed] = [[], [], []];
    const options = {
      tools: [tool("act", () => "ok", { approval: true })],
      steeringMode: mode,
      followUpMode: mode,
    };
    const open = async () => {
      const { harness } = await place.open(respond, options);
      let owner = (await harness.watch()).snapshot.operation?.actor;
      harness.events.on("*", ({ type, operation, entry, drained }) => {
        if (type.endsWith("_start") && operation) owner = operation.actor;
        if (type === "operation_abort")
          taken.push(...[...drained.steer, ...drained.followUp].map((item) => ({ ...item, owner })));
        if (entry?.message?.role === "user")
          taken.push({ ...entry, owner }) && placed.push(messageText(entry.message));
      });
    };
    const approve = async () => {
      const { value } = await place.harness.resume();
      for (const { invocationId } of value?.approvals ?? []) await place.harness.approve(invocationId);
      return value;
    };
    await open();
    for (const [index, { what, actor }] of steps.entries()) {
      const { harness, clock } = place;
      await harness.resume();
      const terms = { alone: { limits: {} }, elsewhere: { at: null }, delay: { notBefore: clock.now() + 1 } }[
        what
      ];
      const text = `${actor} ${what} ${index}`;
      const isOpen = (await harness.inspectExecution()).operation;
      if (what === "approve") await approve();
      else if (what === "abort") await harness.abort();
      else if (what === "crash") await open();
      else {
        given.push(text);
        const way = isOpen && what in harness ? what : "send";
        unwrap(await harness[way](text, { actor, ...terms }));
        await clock.advance(1);
      }
      // A run that has ended may have begun the next.
      while ((await place.harness.resume()).value?.endedAt);
    }
    while (await approve());
    await place.close();

    for (const { message, actor, owner } of taken)
      expect([`${actor}`, `${owner}`]).toEqual(Array(2).fill(messageText(message).split(" ")[0]));
    expect(taken.map(({ message }) => messageText(message)).sort()).toEqual(given.toSorted());
    for (const actor of ["ann", "bob", "undefined"]) {
      const sent = placed.filter((text) => new RegExp(`^${actor} (send|alone|elsewhere|delay)`).test(text));
      expect(sent).toEqual(given.filter((text) => sent.includes(text)));
    }
  };
  const stories = fc.asyncProperty(
    fc.array(STEP, { minLength: 10, maxLength: 30 }),
    fc.constantFrom("all", "one-at-a-time"),
    play,
  );
  await fc.assert(stories, { seed: 1, numRuns: 25 });
});
