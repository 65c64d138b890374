import { postgresRepo } from "@keelson/storage-postgres";
import { killAtEachStage } from "../../keelson/test/support-bot/kills.ts";
import { usePostgres } from "../../storage-postgres/test/setup.ts";

const { postgres, test } = usePostgres("the kills of the support bot");

test("the support bot has each effect once, though its worker is killed at each stage", async () => {
  const url = postgres.newUrl();
  return killAtEachStage("cluster", url, await postgresRepo(url));
});
