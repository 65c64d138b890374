// The tenants of a run under quotas. A session's id starts with its tenant's name, and each request costs one cent.

const OUTPUT_TOKENS = 100;

/** What each response reports. */
export const USAGE = { output: OUTPUT_TOKENS };

/** The fields of a model at which that usage is one cent, as is the estimate of a request that was lost. */
export const PRICED = {
  maxTokens: OUTPUT_TOKENS,
  cost: { input: 0, output: 1e6 / OUTPUT_TOKENS / 100, cacheRead: 0, cacheWrite: 0 },
};

export const tenantOf = (sessionId) => sessionId.split("/")[0];

/** By tenant: the provider's rate limit, which all share, and its own budget. */
export const quotasOf = ({ requestsPerMinute, tenants }) =>
  Object.fromEntries(
    Object.entries(tenants).map(([tenant, { per, cents }]) => [
      tenant,
      [
        { key: "provider", per: "minute", requests: requestsPerMinute },
        { key: `tenant/${tenant}`, per, costUsd: cents / 100 },
      ],
    ]),
  );
