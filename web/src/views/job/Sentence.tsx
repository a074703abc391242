// One of the server's sentences about a job.

import { time } from "../../format";
import { JobLink } from "../jobs/columns";

/** Shows a reason with links for the jobs that it names, and with its times in the reader's zone. */
export function Sentence({ text, jobs }: { text: string; jobs: string[] }) {
  const parts = text.split(/(`muster [^`]+`|\b[0-9a-z]{26}\b|\b\d{4}-\d\d-\d\dT[\d:]{8}Z\b)/);
  return parts.map((part, index) => {
    const key = `${index} ${part}`;
    const isMatch = index % 2 === 1;
    if (isMatch && part.startsWith("`")) return <code key={key}>{part.slice(1, -1)}</code>;
    if (isMatch && jobs.includes(part)) return <JobLink key={key} id={part} />;
    return isMatch && part.endsWith("Z") && Date.parse(part) ? time(part) : part;
  });
}
