// The views of all workloads and of all secrets.

import type { ReactNode } from "react";
import { useGet, useMayWatchEverything } from "../../api/live";
import type { ObjectSummaries, ObjectSummary } from "../../api/types";
import { Choice } from "../../parts/Field";
import { Answer, Empty } from "../../parts/Notices";
import { Pager } from "../../parts/Pager";
import { SettingField } from "../../parts/SettingField";
import { type Column, Table } from "../../parts/Table";
import { change, linkWith, useRoute } from "../../route";
import { SECRET_COLUMNS, WORKLOAD_COLUMNS } from "./columns";

const PAGE_SIZE = 100;
const FIRST_PAGE = { page: "" };

export function WorkloadsView() {
  return (
    <ObjectList title="Workloads" columns={WORKLOAD_COLUMNS}>
      Jobs, CronJobs, JobSets, Deployments and training jobs that come as Kubernetes manifests appear here.
      <pre>muster apply -f job.yaml</pre>
    </ObjectList>
  );
}

export function SecretsView() {
  return (
    <ObjectList title="Secrets" columns={SECRET_COLUMNS} note="The page shows names only. It never reads a value.">
      Your secrets appear here, and those that are shared with a queue that you may watch.
      <pre>muster secret create db --from-file password.txt</pre>
    </ObjectList>
  );
}

interface Props {
  /** In lower case, this is also the list's route. */
  title: string;
  columns: Column<ObjectSummary>[];
  note?: string;
  /** What to say while the list is empty. */
  children: ReactNode;
}

function ObjectList({ title, columns, note, children }: Props) {
  const { params } = useRoute();
  const [search, kind, pageToken] = ["search", "kind", "page"].map((name) => params.get(name) ?? "");
  const noun = title.toLowerCase();
  const query = useGet<ObjectSummaries>(noun, { search, kind, pageToken, pageSize: PAGE_SIZE });
  const kinds = query.data?.kinds ?? [];
  const when = params.has("at") ? "at that moment" : "yet";
  const why = useMayWatchEverything() ? when : "that you may see";
  const nothing =
    search || kind || pageToken ? (
      <Empty title={`No ${noun} match`}>
        <a href={linkWith({ ...FIRST_PAGE, search: "", kind: "" })}>Clear the filters</a>
      </Empty>
    ) : (
      <Empty title={`No ${noun} ${why}`}>{children}</Empty>
    );
  return (
    <section className="card">
      <div className="heading">
        <h1>{title}</h1>
        {note && <span className="muted">{note}</span>}
      </div>
      <div className="toolbar object-tools">
        <SettingField label="Name" name="search" placeholder="Any part of it" resets={FIRST_PAGE} />
        {kinds.length > 1 && (
          <Choice
            label="Kind"
            value={kind ?? ""}
            options={{ "": "All", ...Object.fromEntries(kinds.map((each) => [each, each])) }}
            onChange={(kind) => change({ ...FIRST_PAGE, kind })}
          />
        )}
        <Pager next={query.data?.nextPageToken} isLoading={query.isPlaceholderData} />
      </div>
      <Answer query={query}>
        {({ objects }) =>
          objects ? <Table label={title} columns={columns} rows={objects} rowId={({ uid }) => uid} /> : nothing
        }
      </Answer>
    </section>
  );
}
