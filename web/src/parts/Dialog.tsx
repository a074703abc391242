// A modal dialog that asks before it changes something.

import { useMutation, useQueryClient } from "@tanstack/react-query";
import { type ReactNode, useEffect, useId, useRef } from "react";
import { onSubmit, type Values } from "./Field";
import { Problem } from "./Notices";

interface Props {
  title: string;
  /** The text of the button that goes ahead. Without it, there is nothing to go ahead with. */
  confirmation?: string;
  isDestructive?: boolean;
  act: (values: Values) => Promise<void>;
  onClose: () => void;
  children: ReactNode;
}

/** A form that changes something. It stays open to show a refusal. */
export function Dialog({ title, confirmation, isDestructive, act, onClose, children }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const heading = useId();
  const queries = useQueryClient();
  useEffect(() => dialog.current?.showModal(), []);
  const close = () => dialog.current?.close();
  const action = useMutation({ mutationFn: act, onSuccess: close, onSettled: () => void queries.invalidateQueries() });
  return (
    <dialog ref={dialog} aria-labelledby={heading} onClose={onClose}>
      <form onSubmit={onSubmit((values) => confirmation && !action.isPending && action.mutate(values))}>
        <h2 id={heading} aria-live="polite">
          {title}
        </h2>
        {children}
        {action.error && <Problem>{action.error.message}</Problem>}
        <div className="buttons">
          <button type="button" onClick={close}>
            {/* Closing does not take back what has been sent. */}
            {action.isIdle ? "Go back" : "Close"}
          </button>
          {confirmation && (
            // A disabled button would lose the focus, which a second try needs.
            <button type="submit" className={isDestructive ? "danger" : "primary"} aria-disabled={action.isPending}>
              {confirmation}
            </button>
          )}
        </div>
      </form>
    </dialog>
  );
}
