// node first-writer.mjs BACKEND LOCATION: opens the sample session for writing, which migrates its store.
import { SESSION_ID } from "./agent.mjs";
import { openStore } from "./open.mjs";

const repo = await openStore(...process.argv.slice(2));
await repo.open(SESSION_ID);
await repo.close();
