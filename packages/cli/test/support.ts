import { spawn } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { join as shellJoin } from "shlex";
import { expect, onTestFinished } from "vitest";
import { startModelServer } from "../../../scripts/model-server.mjs";

const BIN = fileURLToPath(new URL("../bin/keelson.js", import.meta.url));
export const AGENT = fileURLToPath(new URL("fixtures/agent.mjs", import.meta.url));
export const NEVER = new Promise(() => {});

/** A reply that calls one tool. */
export const calls = (name, args = {}) => ({ toolCalls: [{ name, arguments: args }] });

/** Answers each request with the next reply. */
export const inTurn =
  (...replies) =>
  (_request, index) =>
    replies[index];

/** An empty directory to run the command in, and a model on loopback. No key of the real environment gets there. */
export async function workspace(respond = () => "Hello.") {
  const directory = realpathSync(mkdtempSync(join(tmpdir(), "keelson-cli-")));
  const server = await startModelServer(respond);
  const running = new Set();
  onTestFinished(async () => {
    await Promise.all([...running].map((started) => started.kill("SIGKILL")));
    await server.close();
    rmSync(directory, { recursive: true, force: true });
  });

  function launch(command, args, { env, input } = {}) {
    const child = spawn(command, args, { cwd: directory, env: { PATH: process.env.PATH, ...env } });
    const output = { stdout: "", stderr: "" };
    for (const name of ["stdout", "stderr"]) {
      child[name].setEncoding("utf8").on("data", (chunk) => {
        output[name] += chunk;
      });
    }
    if (input !== undefined) child.stdin.end(input);
    const done = new Promise((resolve) => child.on("close", (code) => resolve({ code, ...output })));
    const started = {
      child,
      done,
      output,
      type: (keys) => child.stdin.write(keys),
      sees: (text) => expect.poll(() => output.stdout + output.stderr, { timeout: 40_000 }).toContain(text),
      kill: (signal) => {
        child.kill(signal);
        return done;
      },
    };
    running.add(started);
    return started;
  }

  const path = (name) => join(directory, name);
  const start = (args, options) => launch(process.execPath, [BIN, ...args], options);
  const keelson = (args, options) => start(args, { input: "", ...options }).done;
  const model = ["--model", "local/test", "--base-url", `${server.url}/v1`];
  return {
    directory,
    server,
    path,
    model,
    /** Session `s`, with the test agent on the loopback model. */
    agent: ["--session", "s", "--agent", AGENT, ...model],
    start,
    keelson,
    async json(args) {
      const { code, stdout, stderr } = await keelson([...args, "--json"]);
      expect(code, stderr).toBe(0);
      return JSON.parse(stdout);
    },
    /** Pastes the command that follows `lead` in some output into a shell. */
    paste: (output, lead = /To go on: (.*)/, shell = "sh") =>
      launch(shell, ["-c", lead.exec(output)[1]], { input: "" }).done,
    /** Runs the command inside a line of shell, in place of `keelson`. */
    inShell: (line, args) =>
      launch("sh", ["-c", line.replace("keelson", () => shellJoin([process.execPath, BIN, ...args]))], {
        input: "",
      }).done,
    /** Starts the command on a pseudo-terminal, with util-linux's `script`. */
    atTerminal: (args) =>
      launch("script", ["-qefc", `exec ${shellJoin([process.execPath, BIN, ...args])}`, "/dev/null"], {
        env: { TERM: "xterm", NO_COLOR: "1" },
      }),
    write: (name, text) => writeFileSync(path(name), text),
    /** The side effects of the test agent's tools. */
    effects: () =>
      existsSync(path("effects")) ? readFileSync(path("effects"), "utf8").trimEnd().split("\n") : [],
  };
}

/** Asserts that a command was refused in one line. */
export function expectRefusal({ code, stdout, stderr }, pattern) {
  expect(stderr).toMatch(/^keelson: [^\n]+\n$/);
  expect(stderr).toMatch(pattern);
  expect({ code, stdout }).toEqual({ code: 1, stdout: "" });
}
