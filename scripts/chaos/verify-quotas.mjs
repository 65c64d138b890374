// Judges a run of quotas.mjs by what the provider saw. Each request costs one cent.

const MINUTE_MS = 60_000;
/** A request that died holds its slot half a minute longer, and its session has to be taken over. */
const SLACK_MS = 45_000;

/** The most requests in any sliding minute. They are in the order of their arrival. */
export function mostInAMinute(requests) {
  let [first, most] = [0, 0];
  for (const [last, { at }] of requests.entries()) {
    while (requests[first].at <= at - MINUTE_MS) first++;
    most = Math.max(most, last - first + 1);
  }
  return most;
}

/** The promises that were broken, and the ways in which the run proved nothing. */
export function* findQuotaViolations(plan, { requests, kills, runs, sentAt }) {
  const { requestsPerMinute, concurrency, workers, tenants, killsAt, mayWait } = plan;
  if (kills.length < killsAt.length) yield `only ${kills.length} of ${killsAt.length} kills met a request`;
  // A worker has a request under way for each session that it holds. Those of a killed one may not have been sent.
  const lost = kills.length * concurrency;
  const underWay = workers * concurrency + lost;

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
