// node first-writer.mjs BACKEND LOCATION SESSION: opens a session for writing, which migrates its store.
import { openStore } from "./open.mjs";

const [backend, location, id] = process.argv.slice(2);
const repo = await openStore(backend, location);
await repo.open(id);
await repo.close();
