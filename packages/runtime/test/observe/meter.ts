import { metrics } from "@opentelemetry/api";
import { onTestFinished } from "vitest";

/** Registers a meter provider for one test. `onRecord` hears of each measurement. */
export function recordMetrics(onRecord = () => {}) {
  const points = [];
  const callbacks = [];
  const instrument = (name) => {
    const record = (value, attributes = {}) => {
      onRecord();
      points.push({ name, value, attributes });
    };
    return { add: record, record, addCallback: (callback) => callbacks.push(callback) };
  };
  const meter = { createCounter: instrument, createHistogram: instrument, createObservableGauge: instrument };
  metrics.setGlobalMeterProvider({ getMeter: () => meter });
  onTestFinished(() => metrics.disable());
  const matching = (name, wanted = {}) =>
    points.filter(
      (point) =>
        point.name === name &&
        Object.entries(wanted).every(([key, value]) => point.attributes[key] === value),
    );
  return {
    points,
    /** What was recorded under this name, with at least these attributes. */
    values: (name, wanted) => matching(name, wanted).map(({ value }) => value),
    sum: (name, wanted) => matching(name, wanted).reduce((sum, { value }) => sum + value, 0),
    /** What a collection finds in the gauge, by kind of wait. */
    async openWaits() {
      const found = {};
      const observe = (count, attributes) => (found[attributes["keelson.wait.kind"]] = count);
      for (const callback of callbacks) await callback({ observe });
      return found;
    },
  };
}
