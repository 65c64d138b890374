// The application. It has no recovery code: after a crash it is started again, and does just the same.
import { AgentHarness, sqliteRepo, unwrap } from "keelson";
import { showEvent, showSnapshot } from "./display.mjs";
import { tools } from "./tools.mjs";

const repo = await sqliteRepo("agent.db");
const session = await repo.open("refunds", { create: true });
const { harness } = await AgentHarness.create({ session, model: JSON.parse(process.argv[2]), tools });

const watch = await harness.watch();
showSnapshot(watch.snapshot);
watch.start(showEvent);

// This starts the run, resumes it, or returns its stored result.
const outcome = unwrap(
  await harness.prompt({
    prompt: "Refund and collect the damaged orders in orders.csv, then report.",
    operationId: "damaged-orders",
  }),
);

await harness.close();
await repo.close();
if (outcome.kind !== "completed") throw new Error(`The run ended as ${JSON.stringify(outcome)}`);
