import { createHash } from "node:crypto";
import { crc32 } from "node:zlib";
import { textsIn } from "./model/erasures.ts";
import { afterCommit, holding, standing } from "./model/state.ts";
import { ROOT, type Scene } from "./scene.ts";
import { OsProcess } from "./system/machine.ts";
import { fileModules } from "./system/node-fs.ts";
import { someWrites } from "./writes.ts";

/** The names of the files of the first ids. */
const NAMES = ["alpha", "bravo%2f%dc"];

/** Puts a store on the disk as 0.1.0 left it, closed or killed, some time ago. */
export async function writeFormat1(scene: Scene) {
  const { dice, machine } = scene;
  const process = new OsProcess(machine, "0.1.0");
  const fs = fileModules(() => process)["node:fs"];
  fs.mkdirSync(`${ROOT}/.locks`, { recursive: true });
  for (const [index, name] of NAMES.entries()) {
    const history = scene.histories[index];
    if (!history) break;
    let state = holding([]);
    let text = seal(`{"keelson":"session","format":1,"id":"${history.id}","createdAt":1`);
    for (let n = 1, count = dice.between(1, 3); n <= count; n++) {
      const writes = someWrites(scene, state, 1);
      const seq = state.lastSeq + 1;
      state = afterCommit(state, writes);
      const pending = standing(state).pending ? ',"pending":true' : "";
      const json = writes.map((write) => `\t${JSON.stringify(write)}`);
      text += seal(`{"n":${n},"seq":${seq},"synced":${n - 1}${pending},"writes":[${json}]`);
      for (const start of textsIn(writes)) history.texts.add(start);
    }
    if (dice.chance(0.3)) text += '{"n":';
    await history.change({ ...state, isOld: true }, async () =>
      fs.writeFileSync(`${ROOT}/${name}.jsonl`, text),
    );
    history.secure();
    fs.writeFileSync(`${ROOT}/.locks/${createHash("sha256").update(name).digest("hex")}`, "");
  }
  process.exit();
  machine.disk.syncAll();
}

function seal(opening: string) {
  return `${opening},"crc":"${crc32(opening).toString(16).padStart(8, "0")}"}\n`;
}
