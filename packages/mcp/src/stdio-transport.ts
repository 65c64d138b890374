// A launcher, such as npx, uvx or a shell, starts the server as its own child, and need not pass a signal on. So the
// processes below the program are noted before its input is closed, while they can still be found. They are signalled
// only if they do not end by themselves. They stay in this process's group, so that Ctrl-C reaches them too.
import { type ChildProcess, execFile } from "node:child_process";
import { readdir, readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

/** Just under the two seconds after which the SDK signals the launcher alone. */
const GRACE_MS = 1800;
const POLL_MS = 20;
/** How long the last output of a program that has ended is read. */
const DRAIN_MS = 200;
const run = promisify(execFile);

/** The SDK's transport, whose `close` also ends what the program started. */
export class StdioTransport extends StdioClientTransport {
  #closing: Promise<void> | undefined;

  /** The SDK takes a program for alive until its pipes close. A helper that it left behind can hold them for ever. */
  override async start(): Promise<void> {
    await super.start();
    const child: ChildProcess | undefined = Reflect.get(this, "_process");
    child?.once("exit", async () => {
      await sleep(DRAIN_MS, undefined, { ref: false });
      child.stdout?.destroy();
      child.stderr?.destroy();
    });
  }

  override close(): Promise<void> {
    this.#closing ??= this.#end();
    return this.#closing;
  }

  async #end(): Promise<void> {
    const { pid, onclose } = this;
    if (pid === null) return super.close();
    let isOpen = true;
    this.onclose = () => {
      isOpen = false;
      onclose?.();
    };
    const family = new Set([pid]);
    await update(family);
    const closed = super.close();
    if (await holdsFor(GRACE_MS, async () => isOpen || (await update(family)).size > 0))
      await endAll(pid, family);
    await closed;
  }
}

async function endAll(root: number, family: Set<number>): Promise<void> {
  if (process.platform === "win32") {
    await run("taskkill", ["/pid", String(root), "/t", "/f"]).catch(() => {});
    return;
  }
  for (const signal of ["SIGTERM", "SIGKILL"]) {
    for (const pid of await update(family)) {
      try {
        process.kill(pid, signal);
      } catch {
        // It has just ended, or belongs to another user.
      }
    }
    await holdsFor(GRACE_MS, async () => (await update(family)).size > 0);
  }
}

async function holdsFor(ms: number, condition: () => Promise<boolean>): Promise<boolean> {
  const deadline = performance.now() + ms;
  while (await condition()) {
    if (performance.now() >= deadline) return true;
    await sleep(POLL_MS);
  }
  return false;
}

/** Adds the children of these processes, at any depth, and forgets those that have ended, whose ids may be used again. */
async function update(family: Set<number>): Promise<Set<number>> {
  const parents = await livingProcesses().catch(() => new Map<number, number>());
  for (const member of family) {
    if (!parents.has(member)) family.delete(member);
    else for (const [pid, parent] of parents) if (parent === member) family.add(pid);
  }
  return family;
}

/** The parent of each process. Slim Linux images have no `ps`. */
async function livingProcesses(): Promise<Map<number, number>> {
  const stat = (pid: string) => readFile(`/proc/${pid}/stat`, "utf8").catch(() => "");
  const lines =
    process.platform === "linux"
      ? await Promise.all((await readdir("/proc")).filter(Number).map(stat))
      : (await run("ps", ["-A", "-o", "pid=", "-o", "state=", "-o", "ppid="])).stdout.split("\n");
  const rows = lines.map((line) =>
    line
      .replace(/\(.*\)/s, "")
      .trim()
      .split(/\s+/),
  );
  const living = rows.filter(([, state]) => state && !state.startsWith("Z"));
  return new Map(living.map(([pid, , parent]) => [Number(pid), Number(parent)]));
}
