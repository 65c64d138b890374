// The benchmark has its own node_modules, so that no peer enters the workspaces and addons are built for this Node.
import { execSync } from "node:child_process";
import { cpSync, existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";

const PACKAGES = [
  "keelson",
  "host",
  "runtime",
  "core",
  "session",
  "pi-ai",
  "providers",
  "storage-sqlite",
  "storage-jsonl",
  "storage-postgres",
  "cluster",
  "server",
];

/** Installs the peers if need be, and puts a copy of the built Keelson beside them. */
export function install() {
  const here = import.meta.dirname;
  const stamp = join(here, "node_modules", ".installed");
  const wanted = `${process.versions.modules} ${readFileSync(join(here, "package-lock.json"), "utf8")}`;
  if (!existsSync(stamp) || readFileSync(stamp, "utf8") !== wanted) {
    console.error("Installing the peers. This can take a few minutes.");
    const prefix = dirname(dirname(process.execPath));
    const headers = existsSync(join(prefix, "include/node/node.h")) ? { npm_config_nodedir: prefix } : {};
    execSync("npm ci", { cwd: here, stdio: ["ignore", 2, 2], env: { ...process.env, ...headers } });
    writeFileSync(stamp, wanted);
  }
  for (const name of PACKAGES) {
    const from = join(here, "../../packages", name);
    if (!existsSync(join(from, "dist")))
      throw new Error("Keelson is not built. Run ./test.sh or npm run build first.");
    const to = join(here, "node_modules", name === "keelson" ? name : `@keelson/${name}`);
    rmSync(to, { recursive: true, force: true });
    for (const part of ["package.json", "dist"])
      cpSync(join(from, part), join(to, part), { recursive: true });
  }
}
