import { availableParallelism, tmpdir } from "node:os";
import { defineConfig } from "vitest/config";
import { LongestFirst } from "./scripts/testing/longest-first.ts";

/** These change their process for good, or need one in which nothing has been loaded or registered yet. */
const ALONE = [
  "packages/{ai-sdk,pi-ai,providers}/test/**/*.test.ts",
  "packages/host/test/operating.test.ts",
  "packages/runtime/test/{replay,observe/tracing}.test.ts",
];

/** The file system is their subject, so they get a real one. The others keep their files in memory, if there is room. */
const ON_DISK = [
  "packages/storage-{jsonl,sqlite}/test/**/*.test.ts",
  "packages/keelson/test/proof/real-faults.test.ts",
  "packages/simulator/test/file-system.test.ts",
];

/** These put a guard on `fetch`, and take the keys out of the environment. */
const PROVIDER_SUITE = ["packages/provider-suite/test/**/*.test.ts"];

const COMMON = {
  // A project's files share processes. For most, loading and warming up the product takes longer than the tests.
  isolate: false,
  setupFiles: "scripts/testing/fresh-helpers.ts",
  unstubEnvs: true,
  // Tests import the built packages as users do, so Node loads them untransformed.
  server: { deps: { external: [/\/packages\/[^/]+\/dist\//] } },
  // These limits only end a test that hangs, so they allow for a busy machine.
  testTimeout: 120_000,
  hookTimeout: 120_000,
  expect: { poll: { timeout: 30_000 } },
};

export default defineConfig({
  test: {
    projects: [
      { name: "alone", include: ALONE, isolate: true },
      { name: "disk", include: ON_DISK, env: { TMPDIR: tmpdir() } },
      {
        name: "keelson",
        include: ["packages/*/test/**/*.test.ts", "scripts/**/*.test.ts"],
        exclude: [...ALONE, ...ON_DISK, ...PROVIDER_SUITE, "**/node_modules/**"],
      },
      { name: "provider-suite", include: PROVIDER_SUITE },
    ].map((project) => ({ test: { ...COMMON, ...project } })),
    globalSetup: "scripts/testing/environment.ts",
    // Much of a worker's time goes on waiting for a browser, a lease or another process.
    maxWorkers: Math.min(2 * availableParallelism(), 12),
    sequence: { sequencer: LongestFirst },
  },
});
