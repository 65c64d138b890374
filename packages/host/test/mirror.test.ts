import { applyEvent } from "@keelson/core";
import { entriesToRead, LaneMirror, StoreFollower } from "@keelson/host";
import { AgentHarness } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { expect, test } from "vitest";
import { lines, obedient } from "../../runtime/test/support.ts";
import { hosting } from "./support.ts";

const shown = (entries) => lines(entries.map(({ message }) => message));

/** A harness that has had one prompt, and a mirror of its lane that has not been started. */
async function mirrored() {
  const site = await hosting();
  const { repo, clock } = site;
  const session = await repo.create({ id: "s" });
  const { harness } = await AgentHarness.create({ session, clock, models: scriptedModels(obedient) });
  await harness.prompt("one");
  const source = await harness.watch();
  const { transcript, transcriptCut: _cut, ...bare } = source.snapshot;
  const mirror = new LaneMirror(bare);
  const events = [];
  source.start((event) => void events.push({ event, taken: mirror.push(event) }));
  const prompt = (text) => harness.prompt(text).then(() => clock.advance(0));
  const actual = async () => (await harness.watch()).snapshot;
  return { site, session, mirror, transcript, events, prompt, actual };
}

test("a watch with a short tail still reads sixteen entries, and one with none reads all", () => {
  expect([undefined, 1, 16, 17].map(entriesToRead)).toEqual([undefined, 16, 16, 17]);
});

test("a mirror can be watched from its start until it is stopped", async () => {
  const { mirror, transcript, actual } = await mirrored();
  expect([mirror.isLive, mirror.watch()]).toEqual([false, undefined]);
  mirror.start(transcript);
  expect([mirror.isLive, mirror.watch().snapshot]).toEqual([true, await actual()]);
  expect(mirror.watch().mirror).toBe(mirror);
  mirror.stop();
  expect([mirror.isLive, mirror.watch()]).toEqual([false, undefined]);
});

test("it reads the transcript of its snapshot, and then applies the events that came meanwhile", async () => {
  const { mirror, session, prompt, actual } = await mirrored();
  await prompt("two");
  const transcript = await mirror.readTranscript(session, undefined);
  expect(shown(transcript)).toEqual(["user: one", "assistant: re: one"]);
  mirror.start(transcript);
  expect(mirror.watch().snapshot).toEqual(await actual());
});

test("a transcript that was read with a tail is marked as cut", async () => {
  const { mirror, session } = await mirrored();
  mirror.start(await mirror.readTranscript(session, 1));
  const { transcript, transcriptCut } = mirror.watch().snapshot;
  expect([shown(transcript), transcriptCut]).toEqual([["assistant: re: one"], true]);
});

test("a live mirror passes each event on, and a later watch begins after them", async () => {
  const { mirror, transcript, events, prompt, actual } = await mirrored();
  mirror.start(transcript);
  const heard = [];
  mirror.watch().start((event) => void heard.push({ event, taken: true }));
  await prompt("two");
  expect(heard).toEqual(events);
  expect(mirror.watch().snapshot).toEqual(await actual());
});

test("a mirror that is never started gives up after 4,096 events", async () => {
  const { mirror } = await mirrored();
  const taken = Array.from({ length: 4097 }, () => mirror.push({ type: "message_start" }));
  expect(taken.indexOf(false)).toBe(4096);
});

test("a watch reads nothing while it has a live mirror, and follows the store once that stops", async () => {
  const { site, mirror, transcript, prompt, actual } = await mirrored();
  const { repo, clock } = site;
  mirror.start(transcript);
  const follower = new StoreFollower({ repo, clock, pollMs: 100, report: expect.unreachable });
  const watch = await follower.watch("s", "main", undefined, mirror);
  let { snapshot } = watch;
  watch.start((event) => {
    snapshot = applyEvent(snapshot, event);
  });
  await prompt("two");
  await clock.advance(100);
  expect([snapshot, site.viewed]).toEqual([await actual(), []]);
  mirror.stop();
  await clock.advance(100);
  await prompt("three");
  expect(snapshot.transcript).toHaveLength(4);
  await clock.advance(100);
  expect(snapshot.transcript).toEqual((await actual()).transcript);
});
