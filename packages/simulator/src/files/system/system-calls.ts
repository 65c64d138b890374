import { Directory, type Disk, type Inode, type OpenFile } from "./disk.ts";
import { File } from "./file.ts";

const FIRST_DESCRIPTOR = 3;

/** A system call that is about to be made. */
export interface Call {
  readonly name: string;
  readonly path: string;
  /** What it may do to the disk. */
  readonly effect: "none" | "name" | "write" | "sync";
  /** For a write, how many bytes. */
  readonly length?: number;
  /** Does what the call may have done by the time that it is stopped. */
  readonly doPart?: () => void;
}

/** What the calls of a process depend on besides the disk. */
export interface Kernel {
  now(): number;
  /** Throws if the call fails or its process dies. Of a write, it may give the number of bytes to take. */
  admit(call: Call): number | undefined;
  /** A number from 0 up to `count`. */
  below(count: number): number;
  /** What a sync of this file leaves if it fails. */
  failSync(file: File): void;
  /** A call fails for what was done to another. */
  noteFailure(): void;
}

/** An error as Node makes them. */
export function systemError(code: string, syscall: string, path?: string) {
  const error = Object.assign(new Error(`${code}: ${syscall} ${path ?? ""}`), { code, syscall });
  return path === undefined ? error : Object.assign(error, { path });
}

/** One process's descriptors, and its calls. Paths are absolute and normal, and there are no links or owners. */
export class SystemCalls {
  readonly #disk: Disk;
  readonly #kernel: Kernel;
  readonly #descriptors = new Map<number, OpenFile>();

  constructor(disk: Disk, kernel: Kernel) {
    this.#disk = disk;
    this.#kernel = kernel;
  }

  get openFiles() {
    return [...this.#descriptors.values()];
  }

  /** What the end of the process does. */
  exit() {
    for (const file of this.#descriptors.values()) this.#disk.openFiles.delete(file);
    this.#descriptors.clear();
  }

  /** @param flags As Node has them, such as "wx+". */
  open(path: string, flags: string): number {
    const creates = !flags.startsWith("r");
    const { directory, name, inode: found } = this.#resolve("open", path, creates ? "name" : "none");
    if (!directory || !(found || creates)) throw systemError("ENOENT", "open", path);
    if (found && flags.includes("x")) throw systemError("EEXIST", "open", path);
    if (found instanceof Directory && flags !== "r") throw systemError("EISDIR", "open", path);
    const inode = found ?? new File(this.#disk.freeInodeNumber(), this.#kernel.now());
    if (!found) this.#disk.name([directory, name, inode]);
    if (found instanceof File && flags.startsWith("w")) found.truncate(0, this.#kernel.now());

    const file = { path, inode, flags, position: 0 };
    let fd = FIRST_DESCRIPTOR;
    while (this.#descriptors.has(fd)) fd++;
    this.#descriptors.set(fd, file);
    this.#disk.openFiles.add(file);
    return fd;
  }

  /** It can fail only to report an earlier write, and frees the descriptor even then. */
  close(fd: number) {
    const file = this.#opened("close", fd);
    this.#descriptors.delete(fd);
    this.#disk.openFiles.delete(file);
    if (file.knownFailures !== undefined)
      this.#kernel.admit({ name: "close", path: file.path, effect: "none" });
  }

  read(fd: number, into: Uint8Array, position?: number): number {
    const file = this.#opened("read", fd);
    this.#kernel.admit({ name: "read", path: file.path, effect: "none" });
    if (!isReadable(file)) throw systemError("EBADF", "read");
    if (!(file.inode instanceof File)) throw systemError("EISDIR", "read");
    const count = file.inode.content.subarray(position ?? file.position).copy(into);
    if (position === undefined) file.position += count;
    return count;
  }

  write(fd: number, bytes: Uint8Array, position?: number): number {
    const file = this.#opened("write", fd);
    const { inode, path, flags } = file;
    if (flags === "r" || !(inode instanceof File)) throw systemError("EBADF", "write");
    // Linux appends to such a file, whatever the position.
    const offset = flags.startsWith("a") ? inode.size : (position ?? file.position);
    const store = (count: number) => inode.write(offset, bytes.subarray(0, count), this.#kernel.now());
    const { length } = bytes;
    const doPart = () => store(this.#kernel.below(length));
    const count = this.#kernel.admit({ name: "write", path, effect: "write", length, doPart }) ?? length;
    if (this.#disk.isFull && offset + count > inode.size) throw systemError("ENOSPC", "write");
    store(count);
    file.knownFailures ??= inode.failureCount;
    if (position === undefined) file.position = offset + count;
    return count;
  }

  truncate(fd: number, size: number) {
    const { inode, path, flags } = this.#opened("ftruncate", fd);
    this.#kernel.admit({ name: "ftruncate", path, effect: "write" });
    if (flags === "r" || !(inode instanceof File)) throw systemError("EINVAL", "ftruncate");
    inode.truncate(size, this.#kernel.now());
  }

  /** A failure is also reported, once, to each other descriptor that had written to the file. */
  sync(fd: number) {
    const file = this.#opened("fsync", fd);
    const { inode, path, knownFailures } = file;
    const doPart = () => inode instanceof File && this.#kernel.failSync(inode);
    try {
      this.#kernel.admit({ name: "fsync", path, effect: "sync", doPart });
    } finally {
      if (inode instanceof File && knownFailures !== undefined) file.knownFailures = inode.failureCount;
    }
    if (file.knownFailures === knownFailures) return this.#disk.sync(inode);
    this.#kernel.noteFailure();
    throw systemError("EIO", "fsync");
  }

  /** A lock on the whole file, which belongs to the open file description. */
  tryLock(fd: number, shared: boolean): boolean {
    const file = this.#opened("fcntl", fd);
    this.#kernel.admit({ name: "fcntl", path: file.path, effect: "none" });
    if (shared ? !isReadable(file) : file.flags === "r") throw systemError("EBADF", "fcntl");
    for (const other of this.#disk.openFiles) {
      const isRival = other !== file && other.inode === file.inode && other.lock;
      if (isRival && !(shared && other.lock === "shared")) return false;
    }
    file.lock = shared ? "shared" : "exclusive";
    return true;
  }

  fstat(fd: number): Inode {
    const { inode, path } = this.#opened("fstat", fd);
    this.#kernel.admit({ name: "fstat", path, effect: "none" });
    return inode;
  }

  stat(path: string): Inode | undefined {
    return this.#resolve("stat", path, "none").inode;
  }

  list(path: string): [string, Inode][] {
    const { inode } = this.#resolve("scandir", path, "none");
    if (!(inode instanceof Directory)) throw systemError(inode ? "ENOTDIR" : "ENOENT", "scandir", path);
    return [...inode.entries];
  }

  mkdir(path: string) {
    const { directory, name, inode } = this.#resolve("mkdir", path, "name");
    if (inode || !directory) throw systemError(inode ? "EEXIST" : "ENOENT", "mkdir", path);
    this.#disk.name([directory, name, new Directory(this.#disk.freeInodeNumber())]);
  }

  rmdir(path: string) {
    const { directory, name, inode } = this.#resolve("rmdir", path, "name");
    if (!directory || !(inode instanceof Directory))
      throw systemError(inode ? "ENOTDIR" : "ENOENT", "rmdir", path);
    if (inode.entries.size > 0) throw systemError("ENOTEMPTY", "rmdir", path);
    this.#disk.name([directory, name, undefined]);
  }

  unlink(path: string) {
    const { directory, name, inode } = this.#resolve("unlink", path, "name");
    if (!directory || !(inode instanceof File))
      throw systemError(inode ? "EISDIR" : "ENOENT", "unlink", path);
    this.#disk.name([directory, name, undefined]);
  }

  /** Only files are renamed. */
  rename(path: string, newPath: string) {
    const from = this.#resolve("rename", path, "name");
    const to = this.#follow("rename", newPath);
    if (!from.directory || !from.inode || !to.directory) throw systemError("ENOENT", "rename", path);
    if (to.inode instanceof Directory) throw systemError("EISDIR", "rename", path);
    this.#disk.name([from.directory, from.name, undefined], [to.directory, to.name, from.inode]);
    for (const file of this.#disk.openFiles) if (file.inode === from.inode) file.path = newPath;
  }

  #opened(syscall: string, fd: number) {
    const file = this.#descriptors.get(fd);
    if (!file) throw systemError("EBADF", syscall);
    return file;
  }

  #resolve(name: string, path: string, effect: Call["effect"]) {
    this.#kernel.admit({ name, path, effect });
    return this.#follow(name, path);
  }

  /** What a path leads to, and the directory that has its last name, as far as they exist. */
  #follow(syscall: string, path: string) {
    let directory: Directory | undefined = this.#disk.root;
    let inode: Inode | undefined = directory;
    let name = "";
    for (name of path === "/" ? [] : path.slice(1).split("/")) {
      if (inode instanceof File) throw systemError("ENOTDIR", syscall, path);
      directory = inode;
      inode = directory?.entries.get(name);
    }
    return { directory, name, inode };
  }
}

function isReadable({ flags }: OpenFile) {
  return flags.startsWith("r") || flags.endsWith("+");
}
