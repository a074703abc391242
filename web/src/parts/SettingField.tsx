// A text field whose value is a parameter in the address bar, such as a filter.

import { useState } from "react";
import { type Changes, change, useRoute } from "../route";
import { Field } from "./Field";

interface Props {
  label: string;
  /** The name of the parameter in the address bar. */
  name: string;
  placeholder?: string;
  suggestions?: string[];
  /** The other parameters that a new value makes obsolete. */
  resets?: Changes;
}

/** Text that takes effect on Enter, on leaving the field, or on picking a suggestion. */
export function SettingField({ name, resets, ...field }: Props) {
  const value = useRoute().params.get(name) ?? "";
  const [draft, setDraft] = useState<{ text: string; over: string }>();
  if (draft && draft.over !== value) setDraft(undefined);
  const apply = (text: string) => text.trim() !== value && change({ ...resets, [name]: text.trim() });
  return (
    <Field
      {...field}
      type="search"
      value={draft?.text ?? value}
      onChange={({ target, nativeEvent }) => {
        setDraft({ text: target.value, over: value });
        const isTyped = nativeEvent instanceof InputEvent && nativeEvent.inputType !== "insertReplacementText";
        if (!isTyped) apply(target.value);
      }}
      onBlur={(event) => apply(event.target.value)}
      onKeyDown={(event) => event.key === "Enter" && apply(event.currentTarget.value)}
    />
  );
}
