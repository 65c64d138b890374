import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    projects: [
      {
        extends: true,
        test: {
          name: "keelson",
          include: ["packages/!(provider-suite)/test/**/*.test.ts", "scripts/**/*.test.ts"],
        },
      },
      {
        extends: true,
        // These files share their processes, since loading and warming up the SDKs takes nearly as long as the tests.
        test: {
          name: "provider-suite",
          include: ["packages/provider-suite/test/**/*.test.ts"],
          isolate: false,
          unstubEnvs: true,
        },
      },
    ],
    // Tests import the built packages as users do, so Node loads them untransformed.
    server: { deps: { external: [/\/packages\/[^/]+\/dist\//] } },
    testTimeout: 60_000,
    hookTimeout: 60_000,
    // A busy machine can take more than the default of a second to draw a page.
    expect: { poll: { timeout: 30_000 } },
  },
});
