import { postgresRepo } from "@keelson/storage-postgres";
import { killAroundReport } from "../../keelson/test/background/kills.ts";
import { usePostgres } from "../../storage-postgres/test/setup.ts";

const { postgres, test } = usePostgres("the kills of a background subagent");

test("a background subagent reports once, though its worker is killed at each stage", async () => {
  const url = postgres.newUrl();
  return killAroundReport("cluster", url, await postgresRepo(url));
});
