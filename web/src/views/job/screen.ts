// Turns what a program has written into the lines that a terminal would show, so that a progress bar is one line.
// biome-ignore-all lint/suspicious/noControlCharactersInRegex: those are what this reads

// These are a sequence such as a colour or a move, a window's title or a link, a control character, and plain text.
const TOKEN =
  /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b\(B|[\x1b\r\n\x08]|[^\x1b\r\n\x08]+/g;
// A piece of output may end within a sequence.
const UNFINISHED_SEQUENCE = /\x1b(\[[0-?]{0,32})?$/;

export class Screen {
  private lines = [""];
  private row = 0;
  private column = 0;
  private unfinished = "";
  /** Whether the beginning has been dropped to keep within the limit. */
  isCut = false;

  constructor(private readonly charactersKept: number) {}

  get text() {
    return this.lines.join("\n");
  }

  write(piece: string) {
    const whole = this.unfinished + piece;
    this.unfinished = UNFINISHED_SEQUENCE.exec(whole.slice(-40))?.[0] ?? "";
    for (const [token, amount, command] of whole.slice(0, whole.length - this.unfinished.length).matchAll(TOKEN)) {
      const line = this.lines[this.row] ?? "";
      if (command) this.obey(command, Number(amount) || 0, line);
      else if (token === "\r") this.column = 0;
      else if (token === "\b") this.column = Math.max(0, this.column - 1);
      else if (token === "\n") this.startLine();
      else if (!token.startsWith("\x1b")) {
        this.lines[this.row] = line.slice(0, this.column) + token + line.slice(this.column + token.length);
        this.column += token.length;
      }
    }
    this.dropBeginning();
  }

  private startLine() {
    this.row += 1;
    this.column = 0;
    this.lines[this.row] ??= "";
  }

  /** Progress bars erase lines and go up to earlier ones. Colours and other moves are passed over. */
  private obey(command: string, amount: number, line: string) {
    if (command === "K") this.lines[this.row] = amount ? "" : line.slice(0, this.column);
    if (command === "A" || command === "F") this.row = Math.max(0, this.row - (amount || 1));
    if (command === "G" || command === "F") this.column = command === "G" ? Math.max(0, amount - 1) : 0;
  }

  private dropBeginning() {
    let room = this.charactersKept;
    const overflowing = this.lines.findLastIndex((line) => {
      room -= line.length + 1;
      return room < 0;
    });
    if (overflowing < 0) return;
    this.isCut = true;
    // Whole lines go, unless that would leave next to nothing.
    const kept = (this.lines[overflowing] ?? "").slice(-room);
    const keepsPart = kept.length > this.charactersKept / 2;
    if (keepsPart && this.row === overflowing) this.column = Math.max(0, this.column + room);
    const dropped = keepsPart ? overflowing : overflowing + 1;
    this.lines = [...(keepsPart ? [kept] : []), ...this.lines.slice(overflowing + 1)];
    this.row = Math.max(0, this.row - dropped);
  }
}
