import { spawnSync } from "node:child_process";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { audit, finishAndAudit } from "../../../../scripts/faults/audit.mjs";
import { killRepeatedly } from "../../../../scripts/faults/kill-loop.mjs";
import { runChild } from "../../../../scripts/faults/start-child.mjs";
import { needStrace, parseTrace } from "../../../../scripts/faults/strace.mjs";
import { tempDir } from "../support.ts";

const succeeds = (command, ...args) => spawnSync(command, args).status === 0;

/** A place with this much room: a file system of its own if one can be mounted, else a limit on file size. */
async function crampedDisk(roomKiB, annotate) {
  const directory = tempDir();
  if (!succeeds("mount", "-t", "tmpfs", "-o", `size=${roomKiB + 8192}k`, "tmpfs", directory)) {
    await annotate("No tmpfs could be mounted, so a limit on file size stands in for a full disk.");
    // The shell counts in blocks of 512 bytes.
    const under = ["sh", "-c", `ulimit -f ${roomKiB * 2}; exec "$@"`, "sh"];
    return { directory, under, cause: /EFBIG|I\/O error|disk is full/, free() {} };
  }
  onTestFinished(() => void succeeds("umount", "--lazy", directory));
  const ballast = join(directory, "ballast");
  writeFileSync(ballast, Buffer.alloc(8192 * 1024));
  return { directory, under: [], cause: /ENOSPC|disk is full/, free: () => rmSync(ballast) };
}

/** For each tool start and each acknowledgement: whether its record was written, and then synced, before it. */
async function syncedFirst(backend, durability) {
  const directory = tempDir();
  const output = join(tempDir(), "trace");
  const traced = "trace=write,pwrite64,writev,pwritev,fsync,fdatasync";
  // File operations that go through io_uring are not system calls, and strace would miss them.
  const under = ["strace", "-fy", "-E", "UV_USE_IO_URING=0", "-s", "65536", "-e", traced, "-o", output];
  const { code, said } = await runChild(
    { backend, directory, durability, name: "traced", rounds: 2 },
    { under },
  );
  expect(code, said.at(-1)).toBe(0);

  const calls = parseTrace(readFileSync(output, "utf8"));
  const onStore = calls.filter(({ file }) => file.startsWith(directory));
  const verdicts = { ran: [], acknowledged: [] };
  for (const { data, began } of calls) {
    const [, word, id] =
      /^\d+ +write\(1<.*?>, "(ran|acknowledged) (\S+?)(?: never| safe)?n"/.exec(data) ?? [];
    if (!word) continue;
    const record = new RegExp(word === "ran" ? `"invocationId":"${id}"[^{}]*"status":"effect_pending"` : id);
    const write = onStore.find((call) => record.test(call.data));
    expect(write, `the record of ${id}`).toBeDefined();
    const between = (call) => call.began > write.returned && call.returned < began;
    verdicts[word].push(
      onStore.some((call) => /sync$/.test(call.name) && call.file === write.file && between(call)),
    );
  }
  expect(verdicts.ran.length + verdicts.acknowledged.length).toBe(
    said.filter((line) => /^(ran|ack)/.test(line)).length,
  );
  return verdicts;
}

describe.each(["jsonl", "sqlite"])("on %s", (backend) => {
  test("SIGKILL at random instants loses nothing and repeats nothing", { timeout: 240_000 }, async () => {
    const states = await killRepeatedly(backend, 15, 1);
    expect(Object.keys(states).length).toBeGreaterThan(1);
  });

  test.for([150, 420, 900])(
    "a disk that fills after %i KiB is reported, and loses nothing",
    async (roomKiB, { annotate }) => {
      const { directory, under, cause, free } = await crampedDisk(roomKiB, annotate);
      const { said, code } = await runChild({ backend, directory, name: "full", rounds: 1000 }, { under });
      expect([code, said.at(-1)]).toEqual([1, expect.stringMatching(cause)]);
      free();
      await audit(backend, directory, said);
      await finishAndAudit(backend, directory, said);
    },
  );

  test("the system calls show a sync before each tool starts and each input is acknowledged", async ({
    skip,
  }) => {
    needStrace(skip);
    const { ran, acknowledged } = await syncedFirst(backend, "power");
    expect(ran.length).toBeGreaterThanOrEqual(8);
    expect(new Set([...ran, ...acknowledged])).toEqual(new Set([true]));
    // The same check fails where syncs are turned off.
    expect((await syncedFirst(backend, "process")).ran).toContain(false);
  });
});
