// Judges a run under quotas by what the provider saw. Each request costs one cent.

export const MINUTE_MS = 60_000;
/** A request that died holds its slot half a minute longer, and its session has to be taken over. */
const SLACK_MS = 45_000;

/** The most requests in any sliding minute. They are in the order of their arrival. */
function mostInAMinute(requests) {
  let [first, most] = [0, 0];
  for (const [last, { at }] of requests.entries()) {
    while (requests[first].at <= at - MINUTE_MS) first++;
    most = Math.max(most, last - first + 1);
  }
  return most;
}

/** What the provider saw, and how each tenant's runs ended. */
export function* describeQuotas({ tenants }, { requests, runs }) {
  yield `the provider saw ${requests.length} requests, and at most ${mostInAMinute(requests)} in any minute`;
  for (const [tenant, { per, cents }] of Object.entries(tenants)) {
    const own = requests.filter((request) => request.tenant === tenant);
    const ends = {};
    for (const { sessionId, status, error } of runs) {
      if (sessionId.startsWith(tenant)) ends[error?.code ?? status] = (ends[error?.code ?? status] ?? 0) + 1;
    }
    const billed =
      per === "minute" ? `at most ${mostInAMinute(own)} cents in any minute` : `${own.length} cents`;
    const lastAt = own.length === 0 ? 0 : Math.round((own.at(-1).at - requests[0].at) / 1000);
    yield `${tenant}: ${billed}, of ${cents} a ${per}; last request after ${lastAt} s; ${JSON.stringify(ends)}`;
  }
}

/** The promises that were broken, and the ways in which the run proved nothing. */
export function* findQuotaViolations(plan, { kills, ...run }) {
  const { concurrency, workers, killsAt } = plan;
  if (kills.length < killsAt.length) yield `only ${kills.length} of ${killsAt.length} kills met a request`;
  // A worker has a request under way for each session that it holds. Those of a killed one may not have been sent.
  yield* judgeQuotas(plan, run, { lost: kills.length * concurrency, atOnce: workers * concurrency });
}

/**
 * The promises of quotas that were broken.
 * @param lost The most requests that faults can have taken from a quota, sent or not.
 * @param atOnce The most that can have been under way beside those.
 */
export function* judgeQuotas(plan, { requests, runs, sentAt }, { lost, atOnce }) {
  const { requestsPerMinute, tenants, mayWait } = plan;
  const underWay = atOnce + lost;
  const most = mostInAMinute(requests);
  if (most > requestsPerMinute)
    yield `the provider saw ${most} requests in a minute, of ${requestsPerMinute}`;
  if (most < requestsPerMinute - lost)
    yield `only ${most} of ${requestsPerMinute} requests a minute were used`;

  for (const [tenant, { sessions, requestsEach, per, cents }] of Object.entries(tenants)) {
    const own = requests.filter((request) => request.tenant === tenant);
    const billed = per === "minute" ? mostInAMinute(own) : own.length;
    if (billed > cents + underWay)
      yield `${tenant} was billed ${billed} cents a ${per}, of ${cents} and at most ${underWay} under way`;

    const ownRuns = runs.filter(({ sessionId }) => sessionId.startsWith(`${tenant}/`));
    if (ownRuns.length !== sessions) yield `${tenant} has ${ownRuns.length} runs for ${sessions} messages`;
    const isSpent = per !== "minute" && billed >= cents - lost && sessions * requestsEach > cents;
    const wrong = ownRuns.filter(
      ({ status, error }) =>
        !(
          status === "completed" ||
          (mayWait && status === "waiting") ||
          (isSpent && error?.code === "quota_reached")
        ),
    );
    if (wrong.length > 0)
      yield `${wrong.length} runs of ${tenant} are ${wrong[0].error?.code ?? wrong[0].status}`;

    // A tenant that never waits for its own budget waits only while the provider's quota is full.
    if (per === "minute" || own.length === 0) continue;
    const fullMinutes = Math.floor((requests.indexOf(own.at(-1)) + lost) / requestsPerMinute);
    const lateMs = own.at(-1).at - sentAt - fullMinutes * MINUTE_MS;
    if (lateMs > SLACK_MS)
      yield `${tenant} waited ${Math.round(lateMs / 1000)} s while the provider had room`;
  }
}
