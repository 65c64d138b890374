// The bars are boxes and the labels are text, so the chart fits any width and its type never shrinks.
import { useState } from "preact/hooks";
import { NAME_OF, type Period, tickOf } from "./period.tsx";
import { amountAt, figure, type Layer, type Measure, type Share } from "./shares.ts";

const MOST_TICKS = 8;
const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

interface Props {
  readonly period: Period;
  readonly layers: readonly Layer[];
  readonly all: Share;
  readonly measure: Measure;
}

/** Stacked bars over time. Its legend has the figures of the bar under the pointer, or of the one chosen by the keys. */
export function SpendChart({ period: { per, starts }, layers, all, measure }: Props) {
  const [at, setAt] = useState<number>();
  const last = starts.length - 1;
  const levels = levelsUpTo(Math.max(...all.amounts.map((amount) => amount[measure])), measure);
  const height = (value: number) => `${(100 * value) / (levels.at(-1) as number)}%`;
  const tickEvery = [1, 2, 3, 6, 7, 12, 14, 28, 56].find(
    (step) =>
      starts.length / step <= MOST_TICKS && (per === "hour" ? 24 % step === 0 : step < 3 || step % 7 === 0),
  ) as number;
  // Hours count from midnight, so that each day is named.
  const firstTick = per === "hour" ? new Date(starts[0] as number).getUTCHours() : 0;
  const heading = at === undefined ? "Whole period" : `${NAME_OF[per](starts[at])} UTC`;
  const rows = [...layers, all].map((share) => [share.label, figure(amountAt(share, at), measure)] as const);

  const move = (event: KeyboardEvent) => {
    const from = at ?? last;
    const to = {
      ArrowLeft: from - 1,
      ArrowDown: from - 1,
      ArrowRight: from + 1,
      ArrowUp: from + 1,
      Home: 0,
      End: last,
    }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    setAt(Math.min(Math.max(to, 0), last));
  };
  const point = ({ currentTarget, clientX }: PointerEvent) => {
    const { left, width } = (currentTarget as HTMLElement).getBoundingClientRect();
    setAt(Math.min(Math.max(Math.floor(((clientX - left) / width) * starts.length), 0), last));
  };

  return (
    <figure class="spend-chart">
      <div class="plot">
        {levels.map((level) => (
          <div key={level} class="level" style={{ bottom: height(level) }} aria-hidden>
            <span>{levelText(level, measure)}</span>
          </div>
        ))}
        <div
          class="columns"
          role="slider"
          tabIndex={0}
          aria-label={`Spend by ${per}`}
          aria-valuemin={0}
          aria-valuemax={last}
          aria-valuenow={at ?? last}
          aria-valuetext={`${heading}: ${rows.map((row) => row.join(" ")).join(", ")}`}
          onKeyDown={move}
          onFocus={() => setAt((before) => before ?? last)}
          onBlur={() => setAt(undefined)}
          onPointerDown={point}
          onPointerMove={point}
          // A finger leaves as soon as it is lifted, which is before its owner has read the figures.
          onPointerLeave={({ pointerType }) => pointerType === "mouse" && setAt(undefined)}
        >
          {starts.map((start, index) => (
            <div key={start} class={index === at ? "column chosen" : "column"}>
              {layers.map((layer) => {
                const value = amountAt(layer, index)[measure];
                return (
                  value > 0 && (
                    <i key={layer.colour} data-colour={layer.colour} style={{ height: height(value) }} />
                  )
                );
              })}
              {measure === "costUsd" && amountAt(all, index).unpricedTokens > 0 && <i class="unpriced" />}
              {(firstTick + index) % tickEvery === 0 && (
                <span data-minor={(firstTick + index) % (2 * tickEvery) !== 0}>{tickOf(start)}</span>
              )}
            </div>
          ))}
        </div>
      </div>
      <figcaption>
        <strong>{heading}</strong>
        <ul>
          {rows.map(([label, value], index) => (
            <li key={index}>
              <i data-colour={layers[index]?.colour} />
              <span class="name" title={label}>
                {label}
              </span>
              <span>{value}</span>
            </li>
          ))}
          {measure === "costUsd" && all.total.unpricedTokens > 0 && (
            <li class="muted">
              <i class="unpriced" />
              <span class="name">Tokens with no price</span>
              <span>{amountAt(all, at).unpricedTokens.toLocaleString()}</span>
            </li>
          )}
        </ul>
      </figcaption>
    </figure>
  );
}

function levelText(level: number, measure: Measure): string {
  if (measure === "totalTokens") return COMPACT.format(level);
  return `$${COMPACT.format(level).replace(/\.\d$/, "$&0")}`;
}

/** Round figures from 0, of which the last is at least `most`. */
function levelsUpTo(most: number, measure: Measure): number[] {
  const rough = Math.max(most / 5, measure === "costUsd" ? 0.0001 : 1);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * ([1, 2, 5].find((times) => times * unit >= rough) ?? 10);
  return Array.from({ length: Math.max(Math.ceil(most / step), 1) + 1 }, (_, index) => index * step);
}
