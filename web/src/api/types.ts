// The answers of the REST API. The server leaves out zeros and empty values.

/** Thousandths by resource. */
export type Amounts = Record<string, number>;

export const STATES = [
  "queued",
  "leased",
  "pending",
  "running",
  "succeeded",
  "failed",
  "cancelled",
  "preempted",
  "rejected",
] as const;

export const hasEnded = (job: Job) => !["QUEUED", "LEASED", "PENDING", "RUNNING"].includes(job.state);

export interface Identity {
  name: string;
  permissions?: string[];
}

export interface Job {
  jobId: string;
  queue: string;
  jobSet: string;
  state: string;
  priority?: number;
  priorityClass?: string;
  submitted: string;
  changed: string;
  executor?: string;
  node?: string;
  owner?: string;
  requests?: Amounts;
  annotation?: string;
}

export interface JobPage {
  jobs?: Job[];
  nextPageToken?: string;
}

export interface Counts {
  total?: number;
  queued?: number;
  leased?: number;
  byState?: Record<string, number>;
}

export interface Group {
  name?: string;
  jobs: Counts;
}

export interface Groups {
  groups?: Group[];
  otherGroups?: number;
}

export interface Cluster {
  pool: string;
  executor: string;
  nodes: number;
  closedNodes?: number;
  silent?: boolean;
  capacity?: Amounts;
  allocated?: Amounts;
  strandedGpus?: number;
}

export interface Queue {
  name: string;
  cordoned?: boolean;
  jobs: Counts;
}

export interface Share {
  pool: string;
  queue: string;
  actual?: number;
  fair?: number;
}

export interface Overview {
  clusters?: Cluster[];
  queues?: Queue[];
  shares?: Share[];
}

export interface Step {
  end: string;
  seconds: number;
  submitted?: number;
  leased?: number;
  finished?: number;
  queued?: number;
  meanWaitSeconds?: number;
  longestWaitSeconds?: number;
}

export interface Trends {
  steps?: Step[];
  shares?: { pool: string; queue: string; actual: number[]; fair: number[] }[];
  journalBegan?: string;
}

export interface Run {
  details: {
    runId: string;
    state: string;
    cluster: string;
    node: string;
    leasedTs: string;
    startedTs?: string;
    finishedTs?: string;
    ingressAddresses?: Record<string, string>;
  };
  pool: string;
  message?: string;
  preemptedFor?: string;
  exitCodes?: Record<string, number>;
}

export interface Description {
  summary: Job;
  spec: { namespace?: string; labels?: Record<string, string>; annotations?: Record<string, string> };
  runs?: Run[];
  gang?: { key: string; phase: string; minimum: number; cardinality: number };
  workload?: string;
  members?: Job[];
  clusters?: Group[];
}

export interface Explanation {
  reasons?: { code: string; text: string; pool?: string; jobs?: string[] }[];
}

export interface OutputPiece {
  data?: string;
  finished?: boolean;
  nextOffset?: number;
  droppedBytes?: number;
}

export interface NodeStatus {
  executor: string;
  node: { name: string; pool: string; labels?: Record<string, string>; capacity?: Amounts; unschedulable?: boolean };
  allocated?: Amounts;
  runs?: number;
  cordoned?: boolean;
  executorCordoned?: boolean;
  executorSilent?: boolean;
  sharedGpus?: number[];
  strandedGpus?: number;
}

export interface Rewinding {
  position?: number;
  goal?: number;
  done?: boolean;
}

export interface WaysToSignIn {
  password: boolean;
  token: boolean;
  openId: { url: string; clientId: string; scope: string } | null;
}
