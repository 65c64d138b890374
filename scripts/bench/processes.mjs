import { fork } from "node:child_process";
import { once } from "node:events";

/** Starts a module with a job, and waits for its first message, which is `ready`. It must end when disconnected. */
export async function startProcess(module, job) {
  const child = fork(module, [JSON.stringify(job)], { stdio: ["ignore", 2, 2, "ipc"] });
  const exited = once(child, "exit");
  const reply = () =>
    Promise.race([
      once(child, "message").then(([message]) => message),
      exited.then(([code]) => Promise.reject(new Error(`${module} ended with ${code}.`))),
    ]);
  return {
    pid: child.pid,
    ready: await reply(),
    ask() {
      child.send({});
      return reply();
    },
    async stop() {
      child.disconnect();
      await exited;
    },
  };
}
