// The field for typing a moment. Its text belongs to the user, and is written only when something else sets the moment.

import { useEffect, useRef } from "react";

/** A date passes through many others while it is typed, and each would make work for the server. */
const SETTLE_MILLISECONDS = 900;

/** As a datetime-local field spells it. */
function localText(milliseconds: number): string {
  return new Date(milliseconds - new Date(milliseconds).getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

function objectionTo(moment = 1): string {
  if (moment > Date.now()) return "That moment has not come yet.";
  // This also passes over a year that is half typed, such as 0020.
  return moment > 0 ? "" : "That moment is too long ago.";
}

/** All times are in milliseconds since 1970, and an empty field is `undefined`. */
interface Props {
  label: string;
  moment?: number;
  onChoose: (moment: number | undefined) => void;
}

export function MomentField({ label, moment, onChoose }: Props) {
  const input = useRef<HTMLInputElement>(null);
  const lastTyped = useRef<number>(undefined);
  const timer = useRef(0);
  useEffect(() => {
    if (!input.current || moment === lastTyped.current) return;
    lastTyped.current = moment;
    input.current.value = moment === undefined ? "" : localText(moment);
    input.current.setCustomValidity("");
    clearTimeout(timer.current);
  }, [moment]);
  useEffect(() => () => clearTimeout(timer.current), []);

  const choose = (field: HTMLInputElement, isConfirmed: boolean) => {
    clearTimeout(timer.current);
    const typed = field.value ? Date.parse(field.value) : undefined;
    field.setCustomValidity(objectionTo(typed));
    if (!(isConfirmed ? field.reportValidity() : field.validity.valid)) return;
    if (typed === undefined && !isConfirmed) return;
    lastTyped.current = typed;
    onChoose(typed);
  };
  return (
    <input
      ref={input}
      type="datetime-local"
      aria-label={label}
      step={1}
      max="9999-12-31T23:59:59"
      onChange={({ target }) => {
        clearTimeout(timer.current);
        timer.current = setTimeout(() => choose(target, false), SETTLE_MILLISECONDS);
      }}
      onKeyDown={(event) => event.key === "Enter" && choose(event.currentTarget, true)}
    />
  );
}
