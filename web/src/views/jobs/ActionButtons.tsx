// The buttons that act on jobs, and the part of a view that asks for confirmation and says what came of it.

import { createContext, type ReactNode, use, useEffect, useState } from "react";
import { MomentContext } from "../../api/live";
import { type Route, useRoute } from "../../route";
import { ActionDialog } from "./ActionDialog";
import { ACTIONS, type Action, type Outcome, type Target } from "./actions";

const SUCCESS_SHOWN_FOR = 8000;

interface Request {
  action: Action;
  target: Target;
  onDone?: () => void;
}

const AskContext = createContext<(request: Request) => void>(() => {});

/** An action often makes its own button go away, so the dialog and the outcome belong to the whole view. */
export function ActionHost({ children }: { children: ReactNode }) {
  const route = useRoute();
  const [asked, setAsked] = useState<Request & { route: Route }>();
  const [outcome, setOutcome] = useState<Outcome>();
  // The question was about a view that is no longer the one behind the dialog.
  if (asked && asked.route !== route) setAsked(undefined);
  useEffect(() => {
    if (!outcome?.isComplete) return;
    const timer = setTimeout(setOutcome, SUCCESS_SHOWN_FOR, undefined);
    return () => clearTimeout(timer);
  }, [outcome]);
  const ask = (request: Request) => {
    setOutcome(undefined);
    setAsked({ ...request, route });
  };
  return (
    <AskContext value={ask}>
      {children}
      {asked && (
        <ActionDialog
          {...asked}
          onDone={(result) => {
            setOutcome(result);
            asked.onDone?.();
          }}
          onClose={() => setAsked(undefined)}
        />
      )}
      <div className="outcome" role="status" aria-label="Outcome">
        {outcome && (
          <div data-state={outcome.isComplete ? "succeeded" : "pending"}>
            <p>{outcome.text}</p>
            <button type="button" onClick={() => setOutcome(undefined)}>
              Dismiss
            </button>
          </div>
        )}
      </div>
    </AskContext>
  );
}

interface Props {
  /** Without it, the buttons are disabled. */
  target?: Target;
  actions?: Action[];
  onDone?: () => void;
}

/** The past cannot be changed, so it has no buttons. */
export function ActionButtons({ target, actions = Object.keys(ACTIONS) as Action[], onDone }: Props) {
  const ask = use(AskContext);
  if (use(MomentContext)) return null;
  return (
    <div className="actions">
      {actions.map((action) => (
        <button key={action} type="button" disabled={!target} onClick={() => target && ask({ action, target, onDone })}>
          {ACTIONS[action].verb}…
        </button>
      ))}
    </div>
  );
}
