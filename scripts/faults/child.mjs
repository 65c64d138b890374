// Runs the workload in a process that is there to be killed, starved of disk or traced.
import { writeSync } from "node:fs";
import { openRepo, work } from "./workload.mjs";

const { backend, directory, name, rounds, durability } = JSON.parse(process.argv[2]);
// Unbuffered, so that all that was said is heard whenever the process dies.
const say = (line) => writeSync(1, `${line}\n`);

try {
  const repo = await openRepo(backend, directory, { durability });
  // Each round opens and closes the session, so that those can be hit too.
  for (let round = 0; round < rounds; round++) {
    say("opening");
    await work(repo, { name: `${name}-${round}`, jobs: 1, say });
  }
  await repo.close();
} catch (error) {
  say(`failed ${error.name} ${JSON.stringify(error.message)}`);
  process.exit(1);
}
