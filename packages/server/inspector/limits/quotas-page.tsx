import type { FoundQuota } from "../../src/client/index.ts";
import { client } from "../api.ts";
import { Field, setFilters } from "../filters.tsx";
import { cost, counted, dotted, pretty, spelled, when } from "../format.ts";
import { Empty } from "../parts.tsx";
import type { PageProps } from "../route.ts";
import { LiveList } from "./live-list.tsx";

/** From this share on, a limit is marked as near. */
const NEAR = 0.8;
const PERIODS = { minute: "any minute", hour: "any hour", day: "each day (UTC)", month: "each month (UTC)" };
const whole = (count: number) => Math.round(count).toLocaleString();
const MEASURES = {
  requests: { label: "Requests", show: whole },
  tokens: { label: "Tokens", show: whole },
  costUsd: { label: "Cost", show: (usd: number) => cost(usd) || "$0" },
};
type Measure = keyof typeof MEASURES;

/** Each quota that is in use, against its limits. */
export function QuotasPage({ route }: PageProps) {
  const { keyPrefix, cursor } = route;
  return (
    <>
      <div class="filter-bar">
        <Field label="Key starts with" value={keyPrefix} onPick={(keyPrefix) => setFilters({ keyPrefix })} />
      </div>
      <LiveList
        route={route}
        links={["The fullest", "Less full"]}
        load={(place, context) => client.quotas({ keyPrefix, ...place }, context)}
      >
        {({ quotas }) =>
          quotas.length > 0 ? (
            <ul class="quotas">
              {quotas.map((quota) => (
                <QuotaRow key={`${quota.per}/${quota.key}`} quota={quota} />
              ))}
            </ul>
          ) : (
            <Empty title={keyPrefix || cursor ? "No quota matches" : "No quota is in use"}>
              A quota is listed while its period has counted something, or runs wait for it.
            </Empty>
          )
        }
      </LiveList>
    </>
  );
}

function QuotaRow({ quota }: { quota: FoundQuota }) {
  const { key, per, provider, onReach, used, reached } = quota;
  return (
    <li>
      <div>
        <h2>{spelled(key)}</h2>
        <p class="muted">
          {dotted(`In ${PERIODS[per]}`, provider !== undefined && `only ${pretty(provider)}`)}
        </p>
      </div>
      <dl>
        {(Object.keys(MEASURES) as Measure[]).map((measure) => (
          <Gauge key={measure} quota={quota} measure={measure} />
        ))}
      </dl>
      <div>
        <p class="badges">
          {reached && <span class="badge bad">{onReach === "fail" ? "full, runs fail" : "full"}</span>}
          {used.waiting > 0 && (
            <span class="badge waiting">{counted(used.waiting, "run waits", "runs wait")}</span>
          )}
          {!reached && used.waiting === 0 && <span class="badge completed">has room</span>}
        </p>
        <p class="muted">{outlookOf(quota)}</p>
      </div>
    </li>
  );
}

function outlookOf({ per, reached, roomAt, emptyAt }: FoundQuota): string {
  if (reached) return roomAt === undefined ? "No room until its limit is raised" : `Room at ${when(roomAt)}`;
  if (emptyAt === undefined) return "";
  return `${per === "day" || per === "month" ? "Resets" : "All free by"} ${when(emptyAt)}`;
}

function Gauge({ quota, measure }: { quota: FoundQuota; measure: Measure }) {
  const { label, show } = MEASURES[measure];
  const [used, limit] = [quota.used[measure], quota[measure]];
  const share = limit ? used / limit : 1;
  const tone = share >= 1 || quota.reached === measure ? "bad" : share >= NEAR ? "warn" : "completed";
  // A count cannot tell a free model from one with no price. Only under a limit on cost must each model have one.
  const isUnknown = measure === "costUsd" && limit === undefined && used === 0 && quota.used.tokens > 0;
  return (
    <div class={limit === undefined ? "gauge unlimited" : "gauge"}>
      <dt>{label}</dt>
      <dd>
        {isUnknown ? "none reported" : show(used)}{" "}
        {limit !== undefined && <span class="muted">of {show(limit)}</span>}
        {limit !== undefined && (
          <progress class={tone} value={Math.min(share, 1)} aria-label={`${label}: share of the limit`} />
        )}
      </dd>
    </div>
  );
}
