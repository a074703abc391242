// The bar at the top of every view.

import { use, useEffect, useRef, useState } from "react";
import { credentials } from "../api/client";
import { IdentityContext } from "../api/live";
import { onSubmit } from "../parts/Field";
import { linkTo, useRoute } from "../route";
import { signOut } from "./Session";
import { useWaysToSignIn } from "./SignIn";
import { SubmitDialog } from "./SubmitDialog";
import { switchTheme, useTheme } from "./theme";

const SECTIONS = [
  { path: "/", label: "Overview" },
  { path: "/jobs", label: "Jobs" },
  { path: "/workloads", label: "Workloads" },
  { path: "/secrets", label: "Secrets" },
  { path: "/nodes", label: "Nodes" },
  { path: "/usage", label: "Usage" },
];

export function Header({ onSignIn }: { onSignIn: () => void }) {
  const { path, params } = useRoute();
  const { name } = use(IdentityContext);
  const theme = useTheme();
  const [isSubmitting, setIsSubmitting] = useState(false);
  const isAnonymous = name === "anonymous";
  const ways = useWaysToSignIn({ enabled: isAnonymous }).data;
  const section = SECTIONS.findLast((each) => path.startsWith(each.path));
  return (
    <header className="top">
      <title>{`${section?.label ?? "Not found"} · Muster`}</title>
      <a className="brand" href={linkTo("/")}>
        <img src="ui/icon.svg" alt="" width="22" height="22" />
        Muster
      </a>
      <nav aria-label="Views">
        {SECTIONS.map((each) => (
          <a key={each.path} href={linkTo(each.path)} aria-current={each === section ? "page" : undefined}>
            {each.label}
          </a>
        ))}
      </nav>
      <JobFinder />
      <button type="button" className="primary" disabled={params.has("at")} onClick={() => setIsSubmitting(true)}>
        Submit a job
      </button>
      <button type="button" onClick={switchTheme}>
        {theme === "dark" ? "Light" : "Dark"}
        <span className="unseen"> theme</span>
      </button>
      <span className="user" title={name}>
        {name}
      </span>
      {credentials.get() && (
        <button type="button" onClick={signOut}>
          Sign out
        </button>
      )}
      {isAnonymous && (ways?.password || ways?.token) && (
        <button type="button" onClick={onSignIn}>
          Sign in
        </button>
      )}
      {isSubmitting && <SubmitDialog onClose={() => setIsSubmitting(false)} />}
    </header>
  );
}

function JobFinder() {
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => {
    const focusOnSlash = (event: KeyboardEvent) => {
      if (event.key !== "/" || (event.target as Element).matches("input, textarea, select")) return;
      event.preventDefault();
      input.current?.focus();
    };
    addEventListener("keydown", focusOnSlash);
    return () => removeEventListener("keydown", focusOnSlash);
  }, []);
  const open = onSubmit(({ id = "" }, form) => {
    location.hash = linkTo(`/jobs/${id.trim().toLowerCase()}`);
    form.reset();
  });
  return (
    <form className="finder" onSubmit={open}>
      <input
        ref={input}
        name="id"
        aria-label="Go to a job by its id"
        placeholder="Go to a job id ( / )"
        pattern="\s*\w{26}\s*"
        title="A job id has 26 letters and digits"
        autoComplete="off"
        required
      />
    </form>
  );
}
