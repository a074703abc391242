// Who is signed in. The page keeps asking, and so soon learns of an outage, an expiry or a change of permissions.

import { focusManager, useQuery, useQueryClient } from "@tanstack/react-query";
import { type ReactNode, useEffect, useRef, useState } from "react";
import { call, credentials, SIGNED_OUT, statusOf } from "../api/client";
import { catchUp, watched } from "../api/freshness";
import { IdentityContext } from "../api/live";
import type { Identity } from "../api/types";
import { Answer, useLastError } from "../parts/Notices";
import { SignIn } from "./SignIn";

const KEY = ["whoami"];
const PAUSE = 2000;
const DEADLINE = 8000;

/** Nothing that one user has seen may stay for the next, so the page is loaded anew. */
export function signOut() {
  credentials.forget();
  location.reload();
}

function useIdentity() {
  const queries = useQueryClient();
  const query = useQuery({
    queryKey: KEY,
    queryFn: (context) =>
      watched(context, { deadline: DEADLINE }, (signal) => call<Identity>("v1/muster/whoami", { signal })),
    refetchInterval: PAUSE,
  });
  const { refetch, isError } = query;
  useEffect(() => {
    const askAgain = () => refetch({ cancelRefetch: false });
    addEventListener(SIGNED_OUT, askAgain);
    return () => removeEventListener(SIGNED_OUT, askAgain);
  }, [refetch]);

  // After an outage or a new sign-in, and with other permissions, any answer may be different.
  const footing = isError ? "" : JSON.stringify(query.data);
  const lastFooting = useRef(footing);
  useEffect(() => {
    if (footing && lastFooting.current !== undefined && lastFooting.current !== footing) {
      queries.removeQueries({ type: "inactive" });
      catchUp(queries);
    }
    lastFooting.current = footing;
  }, [footing, queries]);
  return query;
}

interface Props {
  /** Why the single sign-on failed from which the browser has just come back. */
  signInFailure?: string;
  children: (askToSignIn: () => void) => ReactNode;
}

export function Session({ signInFailure, children }: Props) {
  const queries = useQueryClient();
  const identity = useIdentity();
  const error = useLastError(identity);
  const [request, setRequest] = useState<{ failure?: string } | undefined>(
    signInFailure ? { failure: signInFailure } : undefined,
  );
  const isRefused = statusOf(error) === 401;
  const isSigningIn = isRefused || !!request;

  // Reads stop repeating, as they do in a tab that is out of sight.
  useEffect(() => focusManager.setFocused(isSigningIn ? false : undefined), [isSigningIn]);

  const resumeAs = (user: Identity) => {
    if (identity.data && identity.data.name !== user.name) return location.reload();
    queries.setQueryData(KEY, user);
    setRequest(undefined);
  };
  const lapse = isRefused && credentials.get() ? `Your sign-in no longer holds: ${error?.message}` : undefined;
  return (
    <>
      {/* The view stays behind the form, so that an expiry loses nothing that the user has typed or ticked. */}
      <div className={isSigningIn ? "frame covered" : "frame"}>
        {identity.data ? (
          <IdentityContext value={identity.data}>{children(() => setRequest({}))}</IdentityContext>
        ) : (
          <main>
            {!isSigningIn && <Answer query={identity}>{() => null}</Answer>}
            {error && credentials.get() && (
              <button type="button" className="way-out" onClick={signOut}>
                Sign out
              </button>
            )}
          </main>
        )}
      </div>
      {isSigningIn && <SignIn failure={request?.failure ?? lapse} onSignedIn={resumeAs} />}
    </>
  );
}
