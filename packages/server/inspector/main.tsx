import { render } from "preact";
import { App } from "./app.tsx";
import { RefusalBar } from "./refusals.tsx";

render(
  <>
    <App />
    <RefusalBar />
  </>,
  document.body,
);
