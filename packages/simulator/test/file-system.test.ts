import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { tryLock } from "fs-native-extensions";
import { expect, onTestFinished, test } from "vitest";
import { Machine, OsProcess } from "../src/files/system/machine.ts";
import { fileModules } from "../src/files/system/node-fs.ts";
import { Random } from "../src/world/random.ts";
import { World } from "../src/world/world.ts";

const PATHS = ["/a", "/a", "/b", "/b", "/d", "/d/a", "/d/a", "/d/e/f"];
const FLAGS = ["r", "r+", "w", "wx", "wx+", "a", "a+"];

/** A simulated machine, and `node:fs` for a process on it. */
function simulated(seed) {
  const machine = new Machine(new World(seed, {}), new Random(seed));
  let process = new OsProcess(machine, "test");
  const modules = fileModules(() => process);
  function losePower() {
    machine.losePower();
    process = new OsProcess(machine, "test");
  }
  return { ...modules["node:fs"], ...modules["fs-native-extensions"], machine, losePower };
}

/** Makes random calls, and gives the outcome of each. */
function outcomes(system, root, seed) {
  const dice = new Random(seed);
  const fds = [];
  const path = () => root + dice.pick(PATHS);
  const onFile = (call) => () => (fds.length > 0 ? call(dice.pick(fds)) : undefined);
  const position = () => dice.pick([undefined, dice.between(0, 30)]);
  const shape = (stats) => stats && (stats.isDirectory() ? "directory" : stats.size);
  const calls = {
    open: () => fds.push(system.openSync(path(), dice.pick(FLAGS))),
    close: () => fds.length > 2 && system.closeSync(fds.shift()),
    write: onFile((fd) => system.writeSync(fd, Buffer.from(`${dice.next()}`), 2, 7, position())),
    writeFile: () => system.writeFileSync(path(), `${dice.next()}`),
    read: onFile((fd) => {
      const buffer = Buffer.alloc(12, "-");
      return [system.readSync(fd, buffer, 2, 9, position()), buffer.toString()];
    }),
    readFile: () => system.readFileSync(path(), "latin1"),
    truncate: onFile((fd) => system.ftruncateSync(fd, dice.between(0, 20))),
    sync: onFile((fd) => system.fsyncSync(fd)),
    lock: onFile((fd) => system.tryLock(fd, { shared: dice.chance(0.5) })),
    stat: () => shape(system.statSync(root + dice.pick(["/a", "/b", "/d"]), { throwIfNoEntry: false })),
    fstat: onFile((fd) => shape(system.fstatSync(fd))),
    isSameFile: onFile((fd) => system.fstatSync(fd).ino === system.statSync(path()).ino),
    list: () => system.readdirSync(dice.pick([root || "/", path()])).sort(),
    mkdir: () => system.mkdirSync(`${root}/d`),
    rmdir: () => system.rmdirSync(path()),
    remove: () => system.rmSync(root + dice.pick(["/a", "/b"]), { force: dice.chance(0.5) }),
    rename: () => system.renameSync(root + dice.pick(["/a", "/b"]), path()),
  };
  const results = Array.from({ length: 400 }, () => {
    const name = dice.pick(Object.keys(calls));
    try {
      return [name, calls[name]()];
    } catch (error) {
      return [name, error.code];
    }
  });
  for (const fd of fds) system.closeSync(fd);
  return results;
}

test.runIf(process.platform === "linux")("the simulated file system answers as the real one does", () => {
  for (let seed = 1; seed <= 10; seed++) {
    const root = fs.mkdtempSync(join(tmpdir(), "keelson-files-"));
    onTestFinished(() => fs.rmSync(root, { recursive: true }));
    expect(outcomes(simulated(seed), "", seed), `seed ${seed}`).toEqual(
      outcomes({ ...fs, tryLock }, root, seed),
    );
  }
});

/** All that power loss can leave of the file `/a`, after these calls. */
function afterPowerLoss(work) {
  const found = new Set();
  for (let seed = 1; seed <= 300; seed++) {
    const system = simulated(seed);
    const fd = system.openSync("/a", "w");
    system.writeSync(fd, "old");
    work(system, fd, () => system.fsyncSync(system.openSync("/", "r")));
    system.losePower();
    found.add(system.statSync("/a", { throwIfNoEntry: false }) && system.readFileSync("/a", "latin1"));
  }
  return [...found].sort();
}

test("a file needs its own sync, and its name needs its directory's", () => {
  expect(afterPowerLoss((system, fd) => system.fsyncSync(fd))).toEqual(["old", undefined]);
  expect(afterPowerLoss((_, __, syncRoot) => syncRoot())).toEqual(
    expect.arrayContaining(["", "ol", "\0\0\0"]),
  );
  const replace = (system, _, syncRoot) => {
    system.machine.disk.syncAll();
    system.writeFileSync("/b", "new");
    system.fsyncSync(system.openSync("/b", "r"));
    system.renameSync("/b", "/a");
    return syncRoot;
  };
  expect(afterPowerLoss(replace)).toEqual(["new", "old"]);
  expect(afterPowerLoss((...given) => replace(...given)())).toEqual(["new"]);
});

test("later blocks can outlive earlier ones, but what was synced stays", () => {
  const found = afterPowerLoss((system, fd) => {
    system.machine.disk.syncAll();
    system.writeSync(fd, "x".repeat(100));
  });
  expect(found).toContainEqual(expect.stringMatching(/^old\0+x+$/));
  expect(found.filter((text) => !/^old[x\0]*$/.test(text))).toEqual([]);
});

test("what a sync failed to store may be lost, though reads show it and the next sync succeeds", () => {
  const found = afterPowerLoss((system, fd, syncRoot) => {
    system.machine.fate = () => "failure";
    expect(() => system.fsyncSync(fd)).toThrow();
    system.machine.fate = undefined;
    system.fsyncSync(fd);
    syncRoot();
    expect(system.readFileSync("/a", "latin1")).toBe("old");
  });
  expect(found).toEqual(["\0\0\0", "old"]);
});
