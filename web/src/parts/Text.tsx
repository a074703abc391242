// Text of many lines, such as output or a manifest, in a box that scrolls.

import { type ComponentProps, useMemo } from "react";
import { stringify } from "yaml";

export function TextBox(props: ComponentProps<"pre">) {
  // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it
  return <pre className="text" tabIndex={0} {...props} />;
}

export function Yaml({ value }: { value: unknown }) {
  return <TextBox>{useMemo(() => stringify(value, { lineWidth: 0 }), [value])}</TextBox>;
}
