// A throwaway PostgreSQL cluster on loopback, from the installed binaries, for tests and the chaos run.
// Run it as a program to get one for yourself: it prints a URL, and goes away on Ctrl-C.
import { execFileSync, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import {
  chownSync,
  existsSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";

const DEBIAN_ROOT = "/usr/lib/postgresql";
const STOP_SIGNALS = { fast: "SIGINT", immediate: "SIGQUIT" };

/** What to say where there is no server to start. */
export const POSTGRES_MISSING =
  "PostgreSQL's server is not installed. Install it (Debian: apt-get install postgresql), or set POSTGRES_BIN to the folder with initdb.";

/** The folder that holds `initdb` and `postgres`, if there is one. */
export function findPostgres() {
  const debian = existsSync(DEBIAN_ROOT) ? readdirSync(DEBIAN_ROOT).sort((a, b) => b - a) : [];
  const folders = process.env.POSTGRES_BIN
    ? [process.env.POSTGRES_BIN]
    : [...debian.map((version) => join(DEBIAN_ROOT, version, "bin")), ...process.env.PATH.split(delimiter)];
  return folders.find((folder) => ["initdb", "postgres"].every((name) => existsSync(join(folder, name))));
}

/** Whether tests that need a server can run. If they cannot, it says so, and in CI it throws. */
export function canTestPostgres(what) {
  if (findPostgres()) return true;
  if (process.env.CI) throw new Error(`CI may not skip ${what}. ${POSTGRES_MISSING}`);
  process.stderr.write(`Skipped ${what}. ${POSTGRES_MISSING}\n`);
  return false;
}

/** Makes and starts a cluster. `settings` are server parameters. */
export async function startPostgres(settings = {}) {
  const binaries = findPostgres();
  if (!binaries) throw new Error(POSTGRES_MISSING);
  const template = process.env.POSTGRES_TEMPLATE;
  const directory = template ? copyOf(template, binaries) : initialize(binaries);
  const asUser = { cwd: directory, ...unprivilegedUser() };
  const password = readFileSync(join(directory, "password"), "utf8");

  const port = await freePort();
  const all = { port, listen_addresses: "127.0.0.1", unix_socket_directories: "", ...settings };
  const flags = Object.entries(all).flatMap(([name, value]) => ["-c", `${name}=${value}`]);
  let server;
  const abandon = () => {
    server.kill(STOP_SIGNALS.immediate);
    rmSync(directory, { recursive: true, force: true, maxRetries: 5 });
  };
  const cluster = {
    url: `postgres://keelson:${password}@127.0.0.1:${port}/postgres`,
    password,
    port,
    /** The process whose children serve the connections. */
    get pid() {
      return server.pid;
    },
    /** Starts it again after `stop`. */
    async start() {
      server = spawn(join(binaries, "postgres"), ["-D", "data", ...flags], {
        ...asUser,
        stdio: ["ignore", "ignore", "pipe"],
      });
      await ready(server);
    },
    /** `immediate` is a crash: what the server had not written out is lost. */
    async stop(mode = "fast") {
      if (server.kill(STOP_SIGNALS[mode])) await once(server, "exit");
    },
    async remove() {
      process.off("exit", abandon);
      await cluster.stop("immediate");
      rmSync(directory, { recursive: true, force: true });
    },
  };
  process.once("exit", abandon);
  await cluster.start();
  return cluster;
}

/** A new directory with a cluster's `data` and its `password`. */
function initialize(binaries) {
  const directory = mkdtempSync(join(tmpdir(), "keelson-postgres-"));
  const user = unprivilegedUser();
  writeFileSync(join(directory, "password"), randomBytes(12).toString("hex"));
  if (user.uid) for (const name of [".", "password"]) chownSync(join(directory, name), user.uid, user.gid);
  const initdb = "-D data -U keelson --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync";
  execFileSync(join(binaries, "initdb"), initdb.split(" "), { cwd: directory, ...user, stdio: "pipe" });
  return directory;
}

/** A test run starts dozens of servers, and a copy takes a fraction of the time of `initdb`. */
function copyOf(template, binaries) {
  if (!existsSync(template)) {
    const made = initialize(binaries);
    try {
      renameSync(made, template);
    } catch (error) {
      if (!existsSync(template)) throw error;
      // Another process was first.
      return made;
    }
  }
  const directory = mkdtempSync(join(tmpdir(), "keelson-postgres-"));
  // Node's own copy would not keep the owner.
  execFileSync("cp", ["-Rp", `${template}/.`, directory]);
  return directory;
}

/** The server refuses to run as root. */
function unprivilegedUser() {
  if (process.getuid?.() !== 0) return {};
  const id = (flag) => Number(execFileSync("id", [flag, "nobody"], { encoding: "utf8" }));
  return { uid: id("-u"), gid: id("-g") };
}

/** A port below those that the system hands out, so that nothing takes it while the server restarts. */
async function freePort() {
  for (;;) {
    const port = 20_000 + Math.floor(Math.random() * 12_000);
    const probe = createServer().listen(port, "127.0.0.1");
    try {
      await once(probe, "listening");
      await once(probe.close(), "close");
      return port;
    } catch (error) {
      if (error.code !== "EADDRINUSE") throw error;
    }
  }
}

function ready(server) {
  return new Promise((resolve, reject) => {
    let log = "";
    server.stderr.on("data", (chunk) => {
      log = log.slice(-4000) + chunk;
      if (log.includes("ready to accept connections")) resolve();
    });
    server.once("error", reject).once("close", () => reject(new Error(`PostgreSQL did not start:\n${log}`)));
  });
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const cluster = await startPostgres();
  console.log(cluster.url);
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, cluster.remove);
}
