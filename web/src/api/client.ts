// Calls to the server. Credentials travel in a header and never in a cookie, so no other page can borrow them.

const CREDENTIALS = "muster.authorization";

export const SIGNED_OUT = "muster-signed-out";

export const credentials = {
  get: () => sessionStorage.getItem(CREDENTIALS),
  set: (header: string) => sessionStorage.setItem(CREDENTIALS, header),
  forget: () => sessionStorage.removeItem(CREDENTIALS),
};

export class CallError extends Error {
  constructor(
    message: string,
    /** 0 if the server was not reached. */
    readonly status: number,
  ) {
    super(message);
  }
}

export const statusOf = (error: unknown) => (error instanceof CallError ? error.status : undefined);

/** Whether the same call may succeed later by itself, as after an outage. */
export function isTransient(error: unknown): boolean {
  const status = statusOf(error) ?? 500;
  return !!error && (status === 0 || status === 429 || status >= 500);
}

export type Params = Record<string, string | number | boolean | string[] | undefined>;

export interface Options {
  params?: Params;
  body?: unknown;
  /** A position of the journal. */
  at?: number;
  signal?: AbortSignal;
  authorization?: string;
}

const unreachable = () => new CallError("The server cannot be reached.", 0);
const cutShort = () => new CallError("The server's answer was cut short.", 0);

export async function send(path: string, { params = {}, body, at, signal, authorization }: Options): Promise<Response> {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(params)) {
    for (const each of [value].flat()) if (each) query.append(name, String(each));
  }
  const headers = new Headers();
  const signature = authorization ?? credentials.get();
  if (signature) headers.set("authorization", signature);
  if (at !== undefined) headers.set("muster-at", String(at));
  const request = body === undefined ? {} : { method: "POST", body: JSON.stringify(body) };
  const address = query.size ? `${path}?${query}` : path;
  const response = await fetch(address, { ...request, headers, signal, cache: "no-store" }).catch(() => {
    throw unreachable();
  });
  if (response.ok) return response;
  if (response.status === 401 && path.startsWith("v1/") && !path.endsWith("whoami"))
    dispatchEvent(new Event(SIGNED_OUT));
  const refusal = await response.json().catch(() => ({}));
  const message = refusal.message ?? refusal.error?.message ?? `The server answered with status ${response.status}.`;
  throw new CallError(message, response.status);
}

export async function call<T>(path: string, options: Options = {}): Promise<T> {
  return (await send(path, options)).json().catch(() => {
    throw cutShort();
  });
}

/** The messages of a call that answers with one on each line. */
export async function* stream<T>(path: string, options: Options = {}): AsyncGenerator<T> {
  const reader = (await send(path, options)).body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (reader) {
    const { done, value } = await reader.read().catch(() => {
      throw cutShort();
    });
    if (done && rest) throw cutShort();
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop() ?? "";
    for (const { result, error } of lines.map((line) => JSON.parse(line))) {
      if (error) throw new CallError(error.message, error.http_code);
      yield result;
    }
  }
}

export async function collect<T>(path: string, options: Options): Promise<T[]> {
  const all = [];
  for await (const message of stream<T>(path, options)) all.push(message);
  return all;
}
