import { memoryStore } from "@keelson/session";
import { conformance } from "@keelson/session/conformance";
import { test } from "vitest";

conformance({
  test,
  backend() {
    const store = memoryStore();
    return { open: () => store };
  },
});
