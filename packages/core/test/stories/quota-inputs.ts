// The inputs that stand for what a request's quotas have answered.
import * as core from "@keelson/core/internal";

export const QUOTA_INPUTS = {
  /** The store's clock is `ahead` of the story's. */
  "quota-holds"(draft, { until, asksAt = until, ahead = 0 }) {
    const times = { now: draft.now + ahead, until: until + ahead, asksAt: asksAt + ahead };
    core.waitForQuota(draft, {
      kind: "held",
      key: "k",
      places: [{ key: "k", per: "day", line: "a", number: 0 }],
      ...times,
    });
  },
};
