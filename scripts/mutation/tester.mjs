// Keeps one Vitest worker alive and gives it jobs. A new worker for each test file, as Stryker's own runner starts, costs many
// times what most of these tests do.
import { once } from "node:events";
import { createServer } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Writable } from "node:stream";
import { createVitest } from "vitest/node";

const WORKER = join(import.meta.dirname, "worker/serve.mjs");

/** `replacements` maps files of the checkout to those that tests get in their place. `scratch` takes their temporary files. */
export async function startTester(replacements, scratch) {
  const server = createServer().listen(join(scratch, "jobs"));
  const load = (id) =>
    replacements.has(id) ? `export * from ${JSON.stringify(replacements.get(id))};` : undefined;
  const discard = new Writable({ write: (_chunk, _encoding, done) => done() });
  const vitest = await createVitest(
    "test",
    {
      config: false,
      root: join(import.meta.dirname, "../.."),
      watch: false,
      reporters: [{}],
      silent: true,
      update: "none",
      unstubEnvs: true,
      // Vitest can evaluate anew only the modules that it loads itself.
      server: { deps: { inline: [/^(?!.*\/node_modules\/).*\/packages\/[^/]+\/dist\//] } },
      // The worker has its own time limits.
      testTimeout: 0,
      hookTimeout: 10_000,
      expect: { poll: { timeout: 30_000 } },
      // Tests that find no PostgreSQL skip their part on it, except in CI.
      env: { MUTATION_SOCKET: server.address(), TMPDIR: scratch, POSTGRES_BIN: scratch, CI: "" },
    },
    { plugins: [{ name: "mutants", enforce: "pre", load }] },
    { stdout: discard, stderr: discard },
  );
  await vitest.standalone();

  let worker;
  async function start() {
    const ended = vitest.runTestSpecifications([vitest.getRootProject().createSpecification(WORKER)]);
    const [socket, result] = await Promise.race([
      once(server, "connection"),
      ended.then((end) => [null, end]),
    ]);
    if (!socket) {
      const cause = result.testModules[0]?.errors()[0] ?? result.unhandledErrors[0];
      throw new Error("The worker did not start.", { cause });
    }
    // A worker that dies resets the connection, and `run` learns of that from the end of the lines.
    const lines = createInterface(socket).on("error", () => {});
    socket.on("close", () => lines.close());
    return { socket, ended, lines: lines[Symbol.asyncIterator]() };
  }
  async function stop() {
    worker?.socket.destroy();
    const [cause] = (await worker?.ended)?.testModules[0]?.errors() ?? [];
    worker = undefined;
    if (cause) throw new Error("The worker failed.", { cause });
  }

  return {
    /** Runs a job, as worker/job.mjs describes. If the worker dies of it, the test that had started has timed out. */
    async run(job) {
      worker ??= await start();
      worker.socket.write(`${JSON.stringify(job)}\n`);
      let test;
      for (;;) {
        const { value } = await worker.lines.next().catch(() => ({}));
        if (value === undefined) break;
        const { started, outcome, isWornOut } = JSON.parse(value);
        test = started;
        if (isWornOut) await stop();
        if (outcome) return outcome;
      }
      await stop();
      const failure = { ...test, timedOut: true, message: "The worker had to be killed.", reached: job.on };
      return { passed: [], failures: [failure], hasDied: true };
    },
    async close() {
      await stop();
      await vitest.close();
      server.close();
    },
  };
}
