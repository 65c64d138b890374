import { href, type Route } from "../route.ts";
import { NAME_OF, type Period } from "./period.tsx";
import { amountAt, figure, type Layer, type Measure, type Share, type Split } from "./shares.ts";

interface Props {
  readonly period: Period;
  readonly layers: readonly Layer[];
  readonly all: Share;
}

/** What each model or actor spent in the period. An actor links to its runs. */
export function ShareTable(props: Props & { shares: readonly Share[]; split: Split; route: Route }) {
  const { period, layers, all, shares, split, route } = props;
  const [since, until] = [period.since, period.until].map((time) => new Date(time).toISOString());
  const hasUnpriced = all.total.unpricedTokens > 0;
  const cells = ({ total }: Share) => (
    <>
      <td>{figure(total, "costUsd")}</td>
      <td>{figure(total, "totalTokens")}</td>
      {hasUnpriced && <td>{total.unpricedTokens > 0 && total.unpricedTokens.toLocaleString()}</td>}
    </>
  );
  return (
    <table class="figure-table share-table">
      <thead>
        <tr>
          <th>{split === "model" ? "Model" : "Actor"}, dearest first</th>
          <th>Cost</th>
          <th>Tokens</th>
          {hasUnpriced && <th>With no price</th>}
        </tr>
      </thead>
      <tbody>
        {shares.map((share, index) => (
          <tr key={index}>
            <th scope="row">
              <i data-colour={layers.find(({ total }) => total === share.total)?.colour ?? "others"} />
              {split === "actor" && share.key !== undefined ? (
                <a
                  href={href({ view: "runs", actor: share.key, prefix: route.prefix, since, until })}
                  title="This actor's runs in the period"
                >
                  {share.label}
                </a>
              ) : (
                share.label
              )}
            </th>
            {cells(share)}
          </tr>
        ))}
      </tbody>
      <tfoot>
        <tr>
          <th scope="row">Total</th>
          {cells(all)}
        </tr>
      </tfoot>
    </table>
  );
}

/** The chart's figures, bar by bar, newest first. */
export function TimeTable({ period: { per, starts }, layers, all, measure }: Props & { measure: Measure }) {
  const columns = [all, ...layers];
  const rows = starts.map((start, at) => (
    <tr key={start}>
      <th scope="row">{NAME_OF[per](start)}</th>
      {columns.map((share, index) => (
        <td key={index}>{figure(amountAt(share, at), measure)}</td>
      ))}
    </tr>
  ));
  return (
    <details class="time-table">
      <summary>The chart as a table</summary>
      <div class="scroller">
        <table class="figure-table">
          <thead>
            <tr>
              <th>{per === "day" ? "Day" : "Hour"} (UTC)</th>
              {columns.map(({ label }, index) => (
                <th key={index} class="name" title={label}>
                  {label}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>{rows.reverse()}</tbody>
        </table>
      </div>
    </details>
  );
}
