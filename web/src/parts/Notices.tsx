// What stands in for content that is on its way, absent or out of reach.

import type { UseQueryResult } from "@tanstack/react-query";
import { Component, type ReactNode } from "react";
import { statusOf } from "../api/client";
import { time } from "../format";

export function Empty({ title, children }: { title: string; children?: ReactNode }) {
  return (
    <div className="empty">
      <h2>{title}</h2>
      <div>{children}</div>
    </div>
  );
}

export function Problem({ children }: { children: ReactNode }) {
  return (
    <div className="problem" role="alert">
      {children}
    </div>
  );
}

const TITLES: Record<number, string> = {
  0: "No connection",
  400: "The server refused the request",
  403: "You may not see this",
  404: "Not found",
};

/** During an outage the last answer stays, and says how old it is. */
export function Answer<T>({ query, children }: { query: UseQueryResult<T>; children: (answer: T) => ReactNode }) {
  const { data, error } = query;
  const status = statusOf(error) ?? 500;
  const mayPass = status === 0 || status === 429 || status >= 500;
  if (error && (data === undefined || !mayPass)) {
    return (
      <div className="empty" role="alert">
        <h2>{TITLES[status] ?? "The server could not answer"}</h2>
        <p>{error.message}</p>
        {mayPass && (
          <button type="button" onClick={() => query.refetch()}>
            Try again
          </button>
        )}
      </div>
    );
  }
  if (data === undefined) return <p className="loading">Loading…</p>;
  return (
    <div className="answer" aria-busy={query.isPlaceholderData}>
      {error && (
        <Problem>
          {error.message} This is how things stood at {time(query.dataUpdatedAt)}.
        </Problem>
      )}
      {children(data)}
    </div>
  );
}

export class Boundary extends Component<{ children: ReactNode }, { error?: Error }> {
  state: { error?: Error } = {};

  static getDerivedStateFromError = (error: Error) => ({ error });

  render() {
    const { error } = this.state;
    return error ? <Empty title="This view has failed">{error.message}</Empty> : this.props.children;
  }
}
