// The whole page: the frame around every view, and the view that the address names.

import { useEffect, useRef } from "react";
import { Boundary, Empty } from "../parts/Notices";
import { linkTo, useRoute } from "../route";
import { useScrollInAddress } from "../scroll";
import { JobView } from "../views/job/JobView";
import { JobsView } from "../views/jobs/JobsView";
import { NodesView } from "../views/nodes/NodesView";
import { OverviewView } from "../views/overview/OverviewView";
import { UsageView } from "../views/usage/UsageView";
import { SecretsView, WorkloadsView } from "../views/workloads/ObjectLists";
import { WorkloadView } from "../views/workloads/WorkloadView";
import { AccessNotice } from "./AccessNotice";
import { StaleBanner } from "./Connection";
import { Header } from "./Header";
import { Session } from "./Session";
import { AtChosenMoment } from "./TimeControl";

export function App({ signInFailure }: { signInFailure?: string }) {
  return <Session signInFailure={signInFailure}>{(askToSignIn) => <Frame onSignIn={askToSignIn} />}</Session>;
}

function Frame({ onSignIn }: { onSignIn: () => void }) {
  const { path } = useRoute();
  const main = useRef<HTMLElement>(null);
  const lastPath = useRef(path);
  useEffect(() => {
    if (lastPath.current === path) return;
    lastPath.current = path;
    main.current?.focus({ preventScroll: true });
  }, [path]);
  useScrollInAddress();
  return (
    <>
      <button type="button" className="skip" onClick={() => main.current?.focus()}>
        Skip to the content
      </button>
      <Header onSignIn={onSignIn} />
      <AccessNotice />
      <AtChosenMoment main={main}>
        <Boundary key={path}>
          <View path={path} />
        </Boundary>
      </AtChosenMoment>
      <footer>
        <a href="swagger.json">API</a>
        <a href="ui/licenses.txt">Licences</a>
      </footer>
      <StaleBanner />
    </>
  );
}

function View({ path }: { path: string }) {
  const job = /^\/jobs\/(\w+)$/.exec(path)?.[1];
  if (job) return <JobView id={job} />;
  const workload = /^\/workloads\/(\w+\/\w[\w.-]*\/\w[\w.-]*)$/.exec(path)?.[1];
  if (workload) return <WorkloadView path={workload} />;
  if (path === "/workloads") return <WorkloadsView />;
  if (path === "/secrets") return <SecretsView />;
  if (path === "/jobs") return <JobsView />;
  if (path === "/nodes") return <NodesView />;
  if (path === "/usage") return <UsageView />;
  if (path === "/") return <OverviewView />;
  return (
    <Empty title="There is no such page">
      Go to the <a href={linkTo("/")}>overview</a>.
    </Empty>
  );
}
