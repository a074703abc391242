// The page's entry point. Start reading at shell/App.tsx: `views/` has a folder for each view, `parts/` the components
// that they share, and `api/` the calls to the server.

import { notifyManager, QueryClient, QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import "uplot/dist/uPlot.min.css";
import "./styles/base.css";
import "./styles/parts.css";
import "./styles/views.css";
import "./styles/jobs.css";
import { afterPress } from "./press";
import { App } from "./shell/App";
import { finishOpenIdSignIn } from "./shell/openId";

// The server may be on this machine, where it answers although the browser is offline.
// An answer that is out of view is kept only for long enough to make the Back button quick.
const queries = new QueryClient({
  defaultOptions: {
    queries: { networkMode: "always", retry: false, gcTime: 120_000 },
    mutations: { networkMode: "always" },
  },
});

notifyManager.setScheduler((update) => setTimeout(afterPress, 0, update));

const signInFailure = await finishOpenIdSignIn();
createRoot(document.getElementById("root") as HTMLElement).render(
  <QueryClientProvider client={queries}>
    <App signInFailure={signInFailure} />
  </QueryClientProvider>,
);
