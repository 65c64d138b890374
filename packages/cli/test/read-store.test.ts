import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { workspace } from "./support.ts";

const HOST = fileURLToPath(new URL("fixtures/refunding-host.mjs", import.meta.url));

function startHost(backend, cwd) {
  const child = spawn(process.execPath, [HOST, backend], { cwd, stdio: ["pipe", "pipe", "inherit"] });
  const replies = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const closed = once(child, "close");
  const kill = async () => {
    child.kill("SIGKILL");
    await closed;
  };
  onTestFinished(kill);
  const send = async (id) => {
    child.stdin.write(`${id}\n`);
    return (await replies.next()).value;
  };
  return { send, kill };
}

test.runIf(process.platform === "linux").each([
  ["sqlite", "store/agent.db"],
  ["jsonl", "jsonl:store"],
])(
  "on %s, a refund is paid once after a tool has read the store's files and ls has run",
  async (backend, store) => {
    const { directory, keelson, effects } = await workspace();
    const host = startHost(backend, directory);
    expect(await host.send("read")).toBe("answered");
    expect(await keelson(["ls", "--store", store])).toMatchObject({ code: 0, stderr: "" });
    expect(await host.send("refund")).toBe("answered");
    await host.kill();

    const repeated = await startHost(backend, directory).send("refund");
    expect(effects()).toEqual(["paid"]);
    expect(repeated).toBe("duplicate");
  },
);
