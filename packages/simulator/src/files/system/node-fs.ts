// As much of `node:fs`, `node:fs/promises` and the addon for locks as the JSON Lines backend uses.
import { dirname } from "node:path";
import { Directory, type Inode } from "./disk.ts";
import { File } from "./file.ts";
import { type SystemCalls, systemError } from "./system-calls.ts";

/** Whose every file is. */
export const USER = 1000;

/** The process that makes a call. */
export interface Caller {
  readonly calls: SystemCalls;
  /** Runs `work` as Node's thread pool would: at some time, and tells of it at some later time. */
  inThread<T>(work: () => T): Promise<T>;
}

interface StatOptions {
  readonly bigint?: boolean;
  readonly throwIfNoEntry?: boolean;
}

/** The modules, by name. Each call goes to the process that is running. */
export function fileModules(running: () => Caller) {
  const calls = () => running().calls;

  function withFile<T>(file: string | number, flags: string, work: (fd: number) => T): T {
    if (typeof file === "number") return work(file);
    const fd = calls().open(file, flags);
    try {
      return work(fd);
    } finally {
      calls().close(fd);
    }
  }

  const fs = {
    openSync: (path: string, flags: string) => calls().open(path, flags),
    closeSync: (fd: number) => calls().close(fd),
    fsyncSync: (fd: number) => calls().sync(fd),
    fdatasyncSync: (fd: number) => calls().sync(fd),
    fdatasync(fd: number, callback: (error?: unknown) => void): void {
      void running()
        .inThread(() => calls().sync(fd))
        .then(() => callback(), callback);
    },
    ftruncateSync: (fd: number, size: number) => calls().truncate(fd, size),
    renameSync: (path: string, newPath: string) => calls().rename(path, newPath),
    rmdirSync: (path: string) => calls().rmdir(path),
    readdirSync: (path: string) => Array.from(calls().list(path), ([name]) => name),
    fstatSync: (fd: number, options?: StatOptions) => statsOf(calls().fstat(fd), options),
    statSync(path: string, options?: StatOptions) {
      const inode = calls().stat(path);
      if (!inode && options?.throwIfNoEntry !== false) throw systemError("ENOENT", "stat", path);
      return inode && statsOf(inode, options);
    },
    readSync: (fd: number, buffer: Buffer, offset: number, length: number, position?: number) =>
      calls().read(fd, buffer.subarray(offset, offset + length), position),
    writeSync(fd: number, data: Buffer | string, offset = 0, length = Infinity, position?: number) {
      const bytes = typeof data === "string" ? Buffer.from(data) : data.subarray(offset, offset + length);
      return calls().write(fd, bytes, position);
    },
    readFileSync: (file: string | number, encoding?: BufferEncoding) =>
      withFile(file, "r", (fd) => {
        const buffer = Buffer.allocUnsafe(Number(fs.fstatSync(fd).size));
        const bytes = buffer.subarray(0, calls().read(fd, buffer));
        return encoding ? bytes.toString(encoding) : bytes;
      }),
    writeFileSync: (file: string | number, data: Buffer | string, encoding?: BufferEncoding) =>
      withFile(file, "w", (fd) => {
        const bytes = typeof data === "string" ? Buffer.from(data, encoding) : data;
        for (let done = 0; done < bytes.length; ) done += calls().write(fd, bytes.subarray(done));
      }),
    rmSync(path: string, options?: { force?: boolean }) {
      if (calls().stat(path) || !options?.force) calls().unlink(path);
    },
    /** Gives the first directory that a recursive call made. */
    mkdirSync(path: string, options?: number | { recursive?: boolean }): string | undefined {
      if (typeof options !== "object" || !options.recursive) return void calls().mkdir(path);
      if (calls().stat(path) instanceof Directory) return undefined;
      const first = calls().stat(dirname(path)) ? undefined : fs.mkdirSync(dirname(path), options);
      calls().mkdir(path);
      return first ?? path;
    },
    opendirSync(path: string) {
      const items = calls().list(path);
      const fd = calls().open(path, "r");
      return {
        readSync() {
          const [name, inode] = items.pop() ?? [];
          return inode ? { name, isFile: () => inode instanceof File, isSymbolicLink: () => false } : null;
        },
        closeSync: () => calls().close(fd),
      };
    },
  };

  const inThread =
    <Arguments extends unknown[], T>(call: (...given: Arguments) => T) =>
    (...given: Arguments) =>
      running().inThread(() => call(...given));

  class FileHandle {
    fd: number;
    #busy = new Set<Promise<unknown>>();
    #closing: Promise<void> | undefined;

    constructor(fd: number) {
      this.fd = fd;
    }

    sync = () => this.#use(fs.fsyncSync);
    datasync = () => this.#use(fs.fdatasyncSync);
    stat = (options?: StatOptions) => this.#use((fd) => fs.fstatSync(fd, options));
    truncate = (size: number) => this.#use((fd) => fs.ftruncateSync(fd, size));
    appendFile = (data: Buffer | string) => this.#use((fd) => fs.writeFileSync(fd, data));
    read = (buffer: Buffer, offset: number, length: number, position?: number) =>
      this.#use((fd) => ({ bytesRead: fs.readSync(fd, buffer, offset, length, position) }));

    /** It waits for the calls that are under way. */
    close() {
      const { fd } = this;
      this.#closing ??= Promise.allSettled(this.#busy).then(() => {
        this.fd = -1;
        return inThread(fs.closeSync)(fd);
      });
      return this.#closing;
    }

    #use<T>(call: (fd: number) => T) {
      const done = inThread(call)(this.fd).finally(() => this.#busy.delete(done));
      this.#busy.add(done);
      return done;
    }
  }

  return {
    "node:fs": fs,
    "node:fs/promises": {
      open: inThread((path: string, flags: string): object => new FileHandle(fs.openSync(path, flags))),
      mkdir: inThread(fs.mkdirSync),
      readdir: inThread(fs.readdirSync),
      rm: inThread(fs.rmSync),
      rmdir: inThread(fs.rmdirSync),
      stat: inThread(fs.statSync),
    },
    "fs-native-extensions": {
      tryLock: (fd: number, options?: { shared?: boolean }) => calls().tryLock(fd, options?.shared ?? false),
    },
  };
}

function statsOf(inode: Inode, options?: StatOptions) {
  const { size = 0, modifiedAt = 0, createdAt = 0 } = inode instanceof File ? inode : {};
  const number = options?.bigint ? BigInt : Number;
  return {
    dev: number(1),
    ino: number(inode.ino),
    size: number(size),
    uid: number(USER),
    gid: number(USER),
    mode: number(inode instanceof File ? 0o100600 : 0o40700),
    mtimeMs: number(modifiedAt),
    ctimeNs: options?.bigint && BigInt(modifiedAt) * 1_000_000n,
    birthtimeNs: options?.bigint && BigInt(createdAt) * 1_000_000n,
    isDirectory: () => inode instanceof Directory,
  };
}
