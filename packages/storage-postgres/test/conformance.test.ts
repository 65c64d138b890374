import { conformance } from "@keelson/session/conformance";
import { postgresStore } from "@keelson/storage-postgres";
import { usePostgres } from "./setup.ts";

const { postgres, test } = usePostgres("the conformance tests of the PostgreSQL store");

conformance({
  test,
  backend() {
    const url = postgres.newUrl();
    return { open: () => postgresStore(url) };
  },
});
