import { useMemo, useState } from "preact/hooks";
import { client } from "../api.ts";
import { Choice, FilterBar, setFilters } from "../filters.tsx";
import { counted, when } from "../format.ts";
import { useLoaded } from "../hooks.ts";
import { Empty, Problem } from "../parts.tsx";
import type { PageProps, Route } from "../route.ts";
import { SpendChart } from "./chart.tsx";
import { NAME_OF, type Period, PeriodFields, readPeriod } from "./period.tsx";
import { figure, layersOf, type Measure, merge, type Share, type Split, sharesOf } from "./shares.ts";
import { ShareTable, TimeTable } from "./tables.tsx";

/** How many models or actors the table names. */
const TOP = 25;

/** Spend over time. A sum reads a row for each run of its period, so it is made only when it is asked for. */
export function SpendPage({ route }: PageProps) {
  const [loads, setLoads] = useState(0);
  const split = route.by === "actor" ? "actor" : "model";
  const measure = route.show === "tokens" ? "totalTokens" : "costUsd";
  // A new question gets a new answer, so that the figures of the one before are never shown under it.
  const key = JSON.stringify([split, route.period, route.from, route.to, route.actor, route.prefix, loads]);
  const period = useMemo(() => readPeriod(route), [key]);
  return (
    <>
      <FilterBar route={route} onRefresh={() => setLoads(loads + 1)}>
        <PeriodFields route={route} />
        <Choice
          label="Split by"
          choices={{ model: "Model", actor: "Actor" }}
          value={split}
          onPick={(by) => setFilters({ by })}
        />
        <Choice
          label="Chart"
          choices={{ cost: "Cost", tokens: "Tokens" }}
          value={measure === "costUsd" ? "cost" : "tokens"}
          onPick={(show) => setFilters({ show })}
        />
      </FilterBar>
      {typeof period === "string" ? (
        <Problem text={period} />
      ) : (
        <Summing key={key} route={route} period={period} split={split} measure={measure} />
      )}
    </>
  );
}

interface Question {
  readonly route: Route;
  readonly period: Period;
  readonly split: Split;
  readonly measure: Measure;
}

function Summing(question: Question) {
  const { route, period, split } = question;
  const { value, error } = useLoaded(async (context) => {
    const { since, until, per } = period;
    const query = { since, until, per, groupBy: split, top: TOP, actor: route.actor, prefix: route.prefix };
    return { at: Date.now(), shares: sharesOf(await client.spend(query, context), split, period) };
  }, []);
  if (!value)
    return error ? (
      <Problem text={error} />
    ) : (
      <p class="muted" role="status">
        Summing…
      </p>
    );
  const name = NAME_OF[period.per];
  const end = period.per === "day" ? period.until - 1 : period.until;
  const caption = `${name(period.since)} to ${name(end)}. Days and hours are UTC's. As of ${when(value.at)}, your time.`;
  if (value.shares.length === 0) return <Empty title="Nothing was spent">{caption}</Empty>;
  return <Summed shares={value.shares} caption={caption} {...question} />;
}

function Summed(props: Question & { readonly shares: readonly Share[]; readonly caption: string }) {
  const { route, period, split, measure, shares, caption } = props;
  const all = useMemo(() => merge(shares), [shares]);
  const layers = useMemo(() => layersOf(shares, split, measure), [shares, measure]);
  const { total } = all;
  return (
    <div class="spend">
      <header>
        <p>
          <strong>{figure(total, "costUsd")}</strong> {counted(total.totalTokens, "token")}
        </p>
        <p class="muted">{caption}</p>
        {total.unpricedTokens > 0 && (
          <p class="no-price">
            No price is known for {counted(total.unpricedTokens, "token")}, so a cost with a + may be higher
            than it shows.
          </p>
        )}
      </header>
      <SpendChart period={period} layers={layers} all={all} measure={measure} />
      <ShareTable period={period} layers={layers} all={all} shares={shares} split={split} route={route} />
      <TimeTable period={period} layers={layers} all={all} measure={measure} />
    </div>
  );
}
