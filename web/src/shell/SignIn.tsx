// The form for signing in, with the methods that the server offers.

import { useMutation, useQuery } from "@tanstack/react-query";
import { useEffect, useId, useRef } from "react";
import { call, credentials } from "../api/client";
import { RETRY_PAUSE } from "../api/freshness";
import type { Identity, WaysToSignIn } from "../api/types";
import { Field, onSubmit } from "../parts/Field";
import { Answer, Problem } from "../parts/Notices";
import { beginOpenIdSignIn } from "./openId";

function basic(user = "", password = ""): string {
  return `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)))}`;
}

const whoHas = (authorization: string) => call<Identity>("v1/muster/whoami", { authorization });

export function useWaysToSignIn({ enabled }: { enabled: boolean }) {
  return useQuery({
    queryKey: ["sign-in"],
    queryFn: () => call<WaysToSignIn>("ui/sign-in"),
    enabled,
    refetchInterval: ({ state }) => (state.error || state.data?.providerIsUnreachable ? RETRY_PAUSE : false),
    refetchIntervalInBackground: true,
  });
}

/** It is a modal dialog, since only that can lie over another one which was open when the sign-in expired. */
export function SignIn({ failure, onSignedIn }: { failure?: string; onSignedIn: (user: Identity) => void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const heading = useId();
  const show = () => dialog.current?.showModal();
  useEffect(show, []);
  const ways = useWaysToSignIn({ enabled: true });
  // The server may take a caller without credentials, as anonymous or by the browser's certificate.
  const guest = useQuery({ queryKey: ["guest"], queryFn: () => whoHas("").catch(() => null) }).data;
  const attempt = useMutation({ mutationFn: (signIn: () => Promise<void>) => signIn() });
  const signInWith = (authorization: string) =>
    attempt.mutate(async () => {
      if (/[^ -~]/.test(authorization)) throw new Error("That is not a token: it has characters beyond ASCII.");
      const user = await whoHas(authorization);
      authorization ? credentials.set(authorization) : credentials.forget();
      onSignedIn(user);
    });
  const problem = attempt.error?.message ?? failure;
  return (
    <dialog ref={dialog} className="sign-in card" aria-labelledby={heading} onClose={show}>
      <h1 id={heading}>Sign in to Muster</h1>
      {problem && <Problem>{problem}</Problem>}
      <Answer query={ways}>
        {({ password, token, openId, providerIsUnreachable }) => (
          <>
            {providerIsUnreachable && (
              <Problem>
                Single sign-on is out of order, since the server cannot reach the provider. The page keeps trying.
              </Problem>
            )}
            {openId && (
              <button type="button" className="primary" onClick={() => attempt.mutate(() => beginOpenIdSignIn(openId))}>
                Use single sign-on
              </button>
            )}
            {password && (
              <form onSubmit={onSubmit((values) => signInWith(basic(values.user, values.password)))}>
                <Field label="User" name="user" autoComplete="username" required />
                <Field label="Password" name="password" type="password" autoComplete="current-password" required />
                <button type="submit" className="primary" disabled={attempt.isPending}>
                  Sign in
                </button>
              </form>
            )}
            {token && (
              <form onSubmit={onSubmit((values) => signInWith(`Bearer ${values.token?.trim()}`))}>
                <Field label="Token" name="token" type="password" required />
                <button type="submit" disabled={attempt.isPending}>
                  Use the token
                </button>
              </form>
            )}
            {!(password || token || openId) && (
              <p>
                This server takes no passwords or tokens. If it takes client certificates, add yours to the browser and
                load the page again.
              </p>
            )}
          </>
        )}
      </Answer>
      {guest && (
        <button type="button" onClick={() => signInWith("")}>
          Go on as {guest.name}
        </button>
      )}
    </dialog>
  );
}
