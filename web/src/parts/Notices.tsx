// What stands in for content that is on its way, absent or out of reach.

import type { UseQueryResult } from "@tanstack/react-query";
import { Component, type ReactNode, useState } from "react";
import { isTransient, statusOf } from "../api/client";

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

/** The query's error. A query that has never had an answer forgets that during each new try, and this does not. */
export function useLastError({ error, errorUpdateCount, isPending, isPlaceholderData }: UseQueryResult): Error | null {
  const [last, setLast] = useState(error);
  if (error && error !== last) setLast(error);
  return error ?? (errorUpdateCount > 0 && (isPending || isPlaceholderData) ? last : null);
}

/** During an outage, or while the user signs in again, the last answer stays. The shell says that it is stale. */
export function Answer<T>({ query, children }: { query: UseQueryResult<T>; children: (answer: T) => ReactNode }) {
  const { data, isPlaceholderData } = query;
  const error = useLastError(query);
  const status = statusOf(error) ?? 500;
  const keepsLastAnswer = data !== undefined && !isPlaceholderData && (isTransient(error) || status === 401);
  if (error && !keepsLastAnswer) {
    return (
      <div className="empty" role="alert">
        <h2>{TITLES[status] ?? "The server could not answer"}</h2>
        <p>{error.message}</p>
        {isTransient(error) && <p>The page keeps trying.</p>}
      </div>
    );
  }
  if (data === undefined) return <p className="loading">Loading…</p>;
  return (
    <div className="answer" aria-busy={isPlaceholderData}>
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
