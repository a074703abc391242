// OpenID Connect's authorisation code flow, with PKCE. The server redeems the code.

import { call, credentials } from "../api/client";
import type { WaysToSignIn } from "../api/types";

const ATTEMPT = "muster.sign-in";
/** The milliseconds after which the server is no longer waited for, since the page is blank meanwhile. */
const DEADLINE = 20_000;

const redirectUri = () => location.origin + location.pathname;
const random = () => base64Url(crypto.getRandomValues(new Uint8Array(32)));

function base64Url(bytes: Uint8Array): string {
  return btoa(String.fromCharCode(...bytes))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");
}

export async function beginOpenIdSignIn({ url, clientId, scope }: NonNullable<WaysToSignIn["openId"]>) {
  if (!isSecureContext) throw new Error("Single sign-on needs this page to be served over HTTPS.");
  const state = random();
  const verifier = random();
  sessionStorage.setItem(ATTEMPT, JSON.stringify({ state, verifier, view: location.hash }));
  const challenge = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier));
  const address = new URL(url);
  const params = {
    response_type: "code",
    client_id: clientId,
    redirect_uri: redirectUri(),
    scope,
    state,
    code_challenge: base64Url(new Uint8Array(challenge)),
    code_challenge_method: "S256",
  };
  for (const [name, value] of Object.entries(params)) address.searchParams.set(name, value);
  location.assign(address);
}

/** Completes the sign-in if the provider has just sent the browser back. Returns why that failed, if it did. */
export async function finishOpenIdSignIn(): Promise<string | undefined> {
  const answer = new URLSearchParams(location.search);
  if (!["state", "error"].some((name) => answer.has(name))) return;
  const attempt = JSON.parse(sessionStorage.getItem(ATTEMPT) ?? "{}");
  sessionStorage.removeItem(ATTEMPT);
  history.replaceState(null, "", location.pathname + (attempt.view ?? ""));
  // Some providers leave the state out of a refusal. Its words are shown only if this tab did ask.
  const isOurs = attempt.state && (answer.get("state") ?? attempt.state) === attempt.state;
  // The Back button can bring a user who has signed in to the provider again, and that changes nothing.
  if (!isOurs) return credentials.get() ? undefined : "That sign-in did not begin in this tab. Try again.";
  if (answer.has("error")) return `The provider refused: ${answer.get("error_description") ?? answer.get("error")}`;
  try {
    const body = { code: answer.get("code"), verifier: attempt.verifier, redirectUri: redirectUri() };
    const { token } = await call<{ token: string }>("ui/sign-in", { body, signal: AbortSignal.timeout(DEADLINE) });
    credentials.set(`Bearer ${token}`);
  } catch (error) {
    return (error as Error).message;
  }
}
