// The answers of the REST API, under the names that the page uses for them.
//
// scripts/web.sh generates schema.ts from the server's OpenAPI document. The server leaves out zeros and empty values,
// so every field is optional there. This file only adds which fields are never empty.

import type * as Schema from "./schema";

/** The message `T`, in which the fields `Present` are never empty, and the fields of `Narrowed` have those types. */
type Message<T, Present extends keyof T = never, Narrowed extends Partial<T> = object> = Omit<T, keyof Narrowed> &
  Required<Pick<T, Present>> &
  Narrowed;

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

export type Identity = Message<Schema.MusterV1Identity, "name">;

export type Job = Message<Schema.MusterV1JobSummary, "jobId" | "queue" | "jobSet" | "state" | "submitted" | "changed">;

export type JobPage = Message<Schema.MusterV1ListJobsResponse, never, { jobs?: Job[] }>;

export type Counts = Schema.MusterV1JobCounts;

export type Group = Message<Schema.MusterV1JobGroup, "jobs", { example?: Job }>;

export type Groups = Message<Schema.MusterV1GroupJobsResponse, never, { groups?: Group[] }>;

export type Spellings = Schema.MusterV1Spellings;

export type ChangePlan = Schema.MusterV1ChangePlan;

export type JobsChanged = Schema.MusterV1JobsChanged;

export type Submitted = Message<Schema.MusterV1RunCommandsResponse, "commands">;

export type HistoryLine = Message<Schema.MusterV1HistoryLine, "action" | "time">;

export type HistoryPage = Message<Schema.MusterV1HistoryPage, never, { lines?: HistoryLine[] }>;

export type Evidence = Message<Schema.MusterV1Evidence, "file">;

export type ObjectKey = Required<Schema.MusterV1ObjectKey>;

export type ObjectSummary = Message<
  Schema.MusterV1ObjectSummary,
  "kind" | "uid",
  { key: ObjectKey; details?: Required<Schema.MusterV1ObjectSummaryDetail>[] }
>;

export type ObjectSummaries = Message<Schema.MusterV1ObjectSummaries, never, { objects?: ObjectSummary[] }>;

export type WorkloadDescription = Message<
  Schema.MusterV1WorkloadDescription,
  "json",
  { summary: ObjectSummary; members?: Job[]; clusters?: Group[]; children?: ObjectSummary[] }
>;

export type Cluster = Message<Schema.MusterV1ClusterUse, "pool" | "executor" | "nodes">;

export type Queue = Message<Schema.MusterV1QueueLoad, "name" | "jobs">;

export type Share = Message<Schema.MusterV1QueueShare, "pool" | "queue">;

export type Overview = Message<
  Schema.MusterV1Overview,
  never,
  { clusters?: Cluster[]; queues?: Queue[]; shares?: Share[] }
>;

/** One point of the overview's charts. */
export type TrendPoint = Message<Schema.MusterV1TrendsStep, "end" | "seconds">;

export type Trends = Message<
  Schema.MusterV1Trends,
  never,
  { steps?: TrendPoint[]; shares?: Required<Schema.MusterV1TrendsShare>[] }
>;

type RunDetails = Message<Schema.MusterApiJobRunDetails, "runId" | "state" | "cluster" | "node" | "leasedTs">;

export type Run = Message<Schema.MusterV1JobDescriptionRun, "pool", { details: RunDetails }>;

type Gang = Message<Schema.MusterV1Unit, "key" | "phase" | "minimum" | "cardinality">;

export type Description = Message<
  Schema.MusterV1JobDescription,
  "spec",
  { summary: Job; runs?: Run[]; gang?: Gang; workloadKey?: ObjectKey; members?: Job[]; clusters?: Group[] }
>;

type Reason = Message<Schema.MusterV1Reason, "code" | "text">;

export type Explanation = Message<Schema.MusterV1Explanation, never, { reasons?: Reason[] }>;

/** The generator types bytes as a Blob, but JSON carries them as base64 text. */
export type OutputPiece = Omit<Schema.MusterV1GetOutputResponse, "data"> & { data?: string };

type Node = Message<Schema.MusterV1Node, "name" | "pool">;

export type NodeStatus = Message<Schema.MusterV1NodeStatus, "executor", { node: Node }>;

export type UsageRow = Message<Schema.MusterV1UsageRow, "resource" | "unit">;

export type UsageReport = Message<Schema.MusterV1UsageReport, never, { rows?: UsageRow[] }>;

export type RoleHealth = Message<Schema.MusterV1RoleHealth, "role">;

export type Health = Message<Schema.MusterV1CellHealth, never, { roles?: RoleHealth[] }>;

export type CellStatus = Message<Schema.MusterV1CellStatus, never, { health?: Health }>;

export type Rewinding = Schema.MusterV1Rewinding;

/** The answer of `/ui/sign-in`, which serves only the page and so is not in the OpenAPI document. */
export interface WaysToSignIn {
  password: boolean;
  token: boolean;
  openId: { url: string; clientId: string; scope: string } | null;
  providerIsUnreachable: boolean;
}
