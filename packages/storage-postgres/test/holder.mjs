// Holds session "s" in a process of its own. Each line on standard input is a commit, whose outcome it prints.
import { createInterface } from "node:readline";
import { value } from "@keelson/session";
import { postgresRepo } from "@keelson/storage-postgres";

const repo = await postgresRepo(process.env.STORE_URL, { leaseMs: Number(process.env.LEASE_MS) });
const session = await repo.open("s", { create: true });
console.log("open");
for await (const line of createInterface({ input: process.stdin })) {
  console.log(
    await session.setValue(value("app"), line).then(
      () => "stored",
      (error) => error.name,
    ),
  );
}
