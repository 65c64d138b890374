import { messageText, systemClock, unwrap } from "keelson";
import { expect } from "vitest";
import { eventually, usePostgres } from "../../storage-postgres/test/setup.ts";
import { agentWith, join } from "./support.ts";

const { postgres, test } = usePostgres("the tests of timers on a cluster");

test("more delayed messages than memory holds are each delivered once and in order, after their worker has gone", async () => {
  const url = postgres.newUrl();
  const at = Date.now() - 1000;
  // Postgres indexes so long a name by its hash.
  const lane = "a long name ".repeat(30);
  const first = await join(url, {
    agent: agentWith([], { clock: { ...systemClock, now: () => at - 1000 } }),
  });
  const places = Array.from({ length: 120 }, (_, index) => (index * 37) % 120);
  const send = async (place) => unwrap(await first.send("s", `${place}`, { lane, notBefore: at + place }));
  const receipts = await Promise.all(places.map(send));
  for (const place of [110, 3]) {
    const receipt = receipts[places.indexOf(place)];
    const answer = receipt.answer().catch((error) => error.name);
    expect(unwrap(await first.cancelQueued("s", receipt.entryId, { lane }))).toBe("cancelled");
    expect(await answer).toBe("SendCancelled");
  }
  await first.close();

  const results = [];
  const options = {
    agent: agentWith([], { followUpMode: "all" }),
    onResult: (result) => results.push(result),
  };
  const workers = await Promise.all([1, 2].map(() => join(url, options)));
  await eventually(() =>
    expect(results.map(({ finalMessage }) => messageText(finalMessage))).toContain("re: 119"),
  );
  const watch = await workers[0].watch("s", { lane });
  watch.unsubscribe();
  const { transcript, timers } = watch.snapshot;
  const said = transcript
    .filter(({ message }) => message.role === "user")
    .map(({ message }) => messageText(message));
  expect(said).toEqual([...places.keys()].filter((place) => place !== 3 && place !== 110).map(String));
  expect([timers, [first, ...workers].flatMap(({ errors }) => errors)]).toEqual([undefined, []]);
});
