import assert from "node:assert/strict";
import { messageText, unwrap } from "keelson";
import { startProcess } from "../processes.mjs";
import { plain } from "../script.mjs";
import { appendMessages } from "../subjects/keelson.mjs";
import { counts, startNode } from "./keelson-node.mjs";

/** With `plan.workers`, that many other processes do the work, and this one is a node that only sends. */
export async function serve(job) {
  const startWorker = () => startProcess(new URL("keelson-process.mjs", import.meta.url), job);
  if (job.plan.route)
    return (await import("./keelson-http.mjs")).usersOf(await startWorker(), job.plan.route);
  const workers = [];
  while (workers.length < (job.plan.workers ?? 0)) workers.push(await startWorker());
  const { host, close } = await startNode(job, { isWorker: workers.length === 0 });
  return {
    pids: workers.map(({ pid }) => pid),
    async ask(conversation, id, text) {
      const result = await unwrap(await host.send(conversation, text, { id })).answer();
      assert.equal(result.kind, "completed");
      return messageText(result.finalMessage);
    },
    watch: (conversation) => host.watch(conversation),
    async seed(conversation, messages) {
      const session = await host.repo.create({ id: conversation });
      await appendMessages(session, messages);
      await session.close();
    },
    async messages(conversation) {
      const watch = await host.watch(conversation);
      watch.unsubscribe();
      return watch.snapshot.transcript.map(({ message }) => plain(message));
    },
    async counts() {
      const total = { ...counts };
      for (const worker of workers)
        for (const [name, count] of Object.entries(await worker.ask())) total[name] += count;
      return total;
    },
    close: () => Promise.all([close(), ...workers.map((worker) => worker.stop())]),
  };
}
