import type { Random } from "../../world/random.ts";
import { File } from "./file.ts";

export class Directory {
  readonly ino: number;
  entries = new Map<string, Inode>();

  constructor(ino: number) {
    this.ino = ino;
  }
}

export type Inode = File | Directory;

/** What a name in a directory leads to from now on. */
export type Naming = readonly [directory: Directory, name: string, inode: Inode | undefined];

/** An open file description. Its lock goes when it is closed. */
export interface OpenFile {
  /** For the story. */
  path: string;
  readonly inode: Inode;
  readonly flags: string;
  position: number;
  lock?: "shared" | "exclusive";
  /** The file's count of failed syncs when this first wrote to it, or last synced it. */
  knownFailures?: number;
}

/** A file system that keeps POSIX's promises and no more. A name is safe only once its directory has been synced. */
export class Disk {
  readonly root = new Directory(1);
  readonly openFiles = new Set<OpenFile>();
  /** No file can grow. */
  isFull = false;
  /** Every change of names, with the directories that must still be synced for it. A rename is one change. */
  #journal: { readonly namings: readonly Naming[]; readonly unsynced: Set<Directory> }[] = [];

  /** Every file and directory that has a name, with its path. */
  walk(directory = this.root, path = "", found: [string, Inode][] = []) {
    for (const [name, inode] of directory.entries) {
      found.push([`${path}/${name}`, inode]);
      if (inode instanceof Directory) this.walk(inode, `${path}/${name}`, found);
    }
    return found;
  }

  /** The lowest that is free, so a new file often gets the number of one that has just gone. */
  freeInodeNumber() {
    const used = new Set(Array.from(this.openFiles, ({ inode }) => inode.ino));
    for (const [, { ino }] of this.walk()) used.add(ino);
    let ino = this.root.ino + 1;
    while (used.has(ino)) ino++;
    return ino;
  }

  name(...namings: Naming[]) {
    namings.forEach(applyNaming);
    this.#journal.push({ namings, unsynced: new Set(namings.map(([directory]) => directory)) });
  }

  sync(inode: Inode) {
    if (inode instanceof File) inode.sync();
    else for (const { unsynced } of this.#journal) unsynced.delete(inode);
  }

  /** What the kernel does by itself, given time. */
  syncAll() {
    this.sync(this.root);
    for (const [, inode] of this.walk()) this.sync(inode);
  }

  /** Keeps any choice of the names that were not synced, and tears the files. Gives what it did. */
  losePower(dice: Random): string[] {
    const losses: string[] = [];
    const share = dice.pick([0, 0.5, 0.5, 0.8, 1]);
    for (const { namings } of this.#journal) for (const [directory] of namings) directory.entries.clear();
    this.#journal = this.#journal.filter(({ namings, unsynced }) => {
      const isKept = unsynced.size === 0 || dice.chance(share);
      unsynced.clear();
      if (isKept) namings.forEach(applyNaming);
      else losses.push(`undoes ${namings.map(([, name, inode]) => `${inode ? "+" : "-"}${name}`).join(" ")}`);
      return isKept;
    });
    const looksWhole = dice.chance(0.4);
    for (const [path, inode] of this.walk())
      if (inode instanceof File && inode.losePower(dice, looksWhole))
        losses.push(`tears ${path}, now ${inode.size} bytes`);
    return losses;
  }
}

function applyNaming([{ entries }, name, inode]: Naming) {
  if (inode) entries.set(name, inode);
  else entries.delete(name);
}
